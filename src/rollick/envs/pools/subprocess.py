"""Environment instances that are divided among this process and worker processes.

Workers are new interpreters that run `worker_main`. Unlike `multiprocessing`, this never imports
the user's script again, so it needs no `__main__` guard and works in notebooks.
"""

import contextlib
import pickle
import subprocess
import sys
from collections.abc import Sequence
from typing import IO, Any, cast

import cloudpickle
import numpy as np

from rollick.envs.pools.base import ASSIGN_VARIABLES, EnvStep, ShardedEnvPool, WorkerRequest
from rollick.envs.pools.messages import PipeWaiter, unpack_step
from rollick.envs.pools.serial import SerialEnvPool
from rollick.envs.shared_variables import VariableTracker
from rollick.envs.user_code import EnvTimeout, format_user_frames, raise_on_timeout
from rollick.errors import Error
from rollick.system import get_cpu_count

MIN_START_TIMEOUT_SECONDS = 300
EXIT_TIMEOUT_SECONDS = 5
_WORKER_SCRIPT = (
    "import sys; sys.path[:] = sys.argv[1:]; "
    "from rollick.envs.pools.worker_main import main; main()"
)


class WorkerProcess:
    """A child process that exchanges pickled messages over its standard input and output."""

    def __init__(self, may_spin: bool):
        """`may_spin` is whether both processes may poll while they wait for a message."""
        self._process = subprocess.Popen(
            [sys.executable, "-c", _WORKER_SCRIPT, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._request_pipe = cast(IO[bytes], self._process.stdin)
        self._reply_pipe = cast(IO[bytes], self._process.stdout)
        self._waiter = PipeWaiter(self._reply_pipe, may_spin)

    def send_message(self, message: Any) -> None:
        """Send without waiting. If the worker has died, `receive_reply` reports it."""
        with contextlib.suppress(BrokenPipeError):
            self._request_pipe.write(pickle.dumps(message))
            self._request_pipe.flush()

    def receive_reply(self, timeout: float) -> Any:
        """Wait up to `timeout` seconds for the reply to the latest message.

        Raises:
            Error: If the environment failed, or the worker died or timed out.
        """
        if not self._waiter.wait_until_readable(timeout):
            self._process.terminate()  # it prints its traceback
            raise _create_timeout_error(timeout, " Its traceback is above.")
        try:
            reply = pickle.load(self._reply_pipe)
        except (EOFError, pickle.UnpicklingError):
            raise Error(
                f"A worker process died (exit status {self.stop_process()}) while running the "
                "environment. Run with processes=1 to debug the environment in this process."
            ) from None
        if isinstance(reply, Error):
            raise reply
        return reply

    def close_pipes(self) -> None:
        """Make the worker close its environments and exit."""
        with contextlib.suppress(BrokenPipeError):
            self._request_pipe.close()
        self._reply_pipe.close()

    def stop_process(self) -> int:
        """Wait for the worker to exit, kill it if it does not, and return its exit status."""
        self.close_pipes()
        try:
            return self._process.wait(timeout=EXIT_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            return self._process.wait()


class SubprocessEnvPool(ShardedEnvPool):
    """Instance i runs in process `i % process_count`."""

    def __init__(
        self,
        local_pool: SerialEnvPool,
        tracker: VariableTracker,
        process_count: int,
        timeout: float,
        uses_main_process: bool = True,
    ):
        """Start the workers, and wait until each has created its first instance.

        Args:
            local_pool: Supplies the spec, and steps this process's instances.
            tracker: Supplies the factory, and the variables to keep equal in all processes.
            process_count: The number of processes that have instances.
            timeout: In seconds, for one call of one instance.
            uses_main_process: Whether this process is the first of them.

        Raises:
            Error: If the factory cannot be pickled, or fails in a worker.
        """
        self.local_pool, self.spec = local_pool, local_pool.spec
        self._tracker, self._process_count, self._timeout = tracker, 1, timeout
        self.workers: dict[int, WorkerProcess] = {}  # by process index
        if process_count > uses_main_process:
            try:
                self._start_workers(process_count, uses_main_process)
                self._wait_for_workers()
            except BaseException:
                self.close()
                raise

    def get_worker_index(self, env_index: int) -> int:
        return env_index % self._process_count

    def step_envs(self, env_indices: Sequence[int], actions: np.ndarray) -> EnvStep:
        """As in the base class, but with arrays sent as bytes."""
        shards, order = self.split_into_shards(env_indices)
        workers, steps = [], []
        timeout = self._timeout * max(len(shard.rows) for shard in shards)
        for worker_index, rows, indices in shards:
            if worker := self.workers.get(worker_index):
                worker.send_message((indices, actions.dtype.char, actions.take(rows, 0).tobytes()))
                workers.append(worker)
        if len(workers) < len(shards):
            _, rows, indices = shards[0]
            arguments = {"env_indices": indices, "actions": actions.take(rows, 0)}
            steps.append(self._call_local_pool("step_envs", arguments, timeout))
            if not workers:
                return steps[0]
        steps += [unpack_step(worker.receive_reply(timeout), self.spec) for worker in workers]
        return self.merge_steps(steps, order)

    def synchronize_variables(self) -> None:
        if changes := self._tracker.read_changes():
            self._broadcast_request(
                WorkerRequest(ASSIGN_VARIABLES, {"payload": _pickle_value(changes)})
            )

    def validate_attribute_names(self, names: Sequence[str]) -> None:
        if 0 in self.workers:  # this process's instance has never been reset
            self._broadcast_request(WorkerRequest("validate_attribute_names", {"names": names}))
        else:
            self.local_pool.validate_attribute_names(names)

    def broadcast_call(self, method: str, **arguments: Any) -> list[Any]:
        local_reply = getattr(self.local_pool, method)(**arguments)
        return [local_reply, *self._broadcast_request(WorkerRequest(method, arguments))]

    def _broadcast_request(self, request: WorkerRequest) -> list[Any]:
        """One worker at a time, so that no reply is left unread after an `Error`."""
        replies = []
        for worker in self.workers.values():
            worker.send_message(request)
            replies.append(worker.receive_reply(max(self._timeout, MIN_START_TIMEOUT_SECONDS)))
        return replies

    def send_requests(self, requests: dict[int, WorkerRequest]) -> list[Any]:
        busy_workers = {index: self.workers[index] for index in requests if index in self.workers}
        for index, worker in busy_workers.items():
            worker.send_message(requests[index])
        shard_size = max(len(request.arguments["env_indices"]) for request in requests.values())
        timeout, replies = self._timeout * shard_size, []
        if 0 not in self.workers and (request := requests.get(0)):
            replies.append(self._call_local_pool(*request, timeout))
        return replies + [worker.receive_reply(timeout) for worker in busy_workers.values()]

    def close(self) -> None:
        """Stop all workers."""
        for worker in self.workers.values():
            worker.close_pipes()
        for worker in self.workers.values():
            worker.stop_process()

    def _start_workers(self, process_count: int, uses_main_process: bool) -> None:
        """Start the processes, without waiting for them."""
        tracker, self._process_count = self._tracker, process_count
        payload = _pickle_value((tracker.roots, self.spec, tracker.get_initial_assignments()))
        may_spin = uses_main_process and process_count <= get_cpu_count()
        for index in range(int(uses_main_process), process_count):
            self.workers[index] = WorkerProcess(may_spin)
        for index, worker in self.workers.items():
            worker.send_message((payload, index, may_spin))

    def _wait_for_workers(self) -> None:
        for worker in self.workers.values():
            worker.receive_reply(max(self._timeout, MIN_START_TIMEOUT_SECONDS))

    def _call_local_pool(self, method: str, arguments: dict[str, Any], timeout: float) -> Any:
        try:
            with raise_on_timeout(timeout):
                return getattr(self.local_pool, method)(**arguments)
        except EnvTimeout as error:
            raise _create_timeout_error(timeout, format_user_frames(error)) from None


def _pickle_value(value: Any) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise Error(f"The environment cannot be sent to another process ({error}).") from error


def _create_timeout_error(timeout: float, details: str) -> Error:
    return Error(
        f"A process had not finished stepping its environments after {timeout:g} s. If the "
        f"simulator is that slow, raise timeout.{details}"
    )
