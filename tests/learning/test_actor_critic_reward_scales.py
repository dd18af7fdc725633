"""SAC and TD3 with rare huge rewards and with offsets, on a task whose optimum is known."""

import gymnasium as gym
import numpy as np
import pytest
from support.envs import UNIT_BOX

import rollick


class TrackingEnv(gym.Env):
    """The best action equals the observation. An action above 0.9 may terminate the episode."""

    observation_space = action_space = UNIT_BOX

    def __init__(self, offset=0, terminal_reward=None, outlier=None):
        self.offset, self.terminal_reward, self.outlier = offset, terminal_reward, outlier
        self.total_step_count = 0

    def draw_obs(self):
        self.target = self.np_random.uniform(-0.5, 0.5)
        return np.float32([self.target])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.draw_obs(), {}

    def step(self, action):
        self.total_step_count += 1
        terminated = bool(self.terminal_reward is not None and action[0] > 0.9)
        reward = self.terminal_reward if terminated else 1 - abs(action[0] - self.target)
        if self.outlier and self.total_step_count == 300:
            reward = self.outlier
        return self.draw_obs(), reward + self.offset, terminated, False, {}


@pytest.mark.parametrize(
    "agent", [rollick.SAC(), pytest.param(rollick.TD3(), marks=pytest.mark.extra)]
)
@pytest.mark.parametrize(
    "env_kwargs",
    [
        dict(terminal_reward=-1e4),
        pytest.param(dict(offset=100), marks=pytest.mark.extra),
        pytest.param(dict(offset=-100), marks=pytest.mark.extra),
        pytest.param(dict(outlier=-1e6), marks=pytest.mark.extra),
        pytest.param(dict(offset=100, terminal_reward=0), marks=pytest.mark.extra),
    ],
    ids=str,
)
def test_policy_is_near_optimal(agent, env_kwargs):
    def create_env():
        return gym.wrappers.TimeLimit(TrackingEnv(**env_kwargs), 50)

    policy = rollick.train(create_env, agent, steps=30_000).policy
    obs = np.linspace(-0.5, 0.5, 21)[:, None]
    assert abs(policy.act(obs) - obs).mean() < 0.1
