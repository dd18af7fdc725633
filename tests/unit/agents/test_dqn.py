"""The targets and losses of DQN and FQI, against values worked by hand."""

import jax
import numpy as np
import pytest
from support.losses import (
    VALUE_NORMALIZER,
    create_affine_network,
    create_relu_model,
    create_td_batch,
    create_transitions,
)

import rollick
from rollick.agents import dqn, fqi
from rollick.agents.common.td_learning import UpdateInputs
from rollick.networks.model import Weights
from rollick.networks.normalization import Normalizer
from rollick.spaces.task_spec import TaskSpec

TASK = TaskSpec(1, (), (), (3,))


@pytest.mark.parametrize(
    ("online_q", "next_mask", "expected"),
    [
        (None, None, 1 + 0.5 * 8),
        (None, [True, True, False], 1 + 0.5 * 4),
        ([9, 5, 0], None, 1 + 0.5 * 2),  # the online network selects; the target's value is lower
        ([0, 3, 1], None, 1 + 0.5 * 3),  # the online network's own value is lower
        ([9, 5, 0], [False, True, True], 1 + 0.5 * 4),
    ],
)
def test_q_learning_target_uses_best_legal_action(online_q, next_mask, expected):
    steps = create_transitions(
        reward=1, discount=0.5, next_mask=next_mask and np.array([[next_mask]])
    )
    target_q, online_q = np.float32([[[2, 4, 8]]]), online_q and np.float32([[online_q]])
    target = dqn.compute_q_learning_target(TASK, steps, target_q, online_q, VALUE_NORMALIZER)
    assert target.tolist() == [expected]


def test_double_target_takes_no_minimum_for_discrete_observations():
    task, steps = TaskSpec(0, (4,), (), (3,)), create_transitions(reward=1, discount=0.5)
    target_q, online_q = np.float32([[[2, 4, 8]]]), np.float32([[[0, 3, 1]]])
    target = dqn.compute_q_learning_target(task, steps, target_q, online_q, VALUE_NORMALIZER)
    assert target.tolist() == [1 + 0.5 * 4]


def test_multi_discrete_target_sums_dimensions_and_ignores_padding():
    task, steps = TaskSpec(1, (), (), (2, 3)), create_transitions(reward=1, discount=0.5)
    target_q = np.float32([[[1, 2, 99], [4, 6, 5]]])
    target = dqn.compute_q_learning_target(task, steps, target_q, None, VALUE_NORMALIZER)
    assert target.tolist() == [1 + 0.5 * 8]


def test_update_reports_weighted_td_loss_and_moves_target_by_tau():
    # Q(obs) = obs * (1, 2, 3) online, and the target network is 0, 10 and 1 everywhere.
    online = create_affine_network([[1, 2, 3]], [0, 0, 0])
    weights = Weights(online, (), (Normalizer.create_constant((1,), 1),), (VALUE_NORMALIZER,))
    target = create_affine_network([[0, 0, 0]], [0, 10, 1])
    learner = dqn.QLearningState.from_weights(weights._replace(actor=target))
    batch = create_td_batch(
        obs=np.float32([[[1], [2]]]),
        action=np.float32([[[0], [1]]]),
        reward=np.float32([[1, 1]]),
        discount=np.float32([[0.5, 0]]),
        next_obs=np.float32([[[2], [2]]]),
        importance_weights=np.float32([[1.5, 0.5]]),
    )
    inputs = UpdateInputs((batch,), 0.0, None, None, {"tau": 0.25})
    model = create_relu_model(TASK, critic_count=0, is_greedy=True)
    outputs = jax.jit(rollick.DQN().update, static_argnums=0)(model, weights, learner, inputs)
    # The Q-values are 1 and 4, and the targets 1.5 and 1.
    assert outputs.td_errors[0].tolist() == [[0.5, 3]]
    assert outputs.metrics["value_loss"] == (1.5 * 0.25 + 0.5 * 9) / 2
    assert outputs.learner.target_networks["actor"].heads[0].weight.tolist() == [[0.25, 0.5, 0.75]]


@pytest.mark.parametrize(("tail_start", "expected"), [(5, [1, 1, np.exp(-2)]), (100, [1, 1, 1])])
def test_loss_weight_decays_with_action_gap_only_for_heavy_tails(tail_start, expected):
    q_values = np.float32([[[4, 3, 1]]]).repeat(3, 0)
    steps = create_transitions(action=np.float32([[0], [1], [2]]))
    normalizer = VALUE_NORMALIZER._replace(tail_start=tail_start)
    assert dqn.compute_gap_weights(TASK, steps, q_values, normalizer) == pytest.approx(expected)


def test_conservative_penalty_is_mean_gap_to_best_legal_action():
    q_values = np.float32([[[1, 4, 9]], [[5, 2, 3]]])
    mask = np.array([[[True, True, False]], [[True, True, True]]])
    steps = create_transitions(action=np.float32([[0], [0]]), mask=mask)
    assert fqi.compute_conservative_penalty(TASK, steps, q_values) == ((4 - 1) + 0) / 2
