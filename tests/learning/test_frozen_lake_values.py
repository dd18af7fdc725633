"""Trained agents against the exact solution of FrozenLake."""

import pytest
from support.helpers import mark_extra

import rollick

OPTIMAL_PATH_STATES = [0, 4, 8, 9, 10, 13, 14]


def measure_errors(agent, steps, seed):
    """Train, and return the policy's relative loss of value and the largest value error."""
    mdp = rollick.MDP.from_gymnasium("FrozenLake-v1")
    optimal = mdp.solve(0.99)
    policy = rollick.train("FrozenLake-v1", agent, steps=steps, seed=seed).last
    value_errors = policy.value(OPTIMAL_PATH_STATES) - optimal.value_array[OPTIMAL_PATH_STATES]
    return 1 - mdp.evaluate(policy, 0.99).values[0] / optimal.values[0], abs(value_errors).max()


@pytest.mark.parametrize(
    ("agent", "steps"),
    [
        (rollick.DQN(gamma=0.99), 40_000),
        mark_extra(rollick.PPO(gamma=0.99, barrier=0.003, entropy=0.003), 150_000),
    ],
    ids=["DQN", "PPO"],
)
def test_agent_learns_the_optimal_policy_and_values(agent, steps):
    """PPO's critic evaluates the stochastic policy, so its exploration is reduced."""
    policy_loss, value_error = measure_errors(agent, steps, seed=1)
    assert policy_loss < 0.05
    assert value_error < 0.1
