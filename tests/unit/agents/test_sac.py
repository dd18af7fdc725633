"""SAC's actor and temperature losses, against values worked by hand."""

import math

import jax
import numpy as np
import pytest
from support.losses import (
    create_affine_network,
    create_features,
    create_relu_model,
    create_td_batch,
)
from support.replay import SCALAR_TASK

from rollick.agents import sac
from rollick.spaces.task_spec import TaskSpec

compute_actor_loss = jax.jit(sac.compute_actor_loss, static_argnums=1)


def test_continuous_actor_loss_uses_entropy_of_squashed_action():
    # The mean is obs, and log(std) = -5 + 6 * sigmoid(0) = -2. Q = 3 * tanh(action).
    actor = create_affine_network([[1, 0]], [0, -1.2])
    critic = create_affine_network([[0], [3]], [0])
    batches = (create_td_batch(noise=np.float32([[2]])),)
    model, temperature = create_relu_model(SCALAR_TASK), np.float32([[0.1, 9]])
    loss, entropy = compute_actor_loss(
        actor, model, critic, temperature, create_features([0.5]), batches
    )
    action = math.tanh(0.5 + 2 * math.exp(-2))
    expected_entropy = -2 + 0.5 * math.log(2 * math.pi * math.e) + math.log(1 - action**2)
    assert entropy[0] == pytest.approx([expected_entropy, 0], abs=1e-5)
    assert loss == pytest.approx(-3 * action - 0.1 * expected_entropy, abs=1e-5)


def test_discrete_actor_loss_is_exact_expectation_over_legal_actions():
    # The legal actions have probabilities 3/4 and 1/4, and Q-values 1 + 4 and 1 + 8.
    actor = create_affine_network([[0, 0, 0]], [math.log(3), 0, 5])
    critic = create_affine_network([[0, 0, 0, 0]], [1, 4, 8, 100])
    mask = np.array([[[True, True, False]]])
    batches = (create_td_batch(noise=np.zeros((1, 0), np.float32), mask=mask),)
    model, temperature = create_relu_model(TaskSpec(1, (), (), (3,))), np.float32([[9, 0.1]])
    loss, _ = compute_actor_loss(actor, model, critic, temperature, create_features([0]), batches)
    entropy = -0.75 * math.log(0.75) - 0.25 * math.log(0.25)
    log_barrier = (math.log(0.75) + math.log(0.25)) / 2
    assert loss == pytest.approx(-6 - 0.1 * (entropy + log_barrier), abs=1e-5)


def test_log_tanh_slope_does_not_underflow():
    expected = [0, math.log(1 - math.tanh(1) ** 2), math.log(4) - 100]
    assert sac.compute_log_tanh_slope(np.float32([0, -1, 50])) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("update_count", "expected"), [(0, -1), (8000, -1.5), (1e12, -2)])
def test_target_entropy_decays_and_counts_legal_actions(update_count, expected):
    task = TaskSpec(1, (), (True, True), (4,))
    mask = np.array([[[True, True, False, False]]])
    actual = sac.compute_target_entropy((task, task), [None, mask], update_count)
    expected_entropies = [[expected, 0.4 * math.log(4)], [expected, 0.4 * math.log(2)]]
    np.testing.assert_allclose(actual, expected_entropies, rtol=1e-6)


def test_temperature_rises_below_target_entropy_within_limits():
    log_temperature, entropy = np.array([0, 0, 0, 2, -14]), np.array([-0.5, 0.5, -7, -1, 1])
    actual = sac.update_log_temperature(log_temperature, entropy, target_entropy=0)
    assert actual == pytest.approx([0.005, -0.005, 0.01, 2, -14])
