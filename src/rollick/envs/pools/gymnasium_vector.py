"""A Gymnasium vector environment as a pool, in any autoreset mode."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from rollick.envs import attributes as env_attributes
from rollick.envs.info import create_invalid_info_error
from rollick.envs.masks import MASK_KEY, read_mask
from rollick.envs.pools.base import EnvPool, EnvStep
from rollick.envs.spec import EnvSpec, ObservationBatch
from rollick.envs.staggering import compute_first_episode_limits
from rollick.envs.user_code import USER_EXCEPTIONS, wrap_user_exception, wrap_user_exceptions
from rollick.errors import Error


class GymnasiumVectorPool(EnvPool):
    """All instances step and reset together, whichever of them the caller names."""

    is_synchronous = True

    def __init__(self, env: VectorEnv, spec: EnvSpec):
        self.env, self.spec = env, spec
        # SyncVectorEnv and AsyncVectorEnv share one metadata dict among all environments of a
        # class, so their attribute takes precedence.
        declared_mode = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared_mode))
        # They can also reset single instances immediately, which avoids the autoreset step.
        if self._mode is AutoresetMode.NEXT_STEP and type(env) in (SyncVectorEnv, AsyncVectorEnv):
            self._mode = AutoresetMode.DISABLED
        self._actions = np.zeros((env.num_envs, spec.task_spec.action_size), np.float32)
        self._obs = spec.create_zero_obs(env.num_envs)
        self._is_done = np.zeros(env.num_envs, bool)
        self._seen_info_keys: set[Any] = set()
        self._steps_until_abandoned: np.ndarray | None = None  # 0 where none is due

    def reset_envs(self, env_indices: Sequence[int], seeds: Sequence[int]) -> ObservationBatch:
        # Only a single seed is accepted by every vector environment. Instance i usually adds i.
        self._obs = self._reset_vector_env(seed=seeds[0] // 2)
        self._is_done[:], self._steps_until_abandoned = False, None
        return self._obs.select_rows(list(env_indices))

    def reset_training_envs(
        self, env_indices: Sequence[int], seeds: Sequence[int]
    ) -> ObservationBatch:
        obs = self.reset_envs(env_indices, seeds)
        if self._mode is AutoresetMode.DISABLED:  # only then can single instances be reset
            limits = compute_first_episode_limits(self.env.num_envs, self.spec.episode_limit)
            self._steps_until_abandoned = limits
        return obs

    def reset_finished_envs(
        self, env_indices: Sequence[int], seeds: Sequence[int]
    ) -> ObservationBatch:
        obs = self._obs.select_rows(list(env_indices))
        if self._mode is AutoresetMode.NEXT_STEP and obs.flat_mask is not None:
            obs.flat_mask[:] = True  # the next action is ignored, and the final mask may be empty
        return obs

    def step_envs(self, env_indices: Sequence[int], actions: np.ndarray) -> EnvStep:
        indices = list(env_indices)
        if len(indices) < len(self._actions):  # the other instances need legal actions too
            mask = self.spec.get_action_mask(self._obs)
            if mask is not None:
                self._actions[:, len(self.spec.action_codec.is_action_bounded) :] = mask.argmax(-1)
        self._actions[indices] = actions
        try:
            obs, reward, terminated, truncated, info = self.env.step(
                self.spec.action_codec.decode_batch(self._actions)
            )
        except USER_EXCEPTIONS as error:
            raise wrap_user_exception("The vector environment's step()", error) from error
        next_obs = self._obs = self._encode_observations(obs, info)
        terminated, truncated = np.array(terminated, bool), np.array(truncated, bool)
        is_abandoned = None
        if (step_counts := self._steps_until_abandoned) is not None:
            step_counts[terminated | truncated] = 0
            truncated |= (is_abandoned := step_counts == 1)
            step_counts -= step_counts > 0
            self._steps_until_abandoned = step_counts if step_counts.any() else None
        was_done, self._is_done = self._is_done, terminated | truncated
        info_values = self._read_step_info(info, was_done) if info else None
        if self._mode is AutoresetMode.DISABLED and self._is_done.any():
            self._obs = self._reset_vector_env(options={"reset_mask": self._is_done.copy()})
            # The `info` of a partial reset lacks the masks of the instances that continue.
            self._obs.assign_rows(~self._is_done, next_obs.select_rows(~self._is_done))
        elif self._mode is AutoresetMode.SAME_STEP and self._is_done.any():
            next_obs = self._substitute_final_observations(next_obs, info)
        return EnvStep(
            next_obs=next_obs.select_rows(indices),
            reward=np.array(reward, np.float64)[indices],
            terminated=terminated[indices],
            truncated=truncated[indices],
            is_autoreset_step=was_done[indices] if self._mode is AutoresetMode.NEXT_STEP else None,
            info_values=None if info_values is None else info_values[indices],
            is_abandoned=None if is_abandoned is None else is_abandoned[indices],
        )

    def validate_attribute_names(self, names: Sequence[str]) -> None:
        vector_names = [name for name in names if not self._is_instance_attribute(name)]
        env_attributes.validate_attribute_names(self.env, vector_names)

    def assign_attributes(self, attributes: env_attributes.Attributes) -> None:
        vector_env: Any = self.env.unwrapped
        for name, value in attributes.items():
            if self._is_instance_attribute(name):
                copies = [copy.deepcopy(value) for _ in range(self.env.num_envs)]
                with wrap_user_exceptions(f"Setting the environment's attribute {name!r}"):
                    vector_env.set_attr(name, copies)
            else:
                env_attributes.assign_attributes(self.env, {name: value})

    def get_seen_info_keys(self) -> set[str]:
        """Omits Gymnasium's own keys: the mask "_key" of each key, and the final step's."""
        keys = set(map(str, self._seen_info_keys))
        return keys - {f"_{key}" for key in keys} - {"final_obs", "final_info"}

    def _is_instance_attribute(self, name: str) -> bool:
        vector_env: Any = self.env.unwrapped
        has_instances = isinstance(vector_env, SyncVectorEnv | AsyncVectorEnv)
        return has_instances and all(vector_env.call("has_wrapper_attr", name))

    def _read_step_info(self, info: Any, was_done: np.ndarray) -> np.ndarray | None:
        """Return the values of the step itself, and not those of an automatic reset."""
        if self._mode is AutoresetMode.SAME_STEP and "final_info" in info:
            values = self._read_info(info, ~self._is_done, None)
            return self._read_info(info["final_info"], self._is_done, values)
        is_reset = was_done & (self._mode is AutoresetMode.NEXT_STEP)
        return self._read_info(info, ~is_reset, None)

    def _read_info(
        self, info: Any, is_selected: np.ndarray, values: np.ndarray | None
    ) -> np.ndarray | None:
        """Write the selected rows of `values`. `info` is a dict of arrays, or a list of dicts."""
        info_spec, rows = self.spec.info, np.flatnonzero(is_selected).tolist()
        entries: list[tuple[int, str, Any]] = []
        if isinstance(info, Mapping):
            self._seen_info_keys.update(info)
            for key in filter(info.__contains__, info_spec.keys):
                batch, is_present = info[key], info.get(f"_{key}", is_selected)
                if isinstance(batch, list | tuple) or hasattr(batch, "shape"):
                    batch = batch if isinstance(batch, list | tuple) else np.atleast_1d(batch)
                    if len(batch) == len(is_selected):
                        entries += [(row, key, batch[row]) for row in rows if is_present[row]]
                        continue
                if key in info_spec.required_keys:
                    raise create_invalid_info_error(key, f"{batch!r:.100} for all instances")
        else:
            for row in rows:
                self._seen_info_keys.update(row_info := info[row] or {})
                entries += [(row, key, row_info[key]) for key in info_spec.keys if key in row_info]
        for row, key, value in entries:
            values = info_spec.fill_absent_values(values, len(is_selected))
            values[row, info_spec.keys.index(key)] = info_spec.convert_value(key, value)
        return values

    def _reset_vector_env(self, **arguments: Any) -> ObservationBatch:
        try:
            obs, info = self.env.reset(**arguments)
        except USER_EXCEPTIONS as error:
            raise wrap_user_exception("The vector environment's reset()", error) from error
        return self._encode_observations(obs, info)

    def _encode_observations(self, obs: Any, info: Any) -> ObservationBatch:
        rows, _ = self.spec.obs_codec.encode_observations(obs)
        if len(rows) != self.env.num_envs:
            raise Error(
                f"The vector environment has num_envs={self.env.num_envs} but returned "
                f"{len(rows)} observations. Return one for each instance."
            )
        if not self.spec.mask_source:
            return ObservationBatch(rows, None)
        try:
            mask = read_mask(self.spec.mask_source, self.env, obs, info)
        except USER_EXCEPTIONS as error:
            operation = "Reading the vector environment's action masks"
            raise wrap_user_exception(operation, error) from error
        codec = self.spec.action_codec
        flat_mask = np.zeros((len(rows), sum(codec.discrete_action_sizes)), bool)
        if getattr(mask, "dtype", None) == np.dtype(object):  # Gymnasium batches lists this way
            for row, instance_mask in zip(flat_mask, mask, strict=True):
                row[:] = self._flatten_mask(instance_mask)
        elif mask is not None:
            flat_mask[:] = codec.flatten_mask(mask, len(rows))
        return ObservationBatch(rows, flat_mask)

    def _substitute_final_observations(self, obs: ObservationBatch, info: Any) -> ObservationBatch:
        if "final_obs" not in info:
            raise Error("A vector environment in SAME_STEP mode must return info['final_obs'].")
        next_obs = obs.copy_rows()
        for env_index in np.flatnonzero(self._is_done).tolist():
            self.spec.obs_codec.encode_into(next_obs.rows[env_index], info["final_obs"][env_index])
            if next_obs.flat_mask is not None:
                final_mask = self._get_final_mask(info, env_index)
                next_obs.flat_mask[env_index] = self._flatten_mask(final_mask)
        return next_obs

    def _get_final_mask(self, info: Any, env_index: int) -> Any:
        """An `action_masks` method has none, since it already describes the next episode."""
        if self.spec.mask_source == "observation":
            return info["final_obs"][env_index][MASK_KEY]
        if self.spec.mask_source == "info" and MASK_KEY in info.get("final_info", {}):
            return info["final_info"][MASK_KEY][env_index]
        return None

    def _flatten_mask(self, mask: Any) -> Any:
        return False if mask is None else self.spec.action_codec.flatten_mask(mask, 1)[0]
