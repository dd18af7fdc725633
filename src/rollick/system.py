"""Queries about the host machine."""

import contextlib
import os
import sys
from pathlib import Path

LOAD_SAMPLE_COUNT = 5


def get_cpu_count() -> int:
    """Return the number of CPUs available to this process, respecting CPU affinity on Linux."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def has_idle_core() -> bool:
    """Return whether a second process could run beside this one now, without displacing another."""
    if get_cpu_count() < 2 or sys.platform == "win32":
        return False
    with contextlib.suppress(OSError, ValueError):  # a container's quota; "max" if there is none
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        if quota < 2 * period:
            return False
    # Several samples, since some system thread is often runnable for an instant.
    return any(
        _count_other_threads() <= (os.cpu_count() or 1) - 2 for _ in range(LOAD_SAMPLE_COUNT)
    )


def _count_other_threads() -> float:
    """The runnable threads of all other processes. Without /proc, the load average."""
    try:
        states = [
            path.read_text().rpartition(")")[2].split()[0]
            for path in Path("/proc/self/task").glob("*/stat")
        ]
        runnable_count = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0])
    except (OSError, ValueError, IndexError):
        return int(os.getloadavg()[0])
    return runnable_count - states.count("R")
