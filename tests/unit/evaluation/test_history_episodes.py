"""Every row of a run's history is measured on the same episodes."""

import gymnasium as gym
import numpy as np
import pytest

import rollick


class ActionIndependentEnv(gym.Env):
    """The reward of every step depends on the episode's seed alone."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, episode_length):
        self.episode_length = episode_length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.reward, self.step_count = self.np_random.normal(), 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.step_count += 1
        return (
            np.zeros(1, np.float32),
            self.reward,
            self.step_count == self.episode_length,
            False,
            {},
        )


@pytest.mark.parametrize("episode_length", [1, 40])
def test_eval_return_is_constant_when_reward_ignores_actions(episode_length):
    def create_env():
        return ActionIndependentEnv(episode_length)

    rollick.train(create_env, steps=10_000, out="run")
    run = rollick.resume("run", create_env, steps=30_000)
    assert len(run.history) > 5
    assert len({row["eval_return"] for row in run.history}) == 1
