"""DQN's defaults, where rewards that decide the policy are small beside others."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rollick

EPISODE_LENGTH = 50
LEVEL_COUNT = 4  # of the observation; one more action exists, and is never rewarded


class TrackingEnv(gym.Env):
    """The reward is 1 for the action whose index is the observation's interval, and else 0."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(LEVEL_COUNT + 1)

    def draw_obs(self):
        self.level = self.np_random.integers(LEVEL_COUNT)
        return np.float32([(self.level + self.np_random.uniform(0.1, 0.9)) / LEVEL_COUNT])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.draw_obs(), {}

    def step(self, action):
        reward, terminated = self.compute_outcome(action)
        self.step_count += 1
        return self.draw_obs(), reward, terminated, self.step_count == EPISODE_LENGTH, {}

    def compute_outcome(self, action):
        return float(action == self.level), False


class TerminalPenaltyEnv(TrackingEnv):
    def compute_outcome(self, action):
        return (-1e4, True) if action == LEVEL_COUNT else super().compute_outcome(action)


class OutlierRewardEnv(TrackingEnv):
    """The last action has a reward of -1e6 with a probability of 1 in 500."""

    def compute_outcome(self, action):
        if action == LEVEL_COUNT and self.np_random.random() < 1 / 500:
            return -1e6, False
        return super().compute_outcome(action)


class OffsetRewardEnv(TrackingEnv):
    def compute_outcome(self, action):
        return 100 + super().compute_outcome(action)[0], False


class GambleEnv(TrackingEnv):
    """The last action's reward is usually the highest, but its mean is -8."""

    def compute_outcome(self, action):
        if action == LEVEL_COUNT:
            return (-1000.0 if self.np_random.random() < 0.01 else 2.0), False
        return super().compute_outcome(action)


@pytest.mark.extra
@pytest.mark.parametrize(
    "env_class", [TerminalPenaltyEnv, OutlierRewardEnv, OffsetRewardEnv, GambleEnv]
)
def test_dqn_maximizes_expected_return(env_class):
    policy = rollick.train(env_class, rollick.DQN(), steps=30_000).last
    assert rollick.evaluate(policy, TrackingEnv).mean > 0.9 * EPISODE_LENGTH


@pytest.mark.extra
def test_dqn_finds_shortest_path_along_cliff():
    run = rollick.train("CliffWalking-v1", rollick.DQN(), steps=50_000, target=-13)
    assert run.score.mean == -13
