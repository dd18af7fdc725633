"""The evaluations and losses that a run has recorded for one task."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from rollick.agents.base import Metrics
from rollick.errors import Error, validate_number
from rollick.evaluation.score import Score
from rollick.storage.records import HistoryRow

LOSS_STEP_RATIO = 1.02  # between consecutive rows, so that a billion steps log only hundreds
EVALUATION_PREFIX, TRAINING_PREFIX = "eval_", "train_"  # of the columns for a key of `info`
CAP_COLUMN = "cap"  # the step at which the evaluator truncated a row's episodes, if it did
RESERVED_COLUMNS = "steps", "seconds", "episodes", "task", CAP_COLUMN
MAX_RECORDED_METRICS = 200
# A spreadsheet would run a column name that begins with "=", "+", "-" or "@".
_METRIC_NAME_PATTERN = re.compile(r"\w[^\x00-\x1f]{0,99}")


class TrainingHistory(NamedTuple):
    """Immutable, and so its own snapshot."""

    evaluations: tuple[HistoryRow, ...] = ()
    losses: tuple[HistoryRow, ...] = ()
    resume_warnings: tuple[str, ...] = ()  # one for each resumption that was not exact
    recorded_metrics: Mapping[str, float] = {}  # the latest values that callbacks recorded

    @classmethod
    def from_lists(
        cls,
        evaluations: Iterable[HistoryRow],
        losses: Iterable[HistoryRow],
        warnings: Iterable[str],
        recorded_metrics: Any = (),
    ) -> "TrainingHistory":
        """Validate the fields as read from a checkpoint."""
        metrics = {
            name: _parse_metric(name, value) for name, value in dict(recorded_metrics).items()
        }
        history = cls(tuple(evaluations), tuple(losses), tuple(map(str, warnings)), metrics)
        for row in *history.evaluations, *history.losses:
            validate_number("steps", row["steps"], 0, integer=True)
        return history

    def add_evaluation(self, row: HistoryRow) -> "TrainingHistory":
        """Return the history with `row`, which replaces any row at the same step count."""
        earlier_rows = (other for other in self.evaluations if other["steps"] < row["steps"])
        return self._replace(evaluations=(*earlier_rows, row))

    def add_losses(self, step_count: int, metrics: Metrics) -> "TrainingHistory":
        """Return the history with `metrics`, unless its latest row of losses is too recent."""
        if not metrics or (self.losses and step_count < LOSS_STEP_RATIO * self.losses[-1]["steps"]):
            return self
        row = {"steps": step_count, **convert_to_floats(metrics)}
        return self._replace(losses=(*self.losses, row))

    def add_recorded_metric(self, name: Any, value: Any, step_count: int) -> "TrainingHistory":
        """Return the history with a callback's metric, for the rows from `step_count` on.

        Raises:
            Error: If `name` is invalid or is a built-in column, or `value` is not a finite number.
        """
        number = _parse_metric(name, value)
        metrics, rows = {**self.recorded_metrics, name: number}, self.evaluations
        validate_number("The number of recorded metrics", len(metrics), 0, MAX_RECORDED_METRICS)
        if rows and rows[-1]["steps"] == step_count:
            rows = *rows[:-1], rows[-1] | {name: number}
        return self._replace(evaluations=rows, recorded_metrics=metrics)

    def add_resume_warning(self, warning: str) -> "TrainingHistory":
        return self._replace(resume_warnings=(*self.resume_warnings, warning))


def convert_to_floats(metrics: Metrics) -> dict[str, float]:
    return {name: float(value) for name, value in metrics.items()}


def create_metric_columns(score: Score, train_metrics: Mapping[str, float]) -> HistoryRow:
    """Return the columns of a row for the keys of `info`, and for any truncation of `score`."""
    row: HistoryRow = {EVALUATION_PREFIX + key: mean for key, mean in score.metrics.items()}
    row |= {TRAINING_PREFIX + key: mean for key, mean in train_metrics.items()}
    return row | {CAP_COLUMN: score.cap} if score.capped else row


def _parse_metric(name: Any, value: Any) -> float:
    if not (isinstance(name, str) and _METRIC_NAME_PATTERN.fullmatch(name)):
        raise Error(
            "A metric's name must be text of at most 100 characters that begins with a letter "
            f"or a digit, not {name!r:.100}."
        )
    if name in (*RESERVED_COLUMNS, "train_return", "eval_return"):
        raise Error(f"The history already has a column {name!r}. Choose another name.")
    value = value.item() if getattr(value, "shape", None) in ((), (1,)) else value
    value = float(value) if isinstance(value, bool) else value
    validate_number(f"The metric {name!r}", value)
    return float(value)
