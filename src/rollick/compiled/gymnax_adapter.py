"""Gymnax environments behind the `CompiledEnv` interface."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from rollick.envs.attributes import Attributes
from rollick.envs.protocol import CompiledEnv
from rollick.envs.user_code import validate_argument_names, wrap_user_exceptions
from rollick.errors import Error, require_extra


class Gymnax(CompiledEnv):
    """Adapts a Gymnax environment. Needs the extra `gymnax`.

    Args:
        env: A Gymnax id, or an unwrapped Gymnax environment.
        params: Its parameters. The default is `env.default_params`.

    Raises:
        Error: If the id is unknown, or `env` is wrapped or is not a Gymnax environment.
    """

    def __init__(self, env: Any, params: Any = None):
        with require_extra("gymnax"):
            import gymnax
            from gymnax.environments.environment import Environment
        if isinstance(env, str):
            if env not in gymnax.registered_envs:
                raise Error(
                    f"Gymnax has no {env!r:.100}. Choose from {', '.join(gymnax.registered_envs)}."
                )
            env, _ = gymnax.make(env)
        # Gymnax's `step` resets automatically, which hides the final state. The adapter calls
        # `step_env` instead, and would bypass any override of `step` or `reset`.
        if any(
            getattr(type(env), name, None) is not getattr(Environment, name)
            for name in ("reset", "step")
        ):
            raise Error(
                f"Gymnax takes an id, or an environment and then its parameters, not {env!r:.100}. "
                "Wrappers cannot be applied: override step() in a subclass of this adapter instead."
            )
        self.env, self.params = env, env.default_params if params is None else params
        self.episode_limit = int(self.params.max_steps_in_episode)
        self.observation_space = _convert_space(env.observation_space(self.params))
        self.action_space = _convert_space(env.action_space(self.params))

    def reset(self, key: Any) -> tuple[Any, Any]:
        obs, state = self.env.reset_env(key, self.params)
        return state, obs

    def step(self, state: Any, action: Any, key: Any) -> tuple[Any, ...]:
        obs, next_state, reward, is_done, info = self.env.step_env(key, state, action, self.params)
        # Gymnax has one flag for termination and truncation. Only a termination also occurs under
        # a longer time limit.
        longer_limit = self.params.max_steps_in_episode + 2
        longer_params = self.params.replace(max_steps_in_episode=longer_limit)
        _, _, _, is_done_without_limit, _ = self.env.step_env(key, state, action, longer_params)
        return next_state, obs, reward, jnp.logical_and(is_done, is_done_without_limit), info

    def replace_attributes(self, attributes: Attributes) -> CompiledEnv:
        """The fields of `params` count as attributes."""
        fields = _select_fields(self.params, attributes)
        if "max_steps_in_episode" in fields:
            raise Error("set_env_attributes cannot change max_steps_in_episode. Use env_kwargs.")
        others = {name: value for name, value in attributes.items() if name not in fields}
        return super().replace_attributes({"params": self.params.replace(**fields)} | others)


def create_gymnax_env(env_id: str, /, **env_kwargs: Any) -> Gymnax:
    """Create `gymnax/<env_id>`. Each argument is a field of its parameters, or its class's."""
    default = Gymnax(env_id)
    if not env_kwargs:
        return default
    import gymnax

    field_names = [field.name for field in dataclasses.fields(default.params)]
    validate_argument_names(f"gymnax/{env_id}", type(default.env), env_kwargs, field_names)
    fields = _select_fields(default.params, env_kwargs)
    with wrap_user_exceptions(f"Making gymnax/{env_id}"):
        arguments = {name: value for name, value in env_kwargs.items() if name not in fields}
        env, params = gymnax.make(env_id, **arguments)
        return Gymnax(env, params.replace(**fields))


def _select_fields(params: Any, values: Attributes) -> dict[str, Any]:
    return {
        each.name: values[each.name] for each in dataclasses.fields(params) if each.name in values
    }


def _convert_space(space: Any) -> spaces.Space:
    """Gymnax's own converter fails on nested spaces."""
    subspaces = getattr(space, "spaces", None)
    if isinstance(subspaces, dict):
        return spaces.Dict({key: _convert_space(subspace) for key, subspace in subspaces.items()})
    if subspaces is not None:
        return spaces.Tuple(map(_convert_space, subspaces))
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    shape = np.broadcast_shapes(space.shape)
    low, high = (np.full(shape, bound, space.dtype) for bound in (space.low, space.high))
    return spaces.Box(low, high, shape, low.dtype.type)
