"""Turns off Gymnasium's running normalization wrappers.

Each instance of such a wrapper has statistics of its own, and no policy file contains them. So
training, evaluation and deployment would each present differently scaled values. rollick instead
normalizes the raw values itself, with one set of statistics that is saved with the policy.
"""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

from rollick.errors import Error

_CLIP_TEST_VALUES = -1e9, -0.5, 0.25, 1e9


def disable_running_normalization(env: Any) -> list[str]:
    """Make each `NormalizeObservation` and `NormalizeReward` in `env` the identity, in place.

    A wrapper that only clips their output is disabled too, since its bounds are in normalized
    units. A wrapper whose statistics the user has frozen is left as it is.

    Returns:
        The class names of the wrappers that were disabled.

    Raises:
        Error: If such a wrapper is inside an `AsyncVectorEnv`, where it cannot be modified.
    """
    outer_wrappers: list[Any] = []
    disabled: list[Any] = []
    while isinstance(env, gym.Wrapper | VectorWrapper):
        if getattr(env, "update_running_mean", False):
            disabled += _disable_normalizer(env, outer_wrappers)
        outer_wrappers.append(env)
        env = env.env
    names = [type(wrapper).__name__ for wrapper in disabled]
    if isinstance(env, SyncVectorEnv):
        names += [name for instance in env.envs for name in disable_running_normalization(instance)]
    elif isinstance(env, AsyncVectorEnv):
        _validate_no_running_statistics(env)
    return list(dict.fromkeys(names))


def create_unnormalized_env(create_env: Callable[[], Any]) -> Any:
    """Return `create_env()` after `disable_running_normalization`."""
    env = create_env()
    disable_running_normalization(env)
    return env


def _disable_normalizer(wrapper: Any, outer_wrappers: list[Any]) -> list[Any]:
    """Return the wrappers that were modified."""
    clip_types: tuple[type, ...]
    if isinstance(wrapper, wrappers.NormalizeObservation | wrappers.vector.NormalizeObservation):
        statistics: Any = wrapper.obs_rms
        clip_types = wrappers.TransformObservation, wrappers.vector.TransformObservation
    elif isinstance(wrapper, wrappers.NormalizeReward | wrappers.vector.NormalizeReward):
        statistics = wrapper.return_rms
        clip_types = wrappers.TransformReward, wrappers.vector.TransformReward
    else:
        return []
    wrapper.update_running_mean, wrapper.epsilon = False, 0
    statistics.mean, statistics.var = np.zeros_like(statistics.mean), np.ones_like(statistics.var)
    disabled = [wrapper]
    for outer in reversed(outer_wrappers):
        # The vector ClipReward delegates to an instance of the single one.
        transform = outer if isinstance(outer, clip_types) else getattr(outer, "wrapper", None)
        if isinstance(transform, clip_types) and _is_clip(transform, statistics.mean.shape):
            vars(transform)["func"] = _return_unchanged
            disabled.append(outer)
    return disabled


def _is_clip(transform: Any, shape: tuple[int, ...]) -> bool:
    inputs = np.array([np.full(shape, value) for value in _CLIP_TEST_VALUES])
    try:
        outputs = np.array([transform.func(value) for value in inputs], np.float64)
    except Exception:  # it expects another structure, so it is no clip of these values
        return False
    return (
        outputs.shape == inputs.shape
        and not np.array_equal(outputs, inputs)
        and np.array_equal(outputs, inputs.clip(outputs[0], outputs[-1]))
    )


def _return_unchanged(value: Any) -> Any:
    return value


def _validate_no_running_statistics(env: AsyncVectorEnv) -> None:
    name = "update_running_mean"
    if all(env.call("has_wrapper_attr", name)) and any(env.get_attr(name)):
        raise Error(
            "The instances of this AsyncVectorEnv use NormalizeObservation or NormalizeReward, "
            "whose running statistics differ between instances and cannot be saved with the "
            "policy. Remove those wrappers, since rollick normalizes by itself, or pass a "
            "function that creates one environment."
        )
