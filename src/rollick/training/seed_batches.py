"""Trains the seeds of a JAX environment in batches, one batch for each CPU core at a time."""

import concurrent.futures
import contextlib
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

from rollick.system import get_cpu_count
from rollick.training.agent_run import AgentRun
from rollick.training.results import Run
from rollick.training.runners.factory import create_runner
from rollick.training.signals import raise_on_signals
from rollick.training.trainer import Trainer

MAX_BATCH_SIZE = 128  # each seed keeps a lock file open

OpenRun = Callable[[contextlib.ExitStack, int], AgentRun[Any]]  # takes the seed


class BatchLayout(NamedTuple):
    batch_size: int
    thread_count: int


def compute_batch_layout(seed_count: int, stop_together: bool) -> BatchLayout:
    """Divide seeds into equal batches. `stop_together` means that no score can stop one early."""
    is_cpu = jax.default_backend() == "cpu"
    thread_count = get_cpu_count() if is_cpu else 1
    # On a CPU, the padding for a seed that has stopped costs as much as a seed that trains.
    max_batch_size = 1 if is_cpu and not stop_together else MAX_BATCH_SIZE
    batches_per_thread = math.ceil(seed_count / (thread_count * max_batch_size))
    return BatchLayout(math.ceil(seed_count / (thread_count * batches_per_thread)), thread_count)


def train_seed_batch(
    open_run: OpenRun,
    seeds: Sequence[int],
    batch_size: int | None = None,
    cancel_event: threading.Event | None = None,
) -> list[Run]:
    """Train `seeds` with one runner. Without a `batch_size`, that is exactly what `train` does."""
    with contextlib.ExitStack() as stack:
        runs = [open_run(stack, seed) for seed in seeds]
        return Trainer(create_runner(runs[0], batch_size), runs, cancel_event).train()


def train_seed_batches(open_run: OpenRun, seeds: Sequence[int], stop_together: bool) -> list[Run]:
    """Return the results of `seeds`, in order. If one fails, the others are stopped."""
    batch_size, thread_count = compute_batch_layout(len(seeds), stop_together)
    cancel_event, errors = threading.Event(), list[BaseException]()

    def train_batch(start: int) -> list[Run]:
        if cancel_event.is_set():
            return []
        try:
            batch = seeds[start : start + batch_size]
            return train_seed_batch(open_run, batch, batch_size, cancel_event)
        except BaseException as error:
            errors.append(error)
            cancel_event.set()
            return []

    executor = concurrent.futures.ThreadPoolExecutor(thread_count, "rollick-seed-batch")
    with raise_on_signals(), executor:
        try:
            batches = list(executor.map(train_batch, range(0, len(seeds), batch_size)))
        except BaseException as error:  # a signal, which only this thread receives
            errors.insert(0, error)
            cancel_event.set()
    if errors:
        if partial_runs := [run for error in errors if (run := vars(error).get("run"))]:
            vars(errors[0]).setdefault("run", partial_runs[0])
        raise errors[0]
    return [run for batch in batches for run in batch]
