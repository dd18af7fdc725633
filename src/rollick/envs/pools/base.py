"""The interface through which collectors and the evaluator step environment instances."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rollick.envs.attributes import Attributes
from rollick.envs.spec import EnvSpec, ObservationBatch

ASSIGN_VARIABLES = "assign_variables"  # the method of a `WorkerRequest` that is not the pool's


class EnvStep(NamedTuple):
    """The result of one time step, with a row for each instance. The caller owns the arrays."""

    next_obs: ObservationBatch
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    is_autoreset_step: np.ndarray | None = None  # the instance only reset, and ignored its action
    info_values: np.ndarray | None = None  # [row, key] for `spec.info`; None if all are absent
    is_abandoned: np.ndarray | None = None  # truncated only to move the instance out of phase


class WorkerRequest(NamedTuple):
    """A call of a method of the pool in a worker process."""

    method: str
    arguments: dict[str, Any]


class Shard(NamedTuple):
    """One worker's part of a call."""

    worker_index: int
    rows: np.ndarray  # into the call's instances
    env_indices: list[int]


class EnvPool(abc.ABC):
    """Indexed environment instances, with observations and actions encoded by `rollick.spaces`."""

    spec: EnvSpec
    is_synchronous = False  # whether all instances step whenever one does
    is_remote = False  # whether it runs the actor itself, and collects whole rollouts
    parallel_env_count = 1  # the number of instances that step in the time of one
    notes: tuple[str, ...] = ()  # for the user, on events since it was opened

    @abc.abstractmethod
    def reset_envs(self, env_indices: Sequence[int], seeds: Sequence[int]) -> ObservationBatch:
        """Start an episode in each of these instances, and return the first observations."""

    @abc.abstractmethod
    def step_envs(self, env_indices: Sequence[int], actions: np.ndarray) -> EnvStep:
        """Apply `actions`, [len(env_indices), action_size]. Finished instances are not reset."""

    def reset_training_envs(
        self, env_indices: Sequence[int], seeds: Sequence[int]
    ) -> ObservationBatch:
        """Like `reset_envs`, but a synchronous pool may abandon these episodes to stagger them."""
        return self.reset_envs(env_indices, seeds)

    def reset_finished_envs(
        self, env_indices: Sequence[int], seeds: Sequence[int]
    ) -> ObservationBatch:
        """Start the next episodes of instances whose episodes ended in the latest step."""
        return self.reset_envs(env_indices, seeds)

    def synchronize_variables(self) -> None:  # noqa: B027
        """Send the program's changes to shared variables to any other processes."""

    def use_idle_core(self) -> None:  # noqa: B027
        """Allow stepping on a second core, which the caller does not use while it collects."""

    def set_env_attributes(self, attributes: Attributes) -> None:
        """Set attributes in every instance, including those that are created later.

        Raises:
            Error: If the environment lacks one of them. Then none is set.
        """
        self.validate_attribute_names(list(attributes))
        self.assign_attributes(attributes)

    @abc.abstractmethod
    def validate_attribute_names(self, names: Sequence[str]) -> None:
        """Raise `Error` unless the environment, or one of its wrappers, has each attribute."""

    @abc.abstractmethod
    def assign_attributes(self, attributes: Attributes) -> None:
        """`set_env_attributes` without the validation, since `reset` may create an attribute."""

    @abc.abstractmethod
    def get_seen_info_keys(self) -> set[str]:
        """Return every key that the `info` of a step has contained."""


