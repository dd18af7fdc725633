"""The conditions that end a run."""

import math
import time
from typing import Any, NamedTuple

import numpy as np

from rollick.errors import validate_number
from rollick.settings import coerce_to_int

DEFAULT_PATIENCE = 10  # evaluations without improvement
MIN_FINAL_EVALUATION_SECONDS = 2  # allowed after the deadline
FINAL_EVALUATION_FRACTION = 0.1  # of `seconds`, if that is longer


class StopConditions(NamedTuple):
    """As the user gave them. `steps` and `seconds` are totals over all invocations of a run."""

    steps: int | None
    seconds: float | None
    target: float | tuple[float, ...] | None  # for all tasks, or for each
    patience: int | None

    @classmethod
    def from_arguments(
        cls, steps: float | None, seconds: float | None, target: Any, patience: int | None
    ) -> "StopConditions":
        """Validate the user's arguments.

        Raises:
            Error: If one has the wrong type or is out of range.
        """
        steps = coerce_to_int(steps)
        for name, count in ("steps", steps), ("patience", patience):
            if count is not None:
                validate_number(name, count, 1, integer=True)
        if seconds is not None:
            validate_number("seconds", seconds, 0)
        if isinstance(target, list | tuple | np.ndarray) and np.iterable(target):
            target = tuple(target)
        if target is not None:
            for task_target in target if isinstance(target, tuple) else [target]:
                validate_number("target", task_target)
        return cls(None if steps is None else int(steps), seconds, target, patience)

    @property
    def is_empty(self) -> bool:
        return all(condition is None for condition in self)

    @property
    def is_open_ended(self) -> bool:
        return self.steps is None and self.seconds is None and self.target is None

    @property
    def is_independent_of_scores(self) -> bool:
        return not self.is_open_ended and self.target is None and self.patience is None

    def select_task(self, task_index: int, task_count: int) -> "StopConditions":
        """Return one task's target, and its equal part of the steps."""
        return self._replace(
            steps=self.steps and self.steps // task_count + (task_index < self.steps % task_count),
            target=self.target[task_index] if isinstance(self.target, tuple) else self.target,
        )


class TaskBudget(NamedTuple):
    """One task's stop conditions with the defaults applied. Deadlines are `time.monotonic()`."""

    max_steps: float
    deadline: float
    evaluation_deadline: float
    target: float | None
    patience: int | None

    @classmethod
    def from_stop_conditions(
        cls,
        conditions: StopConditions,
        start_time: float,
        default_target: float | None,
        default_patience: int = DEFAULT_PATIENCE,
    ) -> "TaskBudget":
        steps, seconds, target, patience = conditions
        assert not isinstance(target, tuple)
        if conditions.is_open_ended:
            target, patience = default_target, patience or default_patience
        deadline = evaluation_deadline = math.inf
        if seconds is not None:
            deadline = start_time + seconds
            allowance = max(MIN_FINAL_EVALUATION_SECONDS, FINAL_EVALUATION_FRACTION * seconds)
            evaluation_deadline = max(deadline, time.monotonic()) + allowance
        max_steps = math.inf if steps is None else steps
        return cls(max_steps, deadline, evaluation_deadline, target, patience)

    def limit_to_dataset(self, default_dataset_size: int | None) -> "TaskBudget":
        """Return the budget for collecting a dataset, which leaves half the time to fit it."""
        if default_dataset_size is None:
            return self
        max_steps = default_dataset_size if self.max_steps == math.inf else self.max_steps
        return self._replace(max_steps=max_steps, deadline=(self.deadline + time.monotonic()) / 2)
