"""Launches timed trials, one at a time, and stores their raw results."""

import contextlib
import fcntl
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evaluator import LOCK_PATH

BENCHMARKS_DIRECTORY = Path(__file__).parent
PROJECT_DIRECTORY = BENCHMARKS_DIRECTORY.parent
DOCS_DIRECTORY = PROJECT_DIRECTORY / "docs"
RESULTS_DIRECTORY = BENCHMARKS_DIRECTORY / "results"
PEER_PYTHON = PROJECT_DIRECTORY / ".venv-peers/bin/python"

# The rows of a table in docs/benchmarks.md. The first is the header.
TableRows = Iterator[tuple]


def get_python_path(library: str) -> str:
    """Return the interpreter of the virtual environment that contains `library`."""
    return sys.executable if library.startswith("rollick") else str(PEER_PYTHON)


@contextlib.contextmanager
def acquire_timing_lock() -> Iterator[int]:
    """Hold the file lock that serializes timed work, and yield its descriptor."""
    with LOCK_PATH.open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        yield lock_file.fileno()


def run_trial(
    library: str,
    algorithm: str,
    env_id: str,
    seed: int,
    target: float,
    timeout: float,
    python_path: str | None = None,
    **env_vars: str,
) -> dict:
    """Run `trial.py` in a new process.

    Args:
        library: A library that `trial.py` dispatches on, such as "rollick" or "sb3".
        algorithm: The algorithm's name in that library.
        env_id: The environment.
        seed: The training seed.
        target: The score that ends the trial.
        timeout: The trial ends at the first evaluation after this many seconds.
        python_path: The interpreter. The default depends on `library`.
        **env_vars: Additional environment variables.

    Returns:
        The first four arguments, and `reached`, `seconds`, `steps`, `peak_mb` and `curve`.
    """
    trial_key = dict(library=library, algorithm=algorithm, env_id=env_id, seed=seed)
    with acquire_timing_lock() as lock_descriptor:
        evaluator_options = dict(
            target=target,
            timeout=timeout,
            lock_descriptor=lock_descriptor,
            start_time=time.monotonic(),
        )
        command = [
            python_path or get_python_path(library),
            BENCHMARKS_DIRECTORY / "trial.py",
            json.dumps(trial_key | evaluator_options),
        ]
        output = subprocess.check_output(
            command, env=os.environ | env_vars, pass_fds=[lock_descriptor]
        )
    return trial_key | json.loads(output.splitlines()[-1])


def load_results(name: str, /, **fields: Any) -> list[dict]:
    """Return the results in `results/<name>.jsonl` that have all of `fields`."""
    results = map(json.loads, _read_lines(name))
    return [result for result in results if fields.items() <= result.items()]


def append_result(name: str, result: dict) -> None:
    """Append `result` to `results/<name>.jsonl`, and print it without its curve."""
    with _get_results_path(name).open("a") as file:
        print(json.dumps(result, separators=(",", ":")), file=file)
    print({key: value for key, value in result.items() if key != "curve"}, flush=True)


def delete_results(name: str, /, **fields: Any) -> None:
    """Delete the results in `results/<name>.jsonl` that have all of `fields`."""
    lines = [line for line in _read_lines(name) if not fields.items() <= json.loads(line).items()]
    _get_results_path(name).write_text("".join(lines))


def _get_results_path(name: str) -> Path:
    return RESULTS_DIRECTORY / f"{name}.jsonl"


def _read_lines(name: str) -> list[str]:
    path = _get_results_path(name)
    return path.read_text().splitlines(keepends=True) if path.exists() else []
