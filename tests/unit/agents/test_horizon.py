"""The horizon that off-policy agents choose from what they observe."""

import numpy as np
import pytest
from support.replay import SCALAR_TASK

import rollick
from rollick.agents.common.horizon import MyopiaDetector
from rollick.types import Transition


def create_rollout(reward, is_last=False):
    zeros, flags = np.zeros((16, 8, 1), np.float32), np.zeros((16, 8), bool)
    truncated = flags | (is_last & (np.arange(16) == 15))[:, None]
    rewards = np.full((16, 8), reward, np.float32)
    return Transition(
        zeros, zeros, 0 * rewards, rewards, zeros, flags, truncated, flags.astype(int)
    )


def add_episodes(detector, early_reward, late_reward):
    for index in range(40):
        rollout = create_rollout(early_reward if index < 8 else late_reward, index == 39)
        detector = detector.add_rollout(rollout, reward_std=1.0)
    return detector


@pytest.mark.parametrize(
    ("first_rewards", "later_rewards", "expected"),
    [
        ((0, 0), (1, 0.1), True),
        ((-5, -5), (-4, -5), True),
        ((0, 0), (1, 0.8), False),
        ((0, 0), (0.05, 0), False),  # within the noise
        ((3, 0), (3, 0), False),  # the task itself pays early
    ],
)
def test_policy_is_myopic_if_it_improves_only_early_steps(first_rewards, later_rewards, expected):
    detector = add_episodes(MyopiaDetector.create_empty(8), *first_rewards)
    assert not detector.is_myopic
    detector = add_episodes(detector, *later_rewards)
    assert detector.is_myopic == expected
    assert add_episodes(detector, 9, 9).is_myopic == expected


@pytest.mark.parametrize(
    ("gamma", "step_count", "expected"),
    [(None, 0, 1 - 1 / 25), (None, 1000, 1 - 1 / 62.5), (None, 10**6, 0.99), (1, 500, 1)],
)
def test_default_horizon_grows_linearly(gamma, step_count, expected):
    agent = rollick.SAC(gamma=gamma, replay_size=128)
    model = agent.model((SCALAR_TASK,))
    state = agent.init(model, (create_rollout(0),), 0)
    statistics = state.obs_statistics[0]._replace(sample_count=np.float64(step_count))
    config = agent.get_td_target_config(model, state._replace(obs_statistics=(statistics,)))
    assert config.gamma == pytest.approx([expected])
