"""Calls a JAX environment's functions, and validates the structure of their results."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rollick.envs.info import MAX_INFO_VALUE, InfoSpec, create_invalid_info_error
from rollick.envs.masks import MASK_KEY, MASK_METHOD
from rollick.envs.protocol import CompiledEnv
from rollick.envs.spec import EnvSpec
from rollick.envs.user_code import wrap_user_exceptions
from rollick.errors import Error
from rollick.spaces.layout import get_space_leaves
from rollick.types import Array

PRNG_IMPLEMENTATION = "threefry2x32"


class EnvOutput(NamedTuple):
    """One instance after a reset or a step."""

    state: Any
    obs_leaves: dict[str, Array]  # by `SpaceLeaf.name`
    flat_mask: Array | None
    info: dict[str, Array] | None = None  # the entries of a step's `info` that are numeric arrays


class ValidatedEnv:
    """Derives all keys from the episode seed, so that seed and actions determine an episode."""

    def __init__(self, env: CompiledEnv, spec: EnvSpec, seen_info_keys: set[str] | None = None):
        """Tracing `step` adds the keys of its `info` to `seen_info_keys`."""
        self.env, self.spec = env, spec
        self._seen_info_keys = set() if seen_info_keys is None else seen_info_keys

    def reset(self, seed: Array) -> EnvOutput:
        """Start the episode with the uint32 `seed`."""
        key = _create_key(seed, 0)
        state, obs = _call_env_method(self.env.reset, ("state", "observation"), key)
        return self._create_output(state, obs)

    def step(
        self, state: Any, action: Any, seed: Array, episode_step: Array
    ) -> tuple[EnvOutput, Array, Array]:
        """Return the output, the reward and `terminated`. `episode_step` counts from 1."""
        result_names = "state", "observation", "reward", "terminated"
        key = _create_key(seed, episode_step)
        state, obs, reward, terminated, *info = _call_env_method(
            self.env.step, result_names, state, action, key, optional_name="info"
        )
        reward = _validate_shape("reward", reward, ()).astype(np.float32)
        terminated = _validate_shape("terminated", terminated, ()).astype(bool)
        output = self._create_output(state, obs)
        return output._replace(info=self._read_info(*info) if info else None), reward, terminated

    def _read_info(self, info: Any) -> dict[str, Array]:
        if not isinstance(info, Mapping):
            raise Error(
                "The fifth value from the environment's step() must be an info dict, not "
                f"{info!r:.100}. There is no truncated flag: set episode_limit instead."
            )
        self._seen_info_keys.update(map(str, info))
        arrays = {
            key: jnp.asarray(value)
            for key, value in info.items()
            if isinstance(key, str) and _is_numeric(value)
        }
        for key in filter(info.__contains__, self.spec.info.required_keys):
            if key not in arrays or arrays[key].size != 1:
                raise create_invalid_info_error(key, f"{info[key]!r:.100}")
        return arrays

    def _create_output(self, state: Any, obs: Any) -> EnvOutput:
        obs_leaves = {
            leaf.name: _validate_shape(leaf.name, leaf.extract_value(obs), leaf.shape)
            for leaf in get_space_leaves(self.spec.obs_codec.space, "observation")
        }
        for name in self.spec.obs_codec.byte_image_names:
            if obs_leaves[name].dtype not in (np.uint8, bool):
                raise Error(
                    f"The environment's {name} is an image, but holds {obs_leaves[name].dtype}. "
                    "Return uint8, from 0 to 255."
                )
        if not self.spec.mask_source:
            return EnvOutput(state, obs_leaves, None)
        if self.spec.mask_source == "observation":
            mask = obs[MASK_KEY]
        else:
            mask = _call_env_method(getattr(self.env, MASK_METHOD), (), state)
        flat_mask = (jnp.hstack(mask) if isinstance(mask, tuple) else jnp.asarray(mask)).ravel()
        mask_shape = (sum(self.spec.action_codec.discrete_action_sizes),)
        flat_mask = _validate_shape("action mask", flat_mask, mask_shape).astype(bool)
        return EnvOutput(state, obs_leaves, flat_mask)


def stack_info_values(info_spec: InfoSpec, info: dict[str, Array] | None) -> Array | None:
    """Return one instance's values as float32 [key], or None if it has none of the keys.

    An absent value is NaN, as in the pools. An invalid value of a required key is infinity.
    """
    present = {key: info[key] for key in info_spec.keys if info and key in info}
    scalars = {key: value.reshape(()) for key, value in present.items() if value.size == 1}
    if not scalars:
        return None
    values = jnp.array([scalars.get(key, np.nan) for key in info_spec.keys], np.float32)
    is_checked = [key in scalars and key in info_spec.required_keys for key in info_spec.keys]
    markers = np.where(is_checked, np.inf, np.nan).astype(np.float32)
    return jnp.where(abs(values) <= MAX_INFO_VALUE, values, markers)


def _is_numeric(value: Any) -> bool:
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        return any(jnp.issubdtype(value.dtype, kind) for kind in (jnp.floating, jnp.integer, bool))
    return isinstance(value, int | float)


def _create_key(seed: Array, episode_step: Array) -> Array:
    """Built from its two words, since splitting a key would be slow to compile and to run."""
    key_data = jnp.array([episode_step, seed], np.uint32)
    return jax.random.wrap_key_data(key_data, impl=PRNG_IMPLEMENTATION)


def _call_env_method(
    method: Callable[..., Any],
    result_names: tuple[str, ...],
    *arguments: Any,
    optional_name: str = "",
) -> Any:
    operation = f"The environment's {getattr(method, '__name__', 'function')}()"
    with wrap_user_exceptions(operation):
        result = method(*arguments)
    lengths = len(result_names), len(result_names) + bool(optional_name)
    if result_names and not (isinstance(result, tuple) and len(result) in lengths):
        suffix = optional_name and f" It may append {optional_name}."
        raise Error(
            f"{operation} must return ({', '.join(result_names)}), not {result!r:.200}.{suffix}"
        )
    return result


def _validate_shape(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    """Return `value` as an array of `shape`. Any array of size 1 counts as a scalar."""
    try:
        array = jnp.asarray(value)
    except (TypeError, ValueError):
        raise Error(
            f"The environment's {name} should be numbers, but is {value!r:.200}. reset() and "
            "step() return the state first, and then the observation."
        ) from None
    if array.shape != shape and (shape or array.size != 1):
        raise Error(
            f"The environment's {name} has shape {array.shape}, where {shape} is expected. Write "
            "reset() and step() for one instance, and make them match the spaces."
        )
    return array.reshape(shape)
