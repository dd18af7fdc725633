"""The value of a setting as a function of the environment steps."""

import bisect
import dataclasses
from collections.abc import Mapping
from typing import Any

from rollick.errors import Error, validate_number

MAX_POINT_COUNT = 1000
MAX_STEP = 2**53


@dataclasses.dataclass(frozen=True, repr=False)
class Schedule:
    """Linear between its points, and constant before the first and after the last."""

    steps: tuple[int, ...]  # increasing
    values: tuple[float, ...]

    @classmethod
    def from_setting(cls, name: str, setting: Any, low: float, high: float) -> "Schedule | None":
        """Return the schedule that `setting` specifies, or None if it has another form.

        Args:
            name: The name of the setting, for error messages.
            setting: A mapping from steps to values, or text such as "0:1e-3,50000:1e-4".
            low: The inclusive minimum of the values.
            high: The inclusive maximum of the values.

        Raises:
            Error: If a step or a value is invalid, or if `setting` is a function.
        """
        if callable(setting):
            raise Error(
                f"{name} cannot be a function, since a run stores no code. Pass a schedule of "
                "values by step, such as {0: 0.001, 50_000: 0.0001}."
            )
        if isinstance(setting, Schedule):
            setting = setting.to_dict()
        if isinstance(setting, Mapping):
            points = list(setting.items())
        elif isinstance(setting, str) and ":" in setting:
            points = [point.partition(":")[::2] for point in setting.split(",")]
        else:
            return None
        validate_number(f"The number of points in {name}", len(points), 1, MAX_POINT_COUNT)
        value_by_step: dict[int, float] = {}
        for step, value in (map(_parse_number, point) for point in points):
            validate_number(f"Each step in the schedule of {name}", step, 0, MAX_STEP)
            validate_number(f"{name} at step {step:,.0f}", value, low, high)
            if step % 1 or step in value_by_step:
                raise Error(
                    f"The steps in the schedule of {name} must be distinct integers, not {step:g}. "
                    "They count environment steps, and are not fractions of the budget."
                )
            value_by_step[int(step)] = float(value)
        steps = tuple(sorted(value_by_step))
        return cls(steps, tuple(value_by_step[step] for step in steps))

    def compute_value(self, step_count: int) -> float:
        index = bisect.bisect_right(self.steps, step_count)
        if index in (0, len(self.steps)):
            return self.values[max(0, index - 1)]
        (start, stop), (first, last) = self.steps[index - 1 :][:2], self.values[index - 1 :][:2]
        return first + (last - first) * ((step_count - start) / (stop - start))

    def to_dict(self) -> dict[str, float]:
        """Return the points with text keys, as JSON and TOML require."""
        return dict(zip(map(str, self.steps), self.values, strict=True))

    def __repr__(self) -> str:
        return repr(dict(zip(self.steps, self.values, strict=True)))


def _parse_number(value: Any) -> Any:
    """Return text as a float if it is one, and any other value unchanged."""
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value
