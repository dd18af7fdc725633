"""File names and locking of a run directory. docs/formats.md specifies its contents."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from rollick.errors import Error
from rollick.files import PARTIAL_FILE_PATTERN, wrap_write_errors

FORMAT_VERSION = 4
CONFIG_FILE = "run.json"
OPTIONS_FILE = "run.toml"
SUMMARY_FILE = "record.json"
HISTORY_FILE = "history.csv"
POLICY_FILE = "policy.safetensors"
CHECKPOINT_FILE = "checkpoint.safetensors"
PRETRAINED_FILE = "start.safetensors"
REPLAY_DIRECTORY = "replay"
SEEDS_FILE = "seeds.json"
LOCK_FILE = ".lock"
_RESERVED_NAMES = (
    CONFIG_FILE, SUMMARY_FILE, HISTORY_FILE, POLICY_FILE, CHECKPOINT_FILE, REPLAY_DIRECTORY,
    SEEDS_FILE, PRETRAINED_FILE, OPTIONS_FILE,
)  # fmt: skip


def validate_unused_directory(directory: Path, *additional_names: str) -> None:
    """Raise `Error` if `directory` contains a file of a run, or one of `additional_names`."""
    for name in (*_RESERVED_NAMES, *additional_names, *_list_task_directory_names(directory)):
        if os.path.lexists(directory / name):
            raise Error(
                f"Cannot use the directory {directory}: it already contains a run, or at least "
                f"its {name}. Choose another directory, or resume that run."
            )


@contextlib.contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold the write lock of `directory`, and delete temporary files left by killed processes.

    The operating system releases the lock when the process exits, so no lock is ever stale.

    Raises:
        Error: If another process holds the lock, or a path that a run writes through is a symlink.
    """
    import filelock

    for name in REPLAY_DIRECTORY, LOCK_FILE, *_list_task_directory_names(directory):
        if (directory / name).is_symlink():
            raise Error(f"{directory / name} is a link. Replace the symlink with its target.")
    with contextlib.ExitStack() as stack:
        with wrap_write_errors(directory):
            try:
                stack.enter_context(filelock.FileLock(directory / LOCK_FILE, blocking=False))
            except filelock.Timeout:
                raise Error(
                    f"Another process is writing to {directory}. Stop it, or wait until it exits."
                ) from None
            for path in (*directory.iterdir(), *directory.glob("task-*/.*")):
                if PARTIAL_FILE_PATTERN.fullmatch(path.name):
                    path.unlink()
        yield


@contextlib.contextmanager
def claim_directory(directory: Path, *setup_files: str) -> Iterator[None]:
    """Create and lock `directory` for a new run.

    Args:
        directory: The output directory.
        setup_files: Names of files written before training starts. If the block writes no other
            file, the directory is restored to its previous state.

    Raises:
        Error: If `directory` is locked, is not writable or already contains a run.
    """
    is_new = not os.path.lexists(directory)
    with wrap_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
    with lock_directory(directory):
        validate_unused_directory(directory)
        existing_names = set(os.listdir(directory))
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                if set(os.listdir(directory)) <= existing_names | {*setup_files}:
                    for name in *setup_files, LOCK_FILE:
                        (directory / name).unlink(missing_ok=True)
                    if is_new:
                        directory.rmdir()


@contextlib.contextmanager
def create_run_directory(name: str, output_directory: Path | None = None) -> Iterator[Path]:
    """Yield `output_directory` if it is set, or else a new directory `runs/NAME-N`.

    N is the lowest unused number, which `mkdir` reserves atomically. A new directory that is still
    empty at the end of the block is removed.
    """
    if output_directory:
        yield output_directory
        return
    stem = re.sub(r"[^\w.-]+", "-", name.rpartition(":")[2]).strip(".-")[:100] or "run"
    with wrap_write_errors(Path("runs")):
        Path("runs").mkdir(exist_ok=True)
        for run_index in itertools.count(1):
            directory = Path("runs", f"{stem}-{run_index}")
            with contextlib.suppress(FileExistsError):
                directory.mkdir()
                break
    try:
        yield directory
    finally:
        with contextlib.suppress(OSError):
            directory.rmdir()


def get_seed_directory(directory: Path, seed: int) -> Path:
    """Return the run directory of `seed` within a multi-seed `directory`."""
    return directory / f"seed-{seed}"


def get_task_directories(run_directory: Path, task_count: int) -> list[Path]:
    """Return the directory of each task's policy and summary: `run_directory` for a single task."""
    if task_count <= 1:
        return [run_directory]
    return [run_directory / f"task-{task_index}" for task_index in range(task_count)]


def list_run_directories(directory: Path) -> list[Path]:
    """Return the run directories of a multi-seed `directory` by seed, or else `[directory]`."""
    if not os.path.isfile(directory / SEEDS_FILE):
        return [directory]
    run_directories = [path.parent for path in directory.glob(f"seed-*/{CONFIG_FILE}")]
    return sorted(run_directories, key=lambda path: (len(path.name), path.name)) or [directory]


def _list_task_directory_names(directory: Path) -> list[str]:
    return [path.name for path in directory.glob("task-*") if re.fullmatch(r"task-\d+", path.name)]
