"""Reads numbers from the `info` of each step, and reduces them to one number per episode.

Values have one column for each key, and are NaN where a step did not report that key. The totals
of an episode, [key, 4], are the sum, count, maximum and last of the values that it reported.
"""

import difflib
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rollick.errors import Error, validate_choice

REDUCTIONS = "sum", "mean", "max", "last"
SUCCESS_KEY = "is_success"
OPTIONAL_METRICS = {SUCCESS_KEY: "last", "cost": "sum"}  # read without being requested
MAX_INFO_VALUE = 1e30  # so that an episode's sum fits in float32
MAX_LISTED_KEYS = 50
_SUM, _COUNT, _MAX, _LAST = range(4)


class InfoSpec(NamedTuple):
    """The keys of `info` that are read."""

    keys: tuple[str, ...] = tuple(OPTIONAL_METRICS)
    reductions: tuple[str, ...] = tuple(OPTIONAL_METRICS.values())  # one for each key
    required_keys: tuple[str, ...] = ()  # an invalid value of any other key counts as absent
    cost_keys: tuple[str, ...] = ()  # of the constraints

    @classmethod
    def from_arguments(
        cls, metrics: Mapping[str, str] | None = None, cost_keys: Iterable[str] | None = None
    ) -> "InfoSpec":
        """Combine the user's metrics, the constraints' costs and `OPTIONAL_METRICS`.

        Args:
            metrics: For each key, a member of `REDUCTIONS`.
            cost_keys: The constrained keys. Each is also a metric, by default a sum.

        Raises:
            Error: If a key is not a string, or a reduction is unknown.
        """
        if not isinstance(metrics, Mapping | None):
            raise Error(
                "metrics must map info keys to reductions, as in {'stockouts': 'sum'}, not "
                f"{metrics!r:.100}."
            )
        cost_keys, required = tuple(cost_keys or ()), dict(metrics or {})
        required |= {key: "sum" for key in cost_keys if key not in required}
        for key, reduction in required.items():
            if not (isinstance(key, str) and key):
                raise Error(f"An info key must be a non-empty string, not {key!r:.100}.")
            validate_choice(f"metrics[{key!r:.100}]", reduction, *REDUCTIONS)
        reductions = required | OPTIONAL_METRICS | required
        return cls(tuple(reductions), tuple(reductions.values()), tuple(required), cost_keys)

    @property
    def cost_columns(self) -> list[int]:
        return [self.keys.index(key) for key in self.cost_keys]

    def fill_absent_values(self, values: np.ndarray | None, *shape: int) -> np.ndarray:
        """Return `values`, or if it is None, absent values with the leading axes `shape`."""
        return np.full((*shape, len(self.keys)), np.nan) if values is None else values

    def stack_values(self, steps: Sequence[np.ndarray | None]) -> np.ndarray | None:
        """Stack the values of time steps into [time, env, key], or return None if all are None."""
        example = next((values for values in steps if values is not None), None)
        if example is None:
            return None
        return np.array([self.fill_absent_values(values, len(example)) for values in steps])

    def convert_value(self, key: str, value: Any) -> float:
        """Return one step's `value` as a float, or NaN if `key` is optional and it is invalid.

        Raises:
            Error: If `key` is required, and `value` is not one finite number.
        """
        number = value if type(value) is float else _to_float(value)
        if abs(number) <= MAX_INFO_VALUE:
            return number
        if key in self.required_keys:
            raise create_invalid_info_error(key, f"{value!r:.100}")
        return math.nan

    def validate_values(self, values: np.ndarray) -> None:
        """Raise `Error` at an infinity in `values`, [..., key], which marks an invalid value."""
        for *_, column in np.argwhere(np.isinf(values))[:1]:
            raise create_invalid_info_error(self.keys[column], "NaN or out of that range")

    def select_costs(self, values: Any) -> Any:
        """Return the costs in `values`, [..., key], as [..., cost]. An absent cost is 0."""
        xp, costs = values.__array_namespace__(), values[..., np.array(self.cost_columns, int)]
        return xp.where(xp.isnan(costs), 0, costs)

    def create_totals(self, episode_count: int) -> np.ndarray:
        """Return the totals of episodes that have no steps yet, as [episode, key, 4]."""
        return np.zeros((episode_count, len(self.keys), 4))

    def add_steps(self, totals: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return `totals`, [episode, key, 4], after the steps `values`, [time, episode, key]."""
        return self.split_episodes(totals, values, np.zeros(values.shape[:2], bool))[1]

    def split_episodes(
        self, totals: np.ndarray, values: np.ndarray, is_done: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Like `add_steps`, for instances that begin another episode after each `is_done`.

        Args:
            totals: Of the episodes in progress, as [env, key, 4].
            values: As [time, env, key].
            is_done: As [time, env].

        Returns:
            The totals of the finished episodes, ordered by time and then instance, and those of
            the episodes now in progress.
        """
        is_start = np.vstack([np.ones_like(is_done[:1]), is_done[:-1]]).T
        segments = _reduce_segments(
            values.swapaxes(0, 1).reshape(is_done.size, -1), np.flatnonzero(is_start)
        )
        indices = is_start.cumsum().reshape(is_start.shape).T - 1  # each step's segment
        segments[indices[0]] = _merge_totals(totals, segments[indices[0]])
        in_progress = np.where(is_done[-1, :, None, None], 0, segments[indices[-1]])
        return segments[indices[is_done]], in_progress

    def find_reported_keys(self, totals: np.ndarray) -> list[str]:
        """Return the keys that any episode of `totals` reported."""
        return [key for column, key in enumerate(self.keys) if totals[:, column, _COUNT].any()]

    def compute_metrics(
        self, totals: np.ndarray, known_keys: Collection[str] = ()
    ) -> dict[str, np.ndarray]:
        """Reduce each episode of `totals` to one number for each key.

        Args:
            totals: As [episode, key, 4].
            known_keys: Optional keys to include even if none of these episodes reported them.

        Returns:
            An array [episode] for each required or reported key. An episode that never reported
            the key has 0 for a sum and for `is_success`, and otherwise NaN.
        """
        metrics, keys = {}, {*self.required_keys, *self.find_reported_keys(totals), *known_keys}
        for column, (key, reduction) in enumerate(zip(self.keys, self.reductions, strict=True)):
            if key in keys:
                total, count, maximum, last = totals[:, column].T
                mean = total / np.maximum(count, 1)
                value = {"sum": total, "mean": mean, "max": maximum, "last": last}[reduction]
                default = 0 if reduction == "sum" or key == SUCCESS_KEY else np.nan
                metrics[key] = np.where(count, value, default)
        return metrics

    def compute_costs(self, totals: np.ndarray) -> np.ndarray:
        """Return each episode's sum of each cost, as [episode, cost]."""
        return totals[:, self.cost_columns, _SUM]


def create_missing_key_error(key: str, seen_keys: Iterable[Any]) -> Error:
    """Return the error for a requested `key` that no step has reported."""
    names = sorted(map(str, seen_keys))
    listing = ", ".join(f"{name!r:.100}" for name in names[:MAX_LISTED_KEYS]) or "none"
    hint = "".join(f" Did you mean {name!r}?" for name in difflib.get_close_matches(key, names, 1))
    return Error(
        f"The environment's info never contained {key!r:.100}. The keys seen are: {listing}.{hint} "
        "step() must report it at least once in an episode, even if it is 0."
    )


def create_invalid_info_error(key: str, description: str) -> Error:
    """Return the error for a value of a requested `key` that is not one finite number."""
    return Error(
        f"The environment's info[{key!r:.100}] must be one finite number within "
        f"±{MAX_INFO_VALUE:g}, but is {description}."
    )


def _to_float(value: Any) -> float:
    """Return NaN unless `value` is one number. Text is not parsed."""
    try:
        if isinstance(value, int | np.bool_ | np.integer | np.floating):
            return float(value)
        array = np.asarray(value)
        is_number = array.dtype.kind in "fiubO" and not isinstance(array.item(), str | bytes)
        return float(array.item()) if is_number else math.nan
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return math.nan


def _reduce_segments(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return the totals of the runs of `values`, [step, key], that begin at `starts`."""
    is_reported = ~np.isnan(values)
    filled = np.where(is_reported, values.astype(np.float64), 0)
    last_rows = np.maximum.reduceat(is_reported * np.arange(len(values))[:, None], starts)
    totals = np.empty((len(starts), values.shape[1], 4))
    totals[..., _SUM] = np.add.reduceat(filled, starts)
    totals[..., _COUNT] = np.add.reduceat(is_reported, starts, dtype=np.int64)
    totals[..., _MAX] = np.fmax.reduceat(values, starts)
    totals[..., _LAST] = np.take_along_axis(filled, last_rows, 0)
    return np.where(totals[..., _COUNT, None], totals, 0)


def _merge_totals(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    merged = earlier + later  # correct in all fields unless both have values
    has_both = (earlier[..., _COUNT] > 0) & (later[..., _COUNT] > 0)
    np.maximum(earlier[..., _MAX], later[..., _MAX], out=merged[..., _MAX], where=has_both)
    np.copyto(merged[..., _LAST], later[..., _LAST], where=has_both)
    return merged
