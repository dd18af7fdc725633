"""`rollick.ensemble` combines the outputs of several policies."""

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple
from support.envs import ZERO, BanditEnv

import rollick

pytestmark = pytest.mark.xdist_group("ensemble")

PROBABILITY_SUMS = np.array([1.1, 0.801, 1.099])  # of actions 1, 2 and 3, over `members`


def create_constant_policy(agent, mean, probabilities, value):
    """Return a policy whose outputs do not depend on the observation."""
    action_space = Tuple([Discrete(3, start=1), Box(0, 10, (1,))])
    policy_data = rollick.train(BanditEnv(action_space, lambda *_: 0), agent, steps=1).last.data
    weights = jax.tree.map(np.zeros_like, policy_data.weights)
    weights.actor.heads[0].bias[:] = [mean, -30, *np.log(probabilities)]
    weights.obs_scaling[0].std[:] = 1
    weights.value_scaling[0].mean[()] = value
    weights = weights._replace(value_scaling=(weights.value_scaling[0]._replace(tail_start=None),))
    return rollick.Policy(policy_data._replace(weights=weights, stochastic=False))


@pytest.fixture(scope="module")
def members():
    """Three policies whose continuous actions are 10 (after clipping), 2 and 6."""
    return [
        create_constant_policy(rollick.PPO(), 7.0, [0.45, 0.4, 0.15], value=1),
        create_constant_policy(rollick.A2C(width=8), -0.6, [0.45, 0.4, 0.15], value=2),
        create_constant_policy(rollick.SAC(), np.arctanh(0.2), [0.2, 0.001, 0.799], value=6),
    ]


def test_ensemble_sums_probabilities_and_averages_continuous_outputs(members):
    members[2].save("third")
    nested_ensemble = rollick.ensemble([rollick.ensemble(members[:2]), "third"])
    nested_ensemble.save("ensemble")
    for policy in nested_ensemble, rollick.load("ensemble"):
        assert policy.act(ZERO) == (1, pytest.approx([6]))
        assert policy.act(ZERO, mask=[False, True, True])[0] == 3
        assert policy.value(ZERO) == pytest.approx(3)


def test_ensemble_counts_repeated_member_twice(members):
    assert rollick.ensemble([*members, members[2]]).act(ZERO)[0] == 3


def test_stochastic_ensemble_samples_from_mean_probabilities(members):
    sample_count = 20_000
    policy = rollick.ensemble(
        rollick.Policy(member.data._replace(stochastic=True)) for member in members
    )
    discrete_actions, _ = policy.act(np.zeros((sample_count, 1)))
    frequencies = np.bincount(discrete_actions)[1:] / sample_count
    assert frequencies == pytest.approx(PROBABILITY_SUMS / 3, abs=0.015)


def test_ensemble_rejects_invalid_members(cartpole_run):
    acrobot_policy = rollick.train(gym.make("Acrobot-v1"), seconds=0).last
    for policies, message in [
        ([cartpole_run.policy, acrobot_policy], "for policy 2"),
        ([], "number of members"),
        (cartpole_run.policy, "a list"),
    ]:
        with pytest.raises(rollick.Error, match=message):
            rollick.ensemble(policies)