class ShardedEnvPool(EnvPool):
    """A pool whose instances are divided among worker processes that step in parallel."""

    @abc.abstractmethod
    def get_worker_index(self, env_index: int) -> int:
        """Return the index of the worker that has this instance."""

    @abc.abstractmethod
    def send_requests(self, requests: dict[int, WorkerRequest]) -> list[Any]:
        """Run the requests, which are keyed by worker index, and return the replies in order."""

    @abc.abstractmethod
    def broadcast_call(self, method: str, **arguments: Any) -> list[Any]:
        """Call a method of every worker's pool, and return the replies."""

    def validate_attribute_names(self, names: Sequence[str]) -> None:
        self.broadcast_call("validate_attribute_names", names=names)

    def assign_attributes(self, attributes: Attributes) -> None:
        self.broadcast_call("assign_attributes", attributes=attributes)

    def get_seen_info_keys(self) -> set[str]:
        return set().union(*self.broadcast_call("get_seen_info_keys"))

    def reset_envs(self, env_indices: Sequence[int], seeds: Sequence[int]) -> ObservationBatch:
        replies, order = self.call_workers(
            "reset_envs", env_indices, lambda rows: {"seeds": [seeds[row] for row in rows]}
        )
        return _merge_observations(replies, order)

    def step_envs(self, env_indices: Sequence[int], actions: np.ndarray) -> EnvStep:
        steps, order = self.call_workers(
            "step_envs", env_indices, lambda rows: {"actions": actions[rows]}
        )
        return self.merge_steps(steps, order)

    def merge_steps(self, steps: Sequence[EnvStep], order: np.ndarray) -> EnvStep:
        """Concatenate the workers' results, and apply the permutation `order` to the rows."""
        next_obs, rewards, terminated, truncated, _, info_values, _ = zip(*steps, strict=True)
        merged_info = None
        if any(values is not None for values in info_values):
            shards = map(self.spec.info.fill_absent_values, info_values, map(len, rewards))
            merged_info = np.concatenate(list(shards))[order]
        return EnvStep(
            next_obs=_merge_observations(next_obs, order),
            reward=np.concatenate(rewards)[order],
            terminated=np.concatenate(terminated)[order],
            truncated=np.concatenate(truncated)[order],
            info_values=merged_info,
        )

    def call_workers(
        self,
        method: str,
        env_indices: Sequence[int],
        get_arguments: Callable[[np.ndarray], dict[str, Any]],
    ) -> tuple[list[Any], np.ndarray]:
        """Call `method` in each worker that has some of `env_indices`.

        Args:
            method: The name of a method that takes `env_indices`.
            env_indices: The instances to call it on.
            get_arguments: Maps one worker's indices into `env_indices` to the other arguments.

        Returns:
            The replies, and the permutation that sorts their concatenated rows like `env_indices`.
        """
        shards, order = self.split_into_shards(env_indices)
        requests = {
            worker_index: WorkerRequest(method, {"env_indices": indices, **get_arguments(rows)})
            for worker_index, rows, indices in shards
        }
        return self.send_requests(requests), order

    def split_into_shards(self, env_indices: Sequence[int]) -> tuple[list[Shard], np.ndarray]:
        """Return each worker's part of `env_indices`, and the permutation of `call_workers`."""
        worker_indices = tuple(map(self.get_worker_index, env_indices))
        return _split_into_shards(tuple(env_indices), worker_indices)


@functools.lru_cache(maxsize=64)  # most time steps have the indices of the one before
def _split_into_shards(
    env_indices: tuple[int, ...], worker_indices: tuple[int, ...]
) -> tuple[list[Shard], np.ndarray]:
    shards, workers = [], np.array(worker_indices)
    for worker_index in sorted(set(workers.tolist())):
        rows = np.flatnonzero(workers == worker_index)
        shards.append(Shard(worker_index, rows, np.array(env_indices)[rows].tolist()))
    return shards, workers.argsort(kind="stable").argsort()


def _merge_observations(batches: Sequence[ObservationBatch], order: np.ndarray) -> ObservationBatch:
    rows, flat_masks = zip(*batches, strict=True)
    flat_mask = None if flat_masks[0] is None else np.concatenate(flat_masks)[order]
    return ObservationBatch(np.concatenate(rows).take(order, 0), flat_mask)
