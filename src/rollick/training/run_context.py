"""What the trainer needs from one seed's run, whatever it learns."""

import abc
import contextlib
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from rollick.errors import Error
from rollick.files import wrap_read_errors
from rollick.replay.ring_buffer import RingBuffer
from rollick.storage.checkpoint import CheckpointFile
from rollick.storage.tensor_file import Arrays, Header
from rollick.timer import PhaseTimer
from rollick.training.callbacks import Command, CommandChannel, CommandLog, to_callback_list
from rollick.training.config import RunConfig
from rollick.training.results import Progress, Run, StopReason, connect_progress
from rollick.training.run_writer import RunWriter


class CheckpointContents(NamedTuple):
    header: Header
    arrays: Arrays
    ring_buffers: tuple[RingBuffer, ...]


class RunContext(abc.ABC):
    """The state, evaluations and files of one run. A `Runner` advances it."""

    def __init__(self, config: RunConfig, timer: PhaseTimer, writer: RunWriter | None):
        self.config, self.timer, self.writer = config, timer, writer
        self.stop_reason: StopReason | None = None
        self.has_failed = False
        self.is_resuming = False  # the iteration in which the checkpoint was saved is unfinished
        self.is_stop_requested = False
        self.command_log = CommandLog()
        self._callbacks = to_callback_list(config.on_progress)

    @abc.abstractmethod
    def evaluate_if_due(self) -> None: ...

    @abc.abstractmethod
    def get_score_stop_reason(self) -> StopReason | None:
        """Return "target" or "plateau" if the evaluations so far end the run."""

    @abc.abstractmethod
    def get_progress(self) -> Progress[Any]: ...

    @abc.abstractmethod
    def write_results(self) -> None:
        """Write the best policy and the history so far, if the run has a directory."""

    @abc.abstractmethod
    def finish_run(self, reason: StopReason) -> Run[Any, Any]:
        """Run the final evaluation, and write and return the results."""

    @abc.abstractmethod
    def abort_run(self, reason: StopReason) -> Run[Any, Any]:
        """Save and return what there is, without using the environment, which may be broken."""

    @abc.abstractmethod
    def add_resume_warning(self, warning: str) -> None: ...

    def apply_command(self, command: Command) -> dict[str, Any]:
        """Execute a callback's command, and return its arguments as plain data.

        Raises:
            Error: If the run does not support it, or an argument is invalid.
        """
        if command.name != "request_stop":
            raise Error(f"{command.name} has no meaning in this kind of run.")
        self.is_stop_requested = True
        return {}

    def run_callbacks(self) -> None:
        """Call each `on_progress` function, unless a checkpoint has their commands already."""
        log = self.command_log
        if log.is_replay_due:
            log.is_replay_due = False
            for command in log.commands:
                if command.name != "request_stop":
                    self.apply_command(command)
            if log.replaces_callbacks:
                return
        if not self._callbacks:
            return
        channel = CommandChannel(
            lambda each: log.add_command(each._replace(arguments=self.apply_command(each)))
        )
        progress = connect_progress(self.get_progress(), channel)
        try:
            for callback in self._callbacks:
                callback(progress)
        finally:
            channel.execute = None
        log.close()
        self.timer.record_phase("on_progress")

    def save_state(self) -> CheckpointContents | None:
        """Return the latest point from which the run can resume, if there is one."""
        return None

    def load_state(self, checkpoint: CheckpointFile) -> Header:
        """Invert `save_state`, and return the checkpoint's header."""
        raise NotImplementedError(f"{type(self).__name__} has no checkpoints.")

    def save_checkpoint(self) -> None:
        if not self.writer:
            return
        with self.writer.measure_checkpoint():
            if contents := self.save_state():
                header = contents.header | {"time_spent": self.timer.seconds_by_phase}
                self.writer.checkpoint.write_checkpoint(
                    header, contents.arrays, contents.ring_buffers
                )
                self.timer.record_phase("saving")

    def save_checkpoint_if_due(self) -> None:
        if self.writer and self.writer.is_checkpoint_due():
            self.save_checkpoint()
            self.write_results()

    def load_checkpoint(self) -> None:
        """Restore the run from its directory's checkpoint, if it has one.

        Raises:
            Error: If the checkpoint is damaged, or does not match the run's settings.
        """
        if not (self.writer and os.path.lexists(self.writer.checkpoint.path)):
            return
        with wrap_read_errors(self.writer.checkpoint.path, "Use the run's own files and settings."):
            header = self.load_state(self.writer.checkpoint)
            self.timer.add_previous_invocations(header["time_spent"])
        self.is_resuming = True

    @contextlib.contextmanager
    def record_failure(self) -> Iterator[None]:
        """Attribute any exception in the block to this run, among the seeds of a batch."""
        try:
            yield
        except BaseException:
            self.has_failed = True
            raise
