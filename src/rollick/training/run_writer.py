"""Keeps a run directory up to date during training."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rollick.errors import Error
from rollick.files import to_path
from rollick.storage import records
from rollick.storage.checkpoint import CheckpointFile
from rollick.storage.config_file import write_config_file
from rollick.storage.records import RunSummary, StoredRunConfig
from rollick.storage.run_directory import (
    CONFIG_FILE,
    HISTORY_FILE,
    OPTIONS_FILE,
    POLICY_FILE,
    PRETRAINED_FILE,
    SUMMARY_FILE,
    claim_directory,
    get_task_directories,
    validate_unused_directory,
)

MIN_CHECKPOINT_INTERVAL_SECONDS = 5.0
CHECKPOINT_INTERVAL_RATIO = 100  # of the interval to the duration of the previous checkpoint


class RunWriter:
    def __init__(
        self, directory: Path, tensorboard_steps: Sequence[int] | None, saved_step_count: int = 0
    ):
        """Create a writer for a run directory.

        Args:
            directory: The run directory.
            tensorboard_steps: For each task, the last step in its TensorBoard events, or -1.
                None disables TensorBoard.
            saved_step_count: The step count of the results that the directory already contains.
        """
        self.directory, self.saved_step_count = directory, saved_step_count
        self.checkpoint = CheckpointFile(directory)
        self._next_checkpoint_time = time.monotonic() + MIN_CHECKPOINT_INTERVAL_SECONDS
        self._saved_policies: dict[Path, object] = {}
        self._config: StoredRunConfig | None = None
        # Translates run.json to run.toml. Self-play has no such file.
        self.create_option_values: Callable[[StoredRunConfig], dict[str, Any]] | None = None
        self._tensorboard_writers = {}
        if tensorboard_steps:
            from rollick.storage.tensorboard import TensorBoardWriter

            task_directories = get_task_directories(directory, len(tensorboard_steps))
            for task_directory, step in zip(task_directories, tensorboard_steps, strict=True):
                self._tensorboard_writers[task_directory] = TensorBoardWriter(task_directory, step)

    @classmethod
    def from_output_directory(
        cls, output_directory: Any, task_count: int, tensorboard: bool
    ) -> "RunWriter | None":
        """Validate a new run's `out`. Call it before opening simulators, which may be slow."""
        if output_directory is None:
            if tensorboard:
                raise Error("tensorboard=True writes to the run directory. Give `out` too.")
            return None
        validate_unused_directory(directory := to_path(output_directory))
        return cls(directory, [-1] * task_count if tensorboard else None)

    @classmethod
    def from_saved_run(
        cls,
        directory: Path,
        config: StoredRunConfig,
        summaries: Sequence[RunSummary],
        tensorboard: bool,
    ) -> "RunWriter":
        tensorboard_steps = [
            summary.history[-1]["steps"] if config.tensorboard and summary.history else -1
            for summary in summaries
        ]
        return cls(
            directory,
            tensorboard_steps if tensorboard or config.tensorboard else None,
            saved_step_count=sum(summary.steps for summary in summaries),
        )

    @contextlib.contextmanager
    def claim_new_directory(
        self, config: StoredRunConfig, pretrained_policy: Any
    ) -> Iterator[None]:
        """Lock the directory for the block, and write the files that mark a run as begun."""
        with claim_directory(self.directory, CONFIG_FILE, OPTIONS_FILE, PRETRAINED_FILE):
            if pretrained_policy:
                pretrained_policy.write_file(self.directory / PRETRAINED_FILE)
            self.write_config(config)
            yield

    def write_config(self, config: StoredRunConfig) -> None:
        records.write_record(self.directory / CONFIG_FILE, config)
        if self.create_option_values:
            write_config_file(self.directory / OPTIONS_FILE, self.create_option_values(config))
        self._config = config

    def update_automatic_settings(self, values: dict[str, Any]) -> None:
        """Rewrite the configuration if the agent has chosen other values since."""
        if (config := self._config) and values != config.automatic_settings:
            settings = config.settings | values
            self.write_config(config._replace(settings=settings, automatic_settings=values))

    def is_checkpoint_due(self) -> bool:
        return time.monotonic() >= self._next_checkpoint_time

    @contextlib.contextmanager
    def measure_checkpoint(self) -> Iterator[None]:
        """Schedule the next checkpoint from the duration of the block."""
        start_time = time.monotonic()
        yield
        end_time = time.monotonic()
        interval = CHECKPOINT_INTERVAL_RATIO * (end_time - start_time)
        self._next_checkpoint_time = end_time + max(MIN_CHECKPOINT_INTERVAL_SECONDS, interval)

    def write_results(self, summaries: Sequence[RunSummary], policy: Any) -> None:
        """Write each task's summary and history, and `policy`, a `Policy`, a `Player` or None."""
        task_directories = get_task_directories(self.directory, len(summaries))
        if policy:
            self._save_policy(policy, task_directories)
        for directory, summary in zip(task_directories, summaries, strict=True):
            records.write_record(directory / SUMMARY_FILE, summary)
            if summary.history:
                records.write_history(directory / HISTORY_FILE, summary.history)
                if self._tensorboard_writers:
                    self._tensorboard_writers[directory].write_history(summary.history)

    def _save_policy(self, policy: Any, task_directories: Sequence[Path]) -> None:
        task_policies = policy.tasks.values() if len(task_directories) > 1 else [policy]
        policies = dict(zip(task_directories, task_policies, strict=True))
        changed_policies = {
            directory: task_policy
            for directory, task_policy in policies.items()
            if self._saved_policies.get(directory) is not task_policy
        }
        if changed_policies:
            for directory, changed in (changed_policies | {self.directory: policy}).items():
                changed.write_file(directory / POLICY_FILE)
            self._saved_policies = policies
