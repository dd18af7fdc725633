"""Running independent jobs, such as seeds or trials, in this process or on Ray workers."""

import concurrent.futures
import contextlib
import functools
import queue
from collections.abc import Callable, Iterator
from typing import Any

from rollick.distributed.cluster import ClusterConfig
from rollick.distributed.worker import RayWorker, WorkerLostError, start_workers
from rollick.errors import Error

MAX_ATTEMPTS = 3
Submit = Callable[..., concurrent.futures.Future]


class JobFailedError(Error):
    """The worker was lost in each attempt at a job."""


@contextlib.contextmanager
def create_executor(function: Callable[..., Any], config: ClusterConfig | None) -> Iterator[Submit]:
    """Yield a function that submits a call of `function`, and returns its future.

    Args:
        function: Is sent once to each worker. A call whose worker dies is retried.
        config: The workers. With None, each call completes in this process before it returns.
    """
    if config is None:
        yield functools.partial(_run_immediately, function)
        return
    workers = start_workers(config, config.worker_count, lambda: function)
    idle_workers = queue.SimpleQueue[RayWorker]()
    is_shut_down = False

    def run_job(*arguments: Any) -> Any:
        worker = idle_workers.get()
        try:
            for _ in range(MAX_ATTEMPTS):
                try:
                    return worker.receive_result(worker.submit_call("__call__", *arguments))
                except WorkerLostError:
                    if is_shut_down:
                        break
                    worker.restart_actor()
            raise JobFailedError(
                f"A job's worker died or hung in all {MAX_ATTEMPTS} attempts. Any traceback is "
                "above."
            )
        finally:
            idle_workers.put(worker)

    for worker in workers:
        idle_workers.put(worker)
    threads = concurrent.futures.ThreadPoolExecutor(config.worker_count, "rollick-job")
    try:
        yield functools.partial(threads.submit, run_job)
    finally:
        is_shut_down = True
        threads.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.stop_actor()


def _run_immediately(function: Callable[..., Any], *arguments: Any) -> concurrent.futures.Future:
    future = concurrent.futures.Future[Any]()
    future.set_result(function(*arguments))
    return future
