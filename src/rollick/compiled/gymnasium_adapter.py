"""A JAX environment behind the Gymnasium interface."""

from typing import Any

import gymnasium as gym
import jax
import numpy as np

from rollick.backend import compile_function
from rollick.compiled.validation import EnvOutput, ValidatedEnv
from rollick.envs.inspection import read_env_spec
from rollick.envs.masks import MASK_KEY
from rollick.envs.protocol import CompiledEnv
from rollick.errors import Error
from rollick.spaces.layout import assemble_sample, get_space_leaves


def to_gymnasium(env: CompiledEnv, render_mode: str | None = None) -> gym.Env:
    """Wrap a JAX environment as a Gymnasium environment.

    The same seed and actions produce the same episode as in rollick's compiled code.

    Args:
        env: An instance of `rollick.compiled.Env`.
        render_mode: None, or "rgb_array" if `env` has a `render` method.

    Returns:
        The environment, wrapped in `TimeLimit` if `env` has an `episode_limit`.

    Raises:
        Error: If `env` is not a JAX environment.
    """
    if not isinstance(env, CompiledEnv):
        raise Error(f"to_gymnasium takes a compiled environment, not {env!r:.100}.")
    adapter = GymnasiumAdapter(env, render_mode)
    return gym.wrappers.TimeLimit(adapter, int(env.episode_limit)) if env.episode_limit else adapter


class GymnasiumAdapter(gym.Env):
    """Keeps the state of one episode, and makes one compiled call for each step."""

    def __init__(self, env: CompiledEnv, render_mode: str | None):
        self.compiled_env: Any = env
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.render_mode = render_mode
        render_modes = ["rgb_array"] if hasattr(env, "render") else []
        self.metadata = {"render_modes": render_modes, "render_fps": 30}
        for name in "compute_reward", "compute_terminated":
            if hasattr(env, name):
                setattr(self, name, getattr(env, name))
        validated_env = ValidatedEnv(env, read_env_spec(env, env))
        self._compiled_reset = compile_function(validated_env.reset)
        self._compiled_step = compile_function(validated_env.step)
        self._obs_leaves = get_space_leaves(env.observation_space, "observation")
        self._action_leaves = get_space_leaves(env.action_space, "action")
        self.state: Any = None
        self._episode_seed, self._episode_step = np.uint32(0), 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is None or seed >= 2**32:
            seed = int(self.np_random.integers(2**32))
        self._episode_seed, self._episode_step = np.uint32(seed), 0
        output = self._compiled_reset(self._episode_seed)
        self.state = output.state
        return self._convert_output(output)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self._np_random:
            raise gym.error.ResetNeeded("Call reset() before step().")
        values = (
            np.asarray(leaf.extract_value(action), leaf.space.dtype) for leaf in self._action_leaves
        )
        self._episode_step += 1
        output, reward, terminated = self._compiled_step(
            self.state,
            assemble_sample(self.action_space, values),
            self._episode_seed,
            np.uint32(self._episode_step),
        )
        self.state = output.state
        obs, info = self._convert_output(output)
        return obs, float(reward), bool(terminated), False, info

    def render(self) -> Any:
        if self.render_mode not in self.metadata["render_modes"]:
            return None
        return np.asarray(self.compiled_env.render(jax.device_get(self.state)))

    def _convert_output(self, output: EnvOutput) -> tuple[Any, dict[str, Any]]:
        """Return the observation and `info`."""
        values = []
        for leaf in self._obs_leaves:
            value = np.array(output.obs_leaves[leaf.name])
            # A fraction in an integer space is left as it is, so that validation reports it.
            if np.dtype(leaf.space.dtype).kind == "f" or (value % 1 == 0).all():
                value = value.astype(leaf.space.dtype)
            values.append(value[()] if isinstance(leaf.space, gym.spaces.Discrete) else value)
        info = {key: np.array(value)[()] for key, value in (output.info or {}).items()}
        if output.flat_mask is not None:
            info[MASK_KEY] = np.array(output.flat_mask, np.int8)
        return assemble_sample(self.observation_space, iter(values)), info
