"""The interface of JAX environments: pure functions that are stepped inside compiled code."""

import abc
import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from rollick.envs.attributes import Attributes, create_unknown_attribute_error
from rollick.envs.info import InfoSpec
from rollick.envs.spec import EnvSpec
from rollick.envs.user_code import wrap_user_exceptions
from rollick.spaces.observations import ObservationCodec


class CompiledEnv(abc.ABC):
    """One environment instance as pure JAX functions.

    rollick vectorizes it, resets it automatically and counts its steps. The state is any pytree of
    arrays. Observations and actions are members of the two spaces.

    Attributes:
        observation_space: A Gymnasium space.
        action_space: A Gymnasium space.
        episode_limit: The step at which an episode is truncated (not terminated), or None.
        reward_threshold: The default target return, or None.
    """

    observation_space: gym.Space
    action_space: gym.Space
    episode_limit: int | None = None
    reward_threshold: float | None = None

    @abc.abstractmethod
    def reset(self, key: Any) -> tuple[Any, Any]:
        """Start an episode.

        Args:
            key: A JAX random key.

        Returns:
            The initial state and observation.
        """

    @abc.abstractmethod
    def step(self, state: Any, action: Any, key: Any) -> tuple[Any, ...]:
        """Advance by one time step.

        Args:
            state: The state from `reset` or from the previous step.
            action: A member of `action_space`.
            key: A JAX random key.

        Returns:
            The next state, the next observation, the reward, and whether that state is terminal.
            An optional fifth value is an `info` dict, from which metrics and costs are read.
        """

    def replace_attributes(self, attributes: Attributes) -> "CompiledEnv":
        """Return a shallow copy with other values of these attributes, which may be traced.

        An attribute that this environment lacks is looked up in the one that it wraps as `env`.

        Raises:
            Error: If an attribute does not exist.
        """
        replaced = copy.copy(self)
        for name, value in attributes.items():
            if hasattr(self, name):
                object.__setattr__(replaced, name, value)  # also in a frozen dataclass
            elif isinstance(inner_env := getattr(replaced, "env", None), CompiledEnv):
                object.__setattr__(replaced, "env", inner_env.replace_attributes({name: value}))
            else:
                raise create_unknown_attribute_error(name, dir(self))
        return replaced


AnyEnv = gym.Env | VectorEnv | CompiledEnv


@dataclasses.dataclass(frozen=True, eq=False)
class CompiledEnvHandle:
    """An opened JAX environment. It has no episode state, and runs share its compiled code."""

    env: CompiledEnv
    spec: EnvSpec
    source: Any  # as the user passed it
    # It lives only as long as the handle, since the user may modify `env` between two runs.
    compilation_cache: dict[Any, Any] = dataclasses.field(default_factory=dict)
    attributes: dict[str, Any] = dataclasses.field(default_factory=dict)  # set by this run

    def reopen_env(self, info_spec: InfoSpec, obs_codec: ObservationCodec) -> "CompiledEnvHandle":
        """Return a handle for another run, which shares only the compiled code."""
        spec = self.spec._replace(info=info_spec)
        if obs_codec.encoding != spec.obs_codec.encoding:
            spec = spec._replace(obs_codec=obs_codec)
        return dataclasses.replace(self, spec=spec, attributes={})

    def set_env_attributes(self, attributes: Attributes) -> None:
        """Record attributes for later rollouts. `env` itself is never modified.

        Raises:
            Error: If the environment lacks one of them.
        """
        with wrap_user_exceptions("Setting the environment's attributes"):
            self.env.replace_attributes(attributes)
        self.attributes.update(attributes)

    def get_seen_info_keys(self) -> set[str]:
        """Return the keys of the `info` that `step` returned when it was traced."""
        return self.get_or_compile("info keys", set)

    def get_or_compile(self, key: Any, compile_value: Callable[[], Any]) -> Any:
        """Return the cached value for `key`, calling `compile_value` if there is none."""
        cache = self.compilation_cache
        return cache.get(key) or cache.setdefault(key, compile_value())
