"""Every agent learns on every type of space, and returns only actions within the space."""

import numpy as np
import pytest
from gymnasium.spaces import (
    Box,
    Dict,
    Discrete,
    MultiBinary,
    MultiDiscrete,
    Tuple,
)
from support.envs import UNIT_BOX, ZERO, BanditEnv

MAX_FLOAT32 = np.finfo(np.float32).max


@pytest.mark.extra
def test_agent_learns_with_nonzero_discrete_start(train_agent):
    def create_env():
        return BanditEnv(
            Discrete(3, start=-1),
            lambda obs, action: action == obs[0] - 11,
            MultiDiscrete([3, 2], start=[10, -5]),
            lambda rng: rng.integers([10, -5], [13, -3]),
        )

    policy = train_agent(create_env).policy
    assert [policy.act([first, -4]) for first in (10, 11, 12)] == [-1, 0, 1]


@pytest.mark.extra
def test_agent_learns_discrete_dimensions_of_different_sizes(train_agent):
    space = Tuple([MultiDiscrete([2, 5], start=[1, -2]), MultiBinary((2, 1))])

    def compute_reward(obs, action):
        return np.sum(action[0] == [2, -1]) + np.sum(action[1] == [[1], [0]])

    action = train_agent(lambda: BanditEnv(space, compute_reward)).policy.act(ZERO)
    assert action in space
    assert compute_reward(None, action) == 4


@pytest.mark.extra
def test_agent_learns_with_infinite_and_equal_bounds(train_agent):
    space = Box(
        np.float32([-np.inf, -MAX_FLOAT32, 0, -np.inf, 3]),
        np.float32([np.inf, MAX_FLOAT32, np.inf, 2, 3]),
    )
    run = train_agent(
        lambda: BanditEnv(space, lambda obs, action: -np.sum((action[:4] - 0.5) ** 2)), effort=2
    )
    assert run.policy.act(ZERO) == pytest.approx([0.5, 0.5, 0.5, 0.5, 3], abs=0.2)


@pytest.mark.extra
def test_agent_learns_mixed_actions_with_declared_dtypes(train_agent):
    space = Dict(
        pair=Tuple([Discrete(2), Box(0, 50, (), np.float64)]),
        few=Box(-1, 2, (1,), np.int8),
        many=Box(0, 100, (1,), np.int32),
    )

    def compute_reward(obs, action):
        discrete_action, amount = action["pair"]
        distance = abs(amount - 30) / 25 + abs(action["many"][0] - 70) / 50
        return discrete_action + (action["few"][0] == -1) - 3 * distance

    action = train_agent(lambda: BanditEnv(space, compute_reward), effort=2).policy.act(ZERO)
    assert action in space
    assert list(action) == list(space)
    assert action["pair"] == (1, pytest.approx(30, abs=3))
    assert action["few"] == [-1] and action["few"].dtype == np.int8
    assert action["many"][0] == pytest.approx(70, abs=7) and action["many"].dtype == np.int32


@pytest.mark.extra
def test_agent_learns_nested_observations_in_any_key_order(train_agent):
    space = Tuple([Dict(b=UNIT_BOX, a=Dict(y=Discrete(2), x=MultiBinary(1))), Box(0, 9, (1,), int)])

    def sample_obs(rng):
        items = [("y", rng.integers(2)), ("x", rng.integers(2, size=1))]
        return {"a": dict(items[:: rng.choice([1, -1])]), "b": ZERO}, rng.integers(10, size=1)

    def compute_reward(obs, action):
        return action == 2 * obs[0]["a"]["y"] + obs[0]["a"]["x"][0]

    policy = train_agent(lambda: BanditEnv(Discrete(4), compute_reward, space, sample_obs)).policy
    assert policy.act(({"a": {"x": [0], "y": 1}, "b": [0]}, [4])) == 2
    assert policy.act(({"b": [0], "a": {"y": 0, "x": [1]}}, [4])) == 1
