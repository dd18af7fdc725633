"""Reading an `EnvSpec` from an environment instance."""

from collections.abc import Collection
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from rollick.envs.encoding_probe import probe_obs_encoding
from rollick.envs.goals import find_goal_indices
from rollick.envs.masks import MASK_KEY, MaskSource, find_mask_source
from rollick.envs.protocol import AnyEnv, CompiledEnv
from rollick.envs.spec import ENV_FEATURES, EnvSpec
from rollick.envs.threshold import read_compiled_threshold, read_registered_threshold
from rollick.envs.user_code import USER_EXCEPTIONS, wrap_user_exception
from rollick.errors import Error, validate_number
from rollick.spaces.actions import ActionCodec
from rollick.spaces.detection import find_image_candidates
from rollick.spaces.encoding import ObservationEncoding
from rollick.spaces.observations import ObservationCodec

MAX_EPISODE_LIMIT = 2**31


def read_env_spec(
    env: AnyEnv,
    source: Any,
    features: Collection[str] = ENV_FEATURES,
    obs_encoding: ObservationEncoding | None = None,
) -> EnvSpec:
    """Describe `env`. Looking for action masks and for an encoding may reset and step it.

    Args:
        env: A single, vector or JAX environment.
        source: What the user passed to name `env`.
        features: The members of `ENV_FEATURES` to look for.
        obs_encoding: That of an existing policy or run, or None to detect it.

    Raises:
        Error: If a space is missing or unsupported, or a declared limit is invalid.
    """
    obs_space, has_pixels = _get_space(env, "observation_space"), "pixels" in features
    initial_encoding = obs_encoding or ObservationEncoding(find_image_candidates(obs_space))
    obs_codec = ObservationCodec(obs_space, has_pixels, initial_encoding)
    action_codec = ActionCodec(_get_space(env, "action_space"))
    episode_limit = _read_episode_limit(env)
    reward_threshold = _read_reward_threshold(env, source)  # before any reset changes `env`
    mask_source = None
    if action_codec.discrete_action_sizes and "masks" in features:
        mask_source = find_mask_source(env, obs_codec.space) or _find_mask_in_info(env)
    spec = EnvSpec(
        obs_codec=obs_codec,
        action_codec=action_codec,
        episode_limit=episode_limit,
        reward_threshold=reward_threshold,
        mask_source=mask_source,
        goals=find_goal_indices(env, obs_codec) if "goals" in features else None,
    )
    if obs_encoding is None and (detected := probe_obs_encoding(env, spec)) != initial_encoding:
        spec = spec._replace(obs_codec=ObservationCodec(obs_space, has_pixels, detected))
    return spec


def _get_space(env: AnyEnv, name: str) -> gym.Space:
    name = f"single_{name}" if isinstance(env, VectorEnv) else name
    if not isinstance(space := getattr(env, name, None), gym.Space):
        raise Error(f"The environment has no {name}. Set it to a Gymnasium space in __init__.")
    return space


def _find_mask_in_info(env: AnyEnv) -> MaskSource | None:
    if isinstance(env, CompiledEnv):
        return None
    try:
        return "info" if MASK_KEY in env.reset(seed=0)[1] else None
    except USER_EXCEPTIONS as error:
        if isinstance(env, VectorEnv):  # it may have lost a subprocess, and cannot be reset again
            raise wrap_user_exception("The vector environment's reset()", error) from error
        return None  # the first reset of the run reports the failure


def _read_episode_limit(env: AnyEnv) -> int | None:
    if isinstance(env, CompiledEnv):
        if env.episode_limit is None:
            return None
        validate_number("episode_limit", env.episode_limit, 1, MAX_EPISODE_LIMIT, integer=True)
        return int(env.episode_limit)
    registry_spec = _get_instance_attribute(env, "spec") or env.spec
    registered_limit = registry_spec and registry_spec.max_episode_steps
    return _get_instance_attribute(env, "_max_episode_steps") or registered_limit or None


def _read_reward_threshold(env: AnyEnv, source: Any) -> float | None:
    if isinstance(env, CompiledEnv):
        return read_compiled_threshold(env)
    registry_spec = _get_instance_attribute(env, "spec") or env.spec
    if not registry_spec:
        return None
    is_id = isinstance(source, str) and ".py:" not in source
    if is_id and not getattr(source, "env_kwargs", None):  # created as it is registered
        return registry_spec.reward_threshold
    return read_registered_threshold(env, registry_spec, _read_episode_limit(env))


def _get_instance_attribute(env: gym.Env | VectorEnv, name: str) -> Any:
    """Look through the wrappers of `env`, or of a vector environment's first instance."""
    if isinstance(env, gym.Env):
        return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
    vector_env = env.unwrapped
    if not isinstance(vector_env, SyncVectorEnv | AsyncVectorEnv):
        return None
    return vector_env.get_attr(name)[0] if all(vector_env.call("has_wrapper_attr", name)) else None
