"""Environment instances that step one after another in this process."""

import faulthandler
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar, cast

import gymnasium as gym
import numpy as np

from rollick.envs.attributes import Attributes, assign_attributes, validate_attribute_names
from rollick.envs.masks import read_mask
from rollick.envs.pools.base import EnvPool, EnvStep
from rollick.envs.spec import EnvSpec, ObservationBatch
from rollick.envs.user_code import USER_EXCEPTIONS, close_env, wrap_user_exception
from rollick.errors import Error

Method = TypeVar("Method", bound=Callable[..., Any])
_MAPPING_TYPES = dict, Mapping  # the test for a dict is much faster


def _exit_on_timeout(method: Method) -> Method:
    """After `timeout`, print the traceback and exit the process, even from inside native code."""

    @functools.wraps(method)
    def call_method(self: "SerialEnvPool", *arguments: Any, **keywords: Any) -> Any:
        if self.timeout is None:
            return method(self, *arguments, **keywords)
        faulthandler.dump_traceback_later(self.timeout, exit=True, file=2)
        try:
            return method(self, *arguments, **keywords)
        finally:
            faulthandler.cancel_dump_traceback_later()

    return cast(Method, call_method)


class SerialEnvPool(EnvPool):
    """Creates each instance at its first reset."""

    timeout: ClassVar[float | None] = None  # in seconds; set only in a replaceable Ray worker

    def __init__(
        self,
        create_env: Callable[[], gym.Env],
        spec: EnvSpec,
        existing_envs: dict[int, gym.Env] | None = None,
    ):
        """`existing_envs` are instances by index, which the caller closes."""
        self.create_env, self.spec = create_env, spec
        self.envs = dict(existing_envs or {})
        self._existing_env_count = len(self.envs)
        self.attributes: dict[str, Any] = {}  # for the instances that are yet to be created
        self._seen_info_keys: set[Any] = set()
        self._unread_info_keys: set[Any] = set()  # those of them that are not in `spec.info`

    def reset_envs(self, env_indices: Sequence[int], seeds: Sequence[int]) -> ObservationBatch:
        batch = self.spec.create_zero_obs(len(env_indices))
        for row, (env_index, seed) in enumerate(zip(env_indices, seeds, strict=True)):
            reset_env = self._reset_env if env_index in self.envs else self._create_and_reset_env
            obs, info = reset_env(env_index, seed)
            self.spec.obs_codec.encode_into(batch.rows[row], obs)
            if batch.flat_mask is not None:
                batch.flat_mask[row] = self._read_flat_mask(env_index, obs, info)
        return batch

    @_exit_on_timeout
    def step_envs(self, env_indices: Sequence[int], actions: np.ndarray) -> EnvStep:
        envs, encode_into, env_count = self.envs, self.spec.obs_codec.encode_into, len(env_indices)
        next_obs = self.spec.create_zero_obs(env_count)
        rows, flat_mask = next_obs.rows, next_obs.flat_mask
        rewards = np.empty(env_count)
        terminated, truncated = np.empty(env_count, bool), np.empty(env_count, bool)
        info_values, is_info_unread = None, self._unread_info_keys.issuperset
        for row, action in enumerate(self.spec.action_codec.decode_actions(actions)):
            try:
                result = envs[env_indices[row]].step(action)
            except USER_EXCEPTIONS as error:
                raise wrap_user_exception("The environment's step()", error) from error
            try:
                obs, reward, terminated[row], truncated[row], info = result
            except (TypeError, ValueError):
                raise Error(
                    "step() must return (observation, reward, terminated, truncated, info), "
                    f"not {result!r:.200}."
                ) from None
            try:
                rewards[row] = reward.item() if type(reward) is np.ndarray else float(reward)
            except (TypeError, ValueError):
                raise Error(
                    f"The environment's reward must be one number, but is {reward!r:.200}."
                ) from None
            encode_into(rows[row], obs)
            # A terminal state needs no mask, unless hindsight relabeling may make it non-terminal.
            if flat_mask is not None and (self.spec.goals or not terminated[row]):
                flat_mask[row] = self._read_flat_mask(env_indices[row], obs, info)
            if isinstance(info, _MAPPING_TYPES) and not is_info_unread(info):
                info_values = self._read_info(info, info_values, row, env_count)
        return EnvStep(next_obs, rewards, terminated, truncated, None, info_values)

    def validate_attribute_names(self, names: Sequence[str]) -> None:
        if self.envs:
            validate_attribute_names(next(iter(self.envs.values())), names)

    def assign_attributes(self, attributes: Attributes) -> None:
        for env in self.envs.values():
            assign_attributes(env, attributes)
        self.attributes.update(attributes)

    def get_seen_info_keys(self) -> set[str]:
        return set(map(str, self._seen_info_keys))

    def close(self) -> None:
        """Close the instances that this pool created."""
        while len(self.envs) > self._existing_env_count:
            close_env(self.envs.popitem()[1])

    def _read_info(
        self, info: Mapping[Any, Any], values: np.ndarray | None, row: int, row_count: int
    ) -> np.ndarray | None:
        """Write one row of `values`, which is allocated for the first key that is present."""
        info_spec = self.spec.info
        if not self._seen_info_keys.issuperset(info):
            self._seen_info_keys.update(info)
            self._unread_info_keys.update(key for key in info if key not in info_spec.keys)
        for column, key in enumerate(info_spec.keys):
            if key in info:
                values = info_spec.fill_absent_values(values, row_count)
                values[row, column] = info_spec.convert_value(key, info[key])
        return values

    def _read_flat_mask(self, env_index: int, obs: Any, info: Any) -> Any:
        """A missing mask allows no action."""
        assert self.spec.mask_source
        try:
            mask = read_mask(self.spec.mask_source, self.envs[env_index], obs, info)
        except USER_EXCEPTIONS as error:
            raise wrap_user_exception("Reading the environment's action mask", error) from error
        return False if mask is None else self.spec.action_codec.flatten_mask(mask, 1)[0]

    @_exit_on_timeout
    def _create_and_reset_env(self, env_index: int, seed: int) -> Any:
        try:
            self.envs[env_index] = self.create_env()
            assign_attributes(self.envs[env_index], self.attributes)
            return self._reset_env(env_index, seed)
        except Error as error:
            raise Error(
                f"{error}\nThis was instance number {env_index + 1}. rollick creates `envs` "
                "instances for training and as many for evaluation. If their number is limited, "
                "lower envs: envs=1 creates only one."
            ) from error

    @_exit_on_timeout
    def _reset_env(self, env_index: int, seed: int) -> Any:
        try:
            result = self.envs[env_index].reset(seed=seed)
        except USER_EXCEPTIONS as error:
            raise wrap_user_exception("The environment's reset(seed=...)", error) from error
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise Error(f"reset() must return (observation, info), not {result!r:.200}.")
        return result
