"""Writes the training history as TensorBoard events."""

import time
from pathlib import Path

from rollick.errors import require_extra
from rollick.files import wrap_write_errors
from rollick.storage.records import HistoryRow

with require_extra("tensorboard"):
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter


class TensorBoardWriter:
    """Appends to a new event file, which TensorBoard can read while it grows.

    TensorBoard's own writers use a background thread, where a full disk would go unreported.
    """

    def __init__(self, directory: Path, start_step: int):
        """Rows up to `start_step` are skipped, since earlier event files contain them."""
        self.path = directory / f"events.out.tfevents.{time.time():.6f}"
        self._start_step = start_step
        self._written_values: set[tuple] = set()

    def write_history(self, history: list[HistoryRow]) -> None:
        """Append the new or changed values of `history`. Raise `Error` if the write fails."""
        events = [] if self.path.exists() else [Event(file_version="brain.Event:2")]
        for row in history:
            values = [
                {"tag": name, "simple_value": value}
                for name, value in row.items()
                if name != "steps"
                and value is not None
                and (row["steps"], name, value) not in self._written_values
            ]
            if values and row["steps"] > self._start_step:
                events.append(Event(step=row["steps"], summary={"value": values}))
        with wrap_write_errors(self.path), self.path.open("ab") as file:
            for event in events:
                event.wall_time = time.time()
                RecordWriter(file).write(event.SerializeToString())
        self._written_values = {(row["steps"], *item) for row in history for item in row.items()}
