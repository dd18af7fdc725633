"""What a run is to achieve: the metrics to measure, the one that ranks policies, and the limits."""

import enum
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rollick.envs.info import OPTIONAL_METRICS, InfoSpec
from rollick.errors import Error, validate_number
from rollick.evaluation.score import Score
from rollick.evaluation.statistics import compute_bound

RETURN_KEY = "return"
FEASIBILITY_Z_SCORE = 2.0  # so that a feasible policy is feasible on other episodes too
MISSING_VALUE = -1e30  # ranks a score in which no episode reported the `select_by` metric


class Feasibility(enum.IntEnum):
    VIOLATED = 0  # a mean cost is above its limit
    UNCERTAIN = 1  # no mean is, but an upper confidence bound is
    CONFIRMED = 2


class Objective(NamedTuple):
    """The validated `metrics`, `select_by` and `constraints` of a run.

    A *value* is the `select_by` quantity with its sign applied, so that higher is always better.
    """

    metrics: Mapping[str, str] = {}
    select_by: str = RETURN_KEY
    constraints: Mapping[str, float] = {}

    @classmethod
    def from_arguments(
        cls, metrics: Any = None, select_by: Any = None, constraints: Any = None
    ) -> "Objective":
        """Validate the user's arguments, of which None selects the default.

        Raises:
            Error: If one has the wrong type, or an unknown reduction or an invalid limit.
        """
        select_by = RETURN_KEY if select_by is None else select_by
        if not (isinstance(select_by, str) and select_by.removeprefix("-")):
            raise Error(
                "select_by must be 'return' or an info key, after a minus sign to minimize it, "
                f"not {select_by!r:.100}."
            )
        if not isinstance(constraints, Mapping | None):
            raise Error(
                "constraints must map info keys to upper limits, as in {'cost': 25}, not "
                f"{constraints!r:.100}."
            )
        limits = dict(constraints or {})
        for key, limit in limits.items():
            validate_number(f"constraints[{key!r:.100}]", limit)
        if RETURN_KEY in InfoSpec.from_arguments(metrics, limits).keys:
            raise Error(
                "metrics and constraints cannot use the key 'return', which names the sum of the "
                "rewards. Rename it in the environment's info."
            )
        return cls(dict(metrics or {}), select_by, {key: float(limits[key]) for key in limits})

    @property
    def key(self) -> str:
        """`select_by` without its sign."""
        return self.select_by.removeprefix("-")

    @property
    def sign(self) -> int:
        return -1 if self.select_by.startswith("-") else 1

    @property
    def info_spec(self) -> InfoSpec:
        metrics = dict(self.metrics)
        if self.key != RETURN_KEY:
            metrics.setdefault(self.key, OPTIONAL_METRICS.get(self.key, "sum"))
        return InfoSpec.from_arguments(metrics, self.constraints)

    def get_values(self, score: Score) -> np.ndarray:
        """Return the value of each episode. One without the metric takes the mean of the others."""
        if self.key == RETURN_KEY:
            return self.sign * np.array(score.returns)
        if (mean := score.metrics.get(self.key)) is None:
            return np.full(len(score.returns), MISSING_VALUE)
        column = score.episode_metrics[self.key]
        return self.sign * np.array([mean if value is None else value for value in column])

    def get_value(self, score: Score) -> float:
        """Return the mean of the `select_by` quantity, in the units and the sign of `target`."""
        return self.sign * float(self.get_values(score).mean())

    def meets_value(self, score: Score, target: float) -> bool:
        """Return whether `score` is feasible, and at least as good as `target`."""
        return self.is_feasible(score) and self.sign * (self.get_value(score) - target) >= 0

    def get_costs(self, score: Score) -> dict[str, np.ndarray]:
        """Return each episode's sum of each constrained key."""
        columns, absent = score.episode_metrics | score.episode_costs, (0,) * len(score.returns)
        return {key: np.array(columns.get(key, absent), float) for key in self.constraints}

    def compute_violation(self, score: Score, z_score: float = 0) -> float:
        """Return the summed excess of the costs' confidence bounds, each relative to its limit."""
        return sum(
            max(0.0, compute_bound(costs, z_score) - limit) / (abs(limit) or 1)
            for costs, limit in zip(
                self.get_costs(score).values(), self.constraints.values(), strict=True
            )
        )

    def is_feasible(self, score: Score) -> bool:
        """Return whether no mean cost is above its limit."""
        return not self.compute_violation(score)

    def get_feasibility(self, score: Score) -> Feasibility:
        if not self.is_feasible(score):
            return Feasibility.VIOLATED
        is_uncertain = self.compute_violation(score, FEASIBILITY_Z_SCORE)
        return Feasibility.UNCERTAIN if is_uncertain else Feasibility.CONFIRMED

    def get_rank_key(self, score: Score) -> tuple[float, ...]:
        """Return a key that is higher for a better score: by feasibility, and then by value."""
        feasibility = self.get_feasibility(score)
        z_score = FEASIBILITY_Z_SCORE * (feasibility is Feasibility.UNCERTAIN)
        violation = self.compute_violation(score, z_score)
        return feasibility, -violation, float(self.get_values(score).mean())

    def describe_violations(self, score: Score) -> str:
        """Return the mean costs that are above their limits, as text."""
        return ", and ".join(
            f"a mean {key} of {costs.mean():.4g}, above the limit of {self.constraints[key]:g}"
            for key, costs in self.get_costs(score).items()
            if costs.mean() > self.constraints[key]
        )


DEFAULT_OBJECTIVE = Objective()
