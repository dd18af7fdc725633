"""The TD targets and critic loss of SAC, TD3 and DDPG, against values worked by hand."""

import math

import jax
import numpy as np
import pytest
from support.losses import (
    VALUE_NORMALIZER,
    create_affine_network,
    create_features,
    create_relu_model,
    create_td_batch,
)
from support.replay import SCALAR_TASK

from rollick.agents.actor_critic import compute_critic_loss, compute_target_update_rate
from rollick.agents.common.td_learning import compute_twin_q_target


@pytest.mark.parametrize(
    ("pessimism_weight", "expected"), [(1, [2, 3, 1]), (0, [3, 4, 1]), (0.25, [2.75, 3.75, 1])]
)
def test_twin_q_target_interpolates_between_mean_and_minimum(pessimism_weight, expected):
    discount = np.float32([0.5, 0.5, 0])
    next_q1, next_q2 = np.float32([2, 8, 9]), np.float32([6, 4, 9])
    assert (
        compute_twin_q_target(1, discount, next_q1, next_q2, pessimism_weight).tolist() == expected
    )


@pytest.mark.parametrize(
    ("critic_count", "importance_weights", "expected"),
    [(1, None, 2.5), (2, None, 2.5 + 4.5), (2, np.float32([1.5, 0.5]), 1.75 + 6.75)],
)
def test_critic_loss_sums_weighted_mean_squared_errors(critic_count, importance_weights, expected):
    # Q1 = obs + 2 * tanh(action) gives 2 and 2, and Q2 gives 4 and 4.
    critics = [create_affine_network([[1], [2]], [0]), create_affine_network([[0], [0]], [4])]
    action = np.float32([[math.atanh(0.5)], [0]])
    batch = create_td_batch(action=action, importance_weights=importance_weights)
    loss, (td_errors,), _ = jax.jit(compute_critic_loss, static_argnums=0)(
        create_relu_model(SCALAR_TASK),
        critics[:critic_count],
        create_features([1, 2]),
        (batch,),
        [np.float32([1, 4])],
        [VALUE_NORMALIZER],
    )
    assert loss == pytest.approx(expected, abs=1e-4)
    assert td_errors == pytest.approx([1, -2], abs=1e-5)


def test_delayed_target_update_equals_repeated_updates():
    assert compute_target_update_rate(0.5, actor_delay=2) == 0.75
