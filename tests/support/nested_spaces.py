"""The nested spaces of the released policy fixtures, and an environment that has them."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from support.envs import BanditEnv

NESTED_OBS_SPACE = Dict(
    x=Box(-np.inf, np.inf, (2, 2), np.float64), y=Tuple([Discrete(3, start=4), MultiBinary(2)])
)


NESTED_ACTION_SPACE = Tuple([MultiDiscrete([2, 3], start=[1, -1]), Box(0, np.float32([5, np.inf]))])


NESTED_OBS_BATCH = {
    "x": np.linspace(-2, 2, 24).reshape(6, 2, 2),
    "y": (np.arange(6) % 3 + 4, np.arange(12).reshape(6, 2) % 3 % 2),
}


def create_nested_env():
    def sample_obs(rng):
        return {"x": rng.normal(size=(2, 2)), "y": (rng.integers(4, 7), rng.integers(2, size=2))}

    def compute_reward(obs, action):
        return (action[0][1] == obs["y"][0] - 5) - np.sum(abs(action[1] - 2 - obs["x"][0]))

    return BanditEnv(NESTED_ACTION_SPACE, compute_reward, NESTED_OBS_SPACE, sample_obs)
