"""A Ray actor that hosts one object, and can be restarted if it dies."""

import math
import os
import time
from collections.abc import Callable
from typing import Any

from rollick.distributed.cluster import ClusterConfig, connect_to_ray
from rollick.distributed.serialization import (
    SerializedCallable,
    deserialize_callable,
    serialize_callable,
)
from rollick.envs.pools.serial import SerialEnvPool
from rollick.envs.user_code import USER_EXCEPTIONS, wrap_user_exception
from rollick.errors import Error

START_TIMEOUT_SECONDS = 300  # for the cluster to schedule a worker and start it
# A worker uses one core, and leaves any GPU to the learner.
WORKER_ENV_VARS = {"JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": "1"}


class WorkerLostError(Exception):
    """The worker died, or did not reply in time."""


class _ObjectHost:
    """The actor class. It returns errors as values, since Ray would wrap a raised one."""

    hosted_object: Any

    def create_object(self, payload: SerializedCallable, directory: str, timeout: float) -> Any:
        os.environ.update(WORKER_ENV_VARS)
        SerialEnvPool.timeout = timeout
        if os.path.isdir(directory):
            os.chdir(directory)

        def create_and_store() -> None:
            self.hosted_object = deserialize_callable(payload)()

        return _return_errors("Starting a worker", create_and_store)

    def call_method(self, method: str, /, *arguments: Any, **keywords: Any) -> Any:
        return _return_errors(
            "A worker", lambda: getattr(self.hosted_object, method)(*arguments, **keywords)
        )


def _return_errors(operation: str, function: Callable[[], Any]) -> Any:
    try:
        return function()
    except Error as error:
        return Error(str(error))
    except USER_EXCEPTIONS as error:
        return wrap_user_exception(operation, error)


class RayWorker:
    """The driver's handle to one actor."""

    _start_call: Any  # the call that creates the hosted object, or None once it has returned

    def __init__(self, config: ClusterConfig, payload: SerializedCallable, worker_index: int):
        """Start the actor without waiting. `payload` is the function that creates its object."""
        self.ray = connect_to_ray(config.address)
        self._config, self._payload, self._worker_index = config, payload, worker_index
        self._start_actor()

    @property
    def is_ready(self) -> bool:
        """Whether the actor is known to have created its object."""
        return self._start_call is None

    def submit_call(self, method: str, /, *arguments: Any, **keywords: Any) -> Any:
        """Call a method of the hosted object, and return a reference for `receive_result`."""
        return self._actor.call_method.remote(method, *arguments, **keywords)

    def receive_result(self, call: Any, timeout: float | None = None) -> Any:
        """Wait for the actor to start, and then up to `timeout` seconds for the result of `call`.

        Raises:
            WorkerLostError: If the actor died or timed out.
            Error: If the call raised, or the actor could not start.
        """
        if not self.is_ready:
            self._wait_until_ready()
        return self._get_result(call, timeout)

    def restart_actor(self) -> None:
        """Replace the actor with a new one, whose object is newly created."""
        self.stop_actor()
        self._start_actor()

    def stop_actor(self) -> None:
        """Kill the actor."""
        if self.ray.is_initialized():
            self.ray.kill(self._actor)

    def _wait_until_ready(self) -> None:
        start_time = time.monotonic()
        try:
            self._get_result(self._start_call, START_TIMEOUT_SECONDS)
        except WorkerLostError:
            if time.monotonic() - start_time < START_TIMEOUT_SECONDS:
                raise
            raise Error(
                f"A worker had not started after {START_TIMEOUT_SECONDS} s. Check that the cluster "
                "has nodes with rollick installed, and that the environment can be created there."
            ) from None
        self._start_call = None

    def _start_actor(self) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        strategy = NodeAffinitySchedulingStrategy(self._select_node(), soft=True)
        # It reserves no core, since a simulator that waits needs none. It requests one byte of
        # memory, since Ray schedules an actor without any resources at random.
        decorator = self.ray.remote(num_cpus=0, memory=1, scheduling_strategy=strategy)
        self._actor = decorator(_ObjectHost).remote()
        self._start_call = self._actor.create_object.remote(
            self._payload, os.getcwd(), self._config.timeout
        )

    def _select_node(self) -> str:
        """Distribute workers over the live nodes in proportion to their cores."""
        core_counts = {
            node["NodeID"]: math.ceil(node["Resources"].get("CPU", 0))
            for node in self.ray.nodes()
            if node["Alive"]
        }
        slots = sorted(
            ((core_index + 0.5) / core_count, node_id)
            for node_id, core_count in core_counts.items()
            for core_index in range(core_count)
        )
        node_ids = [node_id for _, node_id in slots] or sorted(core_counts)
        return node_ids[self._worker_index % len(node_ids)]

    def _get_result(self, call: Any, timeout: float | None) -> Any:
        try:
            result = self.ray.get(call, timeout=timeout)
        except self.ray.exceptions.RayError as error:
            raise WorkerLostError from error
        if isinstance(result, Error):
            raise result
        return result


def start_workers(
    config: ClusterConfig, worker_count: int, create_object: Callable[[], Any]
) -> list[RayWorker]:
    """Start workers that each host the result of `create_object`, without waiting for them."""
    payload = serialize_callable(create_object)
    return [RayWorker(config, payload, worker_index) for worker_index in range(worker_count)]
