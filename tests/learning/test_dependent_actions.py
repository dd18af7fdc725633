"""Discrete action dimensions whose reward is not a sum of one term for each."""

import numpy as np
import pytest
from gymnasium import spaces
from support.envs import BanditEnv
from support.helpers import mark_extra

import rollick

AGENT_CASES = [
    (rollick.DQN(), 6000),
    mark_extra(rollick.SAC(), 6000),
    mark_extra(rollick.FQI(iterations=100), 6000),
]
parametrize_agents = pytest.mark.parametrize(
    ("agent", "steps"), AGENT_CASES, ids=["DQN", "SAC", "FQI"]
)


def create_contextual_env(action_space, compute_reward, context_count):
    def draw_context(rng):
        return int(rng.integers(context_count))

    return BanditEnv(action_space, compute_reward, spaces.Discrete(context_count), draw_context)


def compute_climbing_reward(context, action):
    """The climbing game of Claus and Boutilier (1998), with the context rotating its actions.

    The best pair of actions consists of two that are poor on average.
    """
    rewards = [[11, -30, 0], [-30, 7, 6], [0, 0, 5]]
    return rewards[(action[0] + context) % 3][(action[1] + 2 * context) % 3]


@parametrize_agents
def test_agent_finds_best_pair_of_climbing_game(agent, steps):
    def create_env():
        return create_contextual_env(spaces.MultiDiscrete([3, 3]), compute_climbing_reward, 3)

    policy = rollick.train(create_env, agent, steps=steps).last
    assert [compute_climbing_reward(obs, policy.act(obs)) for obs in range(3)] == [11] * 3
    assert policy.value([0, 1, 2]).max() < 12


@pytest.mark.extra
@parametrize_agents
def test_agent_learns_parity_in_space_too_large_to_enumerate(agent, steps):
    def compute_reward(context, action):
        return (action[1] + action[11] + action[23]) % 2 == context

    def create_env():
        return create_contextual_env(spaces.MultiBinary(24), compute_reward, 2)

    policy = rollick.train(create_env, agent, steps=2 * steps).last
    assert rollick.evaluate(policy, create_env, 100).mean == 1


class MaskedMatchingEnv(BanditEnv):
    """Equal actions are rewarded. Only the mask shows which second action is legal."""

    def __init__(self):
        super().__init__(spaces.MultiDiscrete([4, 3]), self.compute_reward)

    def compute_reward(self, obs, action):
        assert action[1] == self.legal_action
        return action[0] == action[1]

    def reset(self, *, seed=None, options=None):
        obs, _ = super().reset(seed=seed)
        self.legal_action = self.np_random.integers(3)
        return obs, {}

    def action_masks(self):
        return np.r_[np.ones(4, bool), np.arange(3) == self.legal_action]


@pytest.mark.extra
@parametrize_agents
def test_first_action_depends_on_mask_of_second(agent, steps):
    policy = rollick.train(MaskedMatchingEnv, agent, steps=steps).last
    assert rollick.evaluate(policy, MaskedMatchingEnv, 100).mean == 1


@pytest.mark.extra
def test_sac_learns_dependent_actions_beside_continuous_one():
    def compute_reward(context, action):
        (first, second), (position,) = action
        return ((first + second) % 3 == context) * (1 - abs(position - (context - 1) / 2))

    action_space = spaces.Tuple([spaces.MultiDiscrete([3, 3]), spaces.Box(-1, 1, (1,))])
    policy = rollick.train(
        lambda: create_contextual_env(action_space, compute_reward, 3), rollick.SAC(), steps=10_000
    ).last
    assert min(compute_reward(obs, policy.act(obs)) for obs in range(3)) > 0.9
