"""The default agents, on probe environments whose true values are known."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from support.envs import UNIT_BOX, ZERO, BanditEnv, ChainEnv, NonTerminatingEnv


def test_value_depends_on_observation(train_agent):
    def draw_obs(rng):
        return np.float32([rng.choice([-1, 1])])

    run = train_agent(
        lambda: BanditEnv(Discrete(2), lambda obs, action: 5 + 2 * obs[0], UNIT_BOX, draw_obs)
    )
    assert run.last.value([[-1], [1]]) == pytest.approx([3, 7], abs=0.2)


@pytest.mark.parametrize("final_reward", [1e-3, 1, -1e3])
def test_value_is_discounted_and_in_reward_units(train_agent, final_reward):
    run = train_agent(lambda: ChainEnv(final_reward), gamma=0.5)
    assert run.last.value([0, 1, 2]) / final_reward == pytest.approx([0.25, 0.5, 1], abs=0.04)


def test_value_bootstraps_at_time_limit(train_agent):
    # Terminating at the limit gives about 2.3, and bootstrapping from the reset about 8.
    run = train_agent(lambda: gym.wrappers.TimeLimit(NonTerminatingEnv(), 5), effort=2, gamma=0.9)
    assert run.last.value([[-1], [1]]) == pytest.approx([9, 10], abs=0.4)


@pytest.mark.parametrize("reward", [0, 7])
def test_value_equals_constant_reward(train_agent, reward):
    run = train_agent(lambda: BanditEnv(UNIT_BOX, lambda obs, action: reward))
    assert run.last.value(ZERO) == pytest.approx(reward, abs=0.1)


@pytest.mark.parametrize("reward", [1, -1])
def test_value_of_single_state_has_no_exploration_bonus(train_agent, reward):
    class SingleStateEnv(NonTerminatingEnv):
        def reset(self, *, seed=None, options=None):
            return ZERO, {}

        def step(self, action):
            return ZERO, reward, False, False, {}

    run = train_agent(lambda: gym.wrappers.TimeLimit(SingleStateEnv(), 5), gamma=0.9)
    assert run.last.value(ZERO) == pytest.approx(10 * reward, abs=0.4)
