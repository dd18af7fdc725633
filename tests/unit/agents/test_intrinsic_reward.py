"""The exploration bonus, and values that exclude it, against values worked by hand."""

import numpy as np
import pytest
from support.helpers import are_trees_equal, create_rollout
from support.replay import SCALAR_TASK

import rollick
from rollick.agents.common.intrinsic_reward import compute_bonus_scale, compute_novelty
from rollick.networks.normalization import Normalizer
from rollick.spaces.task_spec import TaskSpec

DISCRETE_ACTION_TASK = TaskSpec(1, (), (), (2,), episode_limit=200)


def observe_rollout(agent, rollout, task=DISCRETE_ACTION_TASK):
    model = agent.model((task,))
    return model, agent.init(model, (rollout,), 0).observe(model, (rollout,))


@pytest.mark.parametrize(
    ("rewards", "terminated", "expected"),
    [([-1, -1], [], 1), ([0, 0], [0, 1], 30 / 32), ([1, 1], [], 0), ([-1, 0], [], 0)],
)
def test_bonus_scale_requires_constant_non_positive_reward(rewards, terminated, expected):
    _, state = observe_rollout(rollick.PPO(), create_rollout(rewards, terminated))
    assert compute_bonus_scale(state, 0) == expected


def test_novelty_is_centered_clipped_z_score():
    novelty = compute_novelty(SCALAR_TASK, Normalizer(1, 2), np.float32([[1], [-1], [101]]))
    assert novelty.tolist() == [0 - 3, 1 - 3, 8 - 3]


@pytest.mark.parametrize(
    ("agent", "reward", "terminated", "expected"),
    [
        (rollick.PPO(), -1, [], -200),
        (rollick.PPO(gamma=1), -2, [], -400),
        (rollick.PPO(), 0, [1], 0),
        (rollick.SAC(gamma=0), -3, [], -3),
        (rollick.DQN(), -1, [], -100),
    ],
)
def test_policy_value_of_constant_reward_excludes_bonus(agent, reward, terminated, expected):
    model, state = observe_rollout(agent, create_rollout([reward] * 2, terminated))
    weights = agent.get_policy_weights(model, state)
    critic_outputs = np.float32([-50, 50])
    assert weights.value_scaling[0].denormalize_values(critic_outputs).tolist() == [expected] * 2
    assert are_trees_equal(weights.actor_weights, state.weights.actor_weights)


@pytest.mark.parametrize(
    ("agent", "rewards", "task"),
    [
        (rollick.PPO(), [-1, 0], DISCRETE_ACTION_TASK),
        (rollick.PPO(), [-1, -1], TaskSpec(0, (4,), (), (2,))),
        (rollick.FQI(), [-1, -1], DISCRETE_ACTION_TASK),
    ],
)
def test_policy_weights_without_bonus_are_unchanged(agent, rewards, task):
    model, state = observe_rollout(agent, create_rollout(rewards), task)
    assert are_trees_equal(agent.get_policy_weights(model, state), state.weights)
