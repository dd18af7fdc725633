"""A pool that gives half of its instances to a worker process if a core would otherwise be idle."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rollick.envs.pools.base import EnvStep
from rollick.envs.pools.serial import SerialEnvPool
from rollick.envs.pools.subprocess import SubprocessEnvPool
from rollick.envs.shared_variables import VariableTracker
from rollick.envs.spec import ObservationBatch
from rollick.errors import Error
from rollick.system import has_idle_core


class OptionalWorkerPool(SubprocessEnvPool):
    """Steps as its local pool does, unless `use_idle_core` is called before any other method.

    The worker starts in the background. An instance never moves between processes, since it may
    carry state from one episode to the next, so the first call waits for the worker.
    """

    def __init__(self, local_pool: SerialEnvPool, tracker: VariableTracker, timeout: float):
        super().__init__(local_pool, tracker, 1, timeout)
        self._is_placement_final = False

    def use_idle_core(self) -> None:
        if self._is_placement_final or self.workers or not has_idle_core():
            return
        local_pool = self.local_pool
        self._tracker = VariableTracker(local_pool.create_env, local_pool.envs[0], True)
        if not self._tracker.has_user_code:
            try:
                self._start_workers(2, uses_main_process=True)
            except (Error, OSError):
                self._discard_workers()

    def synchronize_variables(self) -> None:
        self._finalize_placement()
        if self.workers:
            super().synchronize_variables()

    def reset_envs(self, env_indices: Sequence[int], seeds: Sequence[int]) -> ObservationBatch:
        self._finalize_placement()
        if self.workers:
            return super().reset_envs(env_indices, seeds)
        return self.local_pool.reset_envs(env_indices, seeds)

    def step_envs(self, env_indices: Sequence[int], actions: np.ndarray) -> EnvStep:
        if self.workers:
            return super().step_envs(env_indices, actions)
        return self.local_pool.step_envs(env_indices, actions)

    def broadcast_call(self, method: str, **arguments: Any) -> list[Any]:
        self._finalize_placement()
        return super().broadcast_call(method, **arguments)

    def _call_local_pool(self, method: str, arguments: dict[str, Any], timeout: float) -> Any:
        """Without a timeout, as when there is no worker. Setting an alarm costs too much here."""
        return getattr(self.local_pool, method)(**arguments)

    def _finalize_placement(self) -> None:
        if not self._is_placement_final:
            self._is_placement_final = True
            try:
                self._wait_for_workers()
            except Error:
                self._discard_workers()

    def _discard_workers(self) -> None:
        self.close()
        self.workers, self._process_count = {}, 1
