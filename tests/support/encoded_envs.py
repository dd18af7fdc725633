"""An environment whose observations need an `ObservationEncoding`."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from support.envs import BanditEnv


def draw_obs(rng, scale=1):
    """With `scale` above 1, the values lie in the tails of the training distribution."""
    return {
        "image": np.float32(scale * rng.random((8, 8))),
        "time": 1.75e9 + scale * rng.uniform(0, 1e4, 1),
    }


def create_image_and_timestamp_env():
    space = Dict(image=Box(0, 4, (8, 8)), time=Box(0, np.inf, (1,), np.float64))
    return BanditEnv(Discrete(2), lambda obs, action: action * obs["image"][0, 0], space, draw_obs)


def draw_extreme_observations():
    rng = np.random.default_rng(0)
    return [draw_obs(rng, scale) for scale in (1, 2, 3, 4)]
