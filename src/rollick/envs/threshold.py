"""Finds an environment's reward threshold, which holds only for the task that it was set for."""

import dataclasses
import inspect
import re
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec as RegistrySpec
from gymnasium.vector import SyncVectorEnv, VectorEnv, VectorWrapper

from rollick.envs.protocol import CompiledEnv
from rollick.envs.user_code import close_env
from rollick.errors import validate_number

# Wrappers that change neither the rewards nor the meaning and number of an episode's steps.
_TASK_PRESERVING_WRAPPER = re.compile(
    r"gymnasium\.[\w.]+:(?!MaxAndSkip)(\w*Observation|(Clip|Rescale|Transform|Discretize)Action"
    r"|Record\w+|Render\w+|HumanRendering|OrderEnforcing|PassiveEnvChecker|DictInfoToList"
    r"|VectorWrapper|\w+To(Numpy|Torch)|ArrayConversion)"
)
_TASK_PRESERVING_KWARGS = {"render_mode", "num_envs", "vectorization_mode", "vector_kwargs"}
_DISPLAY_ATTRIBUTE = re.compile(r"_|render|screen|isopen|width$|height$|camera")


def read_compiled_threshold(env: CompiledEnv) -> float | None:
    """Return `env.reward_threshold`, unless it is the default of a task that `env` modifies.

    Raises:
        Error: If the threshold is not a finite number.
    """
    if (threshold := env.reward_threshold) is None:
        return None
    validate_number("reward_threshold", threshold)
    owner = next(cls for cls in type(env).__mro__ if "reward_threshold" in vars(cls))
    if vars(owner)["reward_threshold"] != threshold:  # it was set or computed for this instance
        return float(threshold)
    names = ["episode_limit"]
    if dataclasses.is_dataclass(owner):
        names += [field.name for field in dataclasses.fields(owner)]
    defaults = {name: getattr(owner, name, None) for name in names}
    has_other_parameters = any(
        _is_scalar(default) and getattr(env, name) != default for name, default in defaults.items()
    )
    has_other_dynamics = not inspect.isabstract(owner) and any(
        getattr(type(env), name) is not getattr(owner, name) for name in ("reset", "step")
    )
    return None if has_other_parameters or has_other_dynamics else float(threshold)


def read_registered_threshold(
    env: gym.Env | VectorEnv, spec: RegistrySpec, episode_limit: int | None
) -> float | None:
    """Return the threshold in `spec`, or None unless `env` is the task as it was registered.

    Args:
        env: An environment that the user's code created.
        spec: Its spec, or that of its first instance.
        episode_limit: The limit that `env` has.
    """
    if spec.reward_threshold is None:
        return None
    registered = gym.registry.get(spec.id, spec)
    entry_points = [wrapper.entry_point for wrapper in spec.additional_wrappers]
    while isinstance(env, VectorWrapper):
        entry_points.append(f"{type(env).__module__}:{type(env).__name__}")
        env = env.env
    registered_entry_points = {wrapper.entry_point for wrapper in registered.additional_wrappers}
    is_registered_task = (
        episode_limit == registered.max_episode_steps
        and _format_kwargs(spec) == _format_kwargs(registered)
        and all(
            map(_TASK_PRESERVING_WRAPPER.fullmatch, set(entry_points) - registered_entry_points)
        )
        and not _has_modified_attributes(env, registered)
    )
    return spec.reward_threshold if is_registered_task else None


def _format_kwargs(spec: RegistrySpec) -> dict[str, str]:
    """As text, since the values may be arrays, and `gym.make` copies them."""
    kwargs = {"max_episode_steps": spec.max_episode_steps} | spec.kwargs
    return {
        name: re.sub(r" at 0x\w+", "", repr(value))
        for name, value in kwargs.items()
        if name not in _TASK_PRESERVING_KWARGS | {"wrappers"}  # the instances' specs list those
    }


def _has_modified_attributes(env: gym.Env | VectorEnv, registered: RegistrySpec) -> bool:
    """Compare scalars such as `gravity` with a new instance, if Gymnasium itself provides one."""
    base_env = (env.envs[0] if isinstance(env, SyncVectorEnv) else env).unwrapped
    if not isinstance(base_env, gym.Env) or not type(base_env).__module__.startswith("gymnasium."):
        return False
    reference = gym.make(registered, disable_env_checker=True).unwrapped
    close_env(reference)
    is_unused = base_env._np_random is None  # otherwise its integers may be episode state
    return any(
        getattr(base_env, name, None) != value
        for name, value in vars(reference).items()
        if isinstance(value, float) or (is_unused and _is_scalar(value))
        if not _DISPLAY_ATTRIBUTE.match(name)
    )


def _is_scalar(value: Any) -> bool:
    return isinstance(value, int | float | str)
