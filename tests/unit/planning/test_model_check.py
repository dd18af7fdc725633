"""`MDP.from_gymnasium` accepts a table `P` only if it agrees with the environment's steps."""

from typing import ClassVar

import gymnasium as gym
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv, TaxiEnv
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from gymnasium.wrappers import (
    ClipReward,
    RecordEpisodeStatistics,
    TransformAction,
    TransformObservation,
    TransformReward,
)

import rollick
from rollick import MDP


class CoinEnv(gym.Env):
    """`P` declares a fair coin, whatever the actual `head_probability`."""

    observation_space = action_space = gym.spaces.Discrete(1)
    P: ClassVar = {0: {0: [(0.5, 0, 1, False), (0.5, 0, 0, False)]}}

    def __init__(self, head_probability):
        self.head_probability = head_probability

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, float(self.np_random.random() < self.head_probability), False, False, {}


def create_large_lake():
    return FrozenLakeEnv(desc=generate_random_map(40, 0.8, seed=0))


MISMATCHED_ENVS = {
    "step penalty": lambda: TransformReward(FrozenLakeEnv(), lambda reward: reward - 0.01),
    "distant goal reward": lambda: TransformReward(create_large_lake(), lambda reward: 2 * reward),
    "clipped drop-off reward": lambda: ClipReward(TaxiEnv(), -10, 10),
    "fickle passenger": lambda: TaxiEnv(fickle_passenger=True),
    "permuted actions": lambda: TransformAction(FrozenLakeEnv(), lambda action: 3 - action, None),
    "permuted states": lambda: TransformObservation(FrozenLakeEnv(), lambda obs: obs ^ 1, None),
    "wrong probabilities": lambda: CoinEnv(0.6),
}
CONSISTENT_ENVS = {
    "rainy taxi": lambda: TaxiEnv(is_rainy=True),
    "slippery cliff": lambda: gym.make("CliffWalkingSlippery-v1"),
    "large lake": create_large_lake,
    "short time limit": lambda: RecordEpisodeStatistics(
        gym.make("FrozenLake-v1", max_episode_steps=3)
    ),
    "inactive reward wrapper": lambda: ClipReward(FrozenLakeEnv(), -1, 1),
    "fair coin": lambda: CoinEnv(0.5),
}


@pytest.mark.parametrize("name", MISMATCHED_ENVS)
def test_env_that_contradicts_its_table_raises(name):
    with pytest.raises(rollick.Error, match="contradicts its table"):
        MDP.from_gymnasium(MISMATCHED_ENVS[name]())


@pytest.mark.parametrize("name", CONSISTENT_ENVS)
def test_env_that_follows_its_table_is_accepted(name):
    env = CONSISTENT_ENVS[name]()
    assert len(MDP.from_gymnasium(env).states) == env.observation_space.n


def test_check_restores_the_random_generator():
    env, reference_env = FrozenLakeEnv(), FrozenLakeEnv()
    env.reset(seed=7)
    reference_env.reset(seed=7)
    MDP.from_gymnasium(env)
    assert env.np_random.random() == reference_env.np_random.random()
