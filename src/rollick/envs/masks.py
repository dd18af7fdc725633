"""Reading action masks from an observation, from an `action_masks` method, or from `info`."""

from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

MASK_KEY = "action_mask"
MASK_METHOD = "action_masks"

MaskSource = Literal["observation", "method", "info"]


def find_mask_source(env: Any, observation_space: gym.Space) -> MaskSource | None:
    """Return the source of `env`'s masks, unless it is `info`, which only a reset reveals."""
    if isinstance(observation_space, gym.spaces.Dict) and MASK_KEY in observation_space.spaces:
        return "observation"
    if isinstance(env, gym.Env):
        has_attribute = env.has_wrapper_attr(MASK_METHOD)
        has_method = has_attribute and callable(env.get_wrapper_attr(MASK_METHOD))
    elif not isinstance(env, VectorEnv):  # a JAX environment
        has_method = hasattr(env, MASK_METHOD)
    elif isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
        has_method = all(env.unwrapped.call("has_wrapper_attr", MASK_METHOD))
    else:
        has_method = hasattr(env.unwrapped, MASK_METHOD)
    return "method" if has_method else None


def read_mask(mask_source: MaskSource, env: Any, obs: Any, info: Any) -> Any:
    """Return the mask for `obs` as `env` provides it, or None if it provided none."""
    if mask_source != "method":
        return (obs if mask_source == "observation" else info).get(MASK_KEY)
    if isinstance(env, gym.Env):
        return env.get_wrapper_attr(MASK_METHOD)()
    if isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
        return np.fromiter(env.unwrapped.call(MASK_METHOD), object)
    return getattr(env.unwrapped, MASK_METHOD)()
