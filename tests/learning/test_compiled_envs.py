"""Agents learn the known values and actions of small JAX environments."""

import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from support.compiled_envs import ConstantRewardEnv

import rollick


class NestedActionEnv(ConstantRewardEnv):
    """One step. The optimal discrete action is -1, and the optimal continuous actions are 30."""

    def step(self, state, action, key):
        discrete_action, continuous_action = action["pair"]
        assert discrete_action.dtype.kind == "i"
        assert continuous_action.shape == (2, 1)
        reward = (discrete_action == -1) - abs(continuous_action - 30).mean() / 10
        return state, jnp.ones(1), reward, True


def test_value_bootstraps_at_episode_limit(train_agent):
    run = train_agent(ConstantRewardEnv(), gamma=0.9)
    assert run.last.value([1]) == pytest.approx(10, rel=0.1)
    assert run.score.returns[0] == run.history[-1]["train_return"] == 4


def test_agent_learns_optimal_action_in_nested_action_space():
    pair_space = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(0, 50, (2, 1))])
    env = NestedActionEnv(action_space=spaces.Dict(pair=pair_space))
    discrete_action, continuous_action = rollick.train(env, steps=25_000).policy.act([-1])["pair"]
    assert discrete_action == -1
    assert continuous_action == pytest.approx(np.full((2, 1), 30), abs=3)
