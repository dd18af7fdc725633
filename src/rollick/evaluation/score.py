"""The result of an evaluation."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from rollick.envs.info import OPTIONAL_METRICS

EpisodeValues = tuple[float | None, ...]  # None where an episode did not report a value


@dataclasses.dataclass(frozen=True)
class Score:
    """The returns, lengths and metrics of a policy's evaluation episodes.

    Attributes:
        returns: The return of each episode.
        lengths: The number of steps in each episode.
        stochastic: Whether the policy sampled its actions.
        capped: The number of episodes that the evaluator truncated at `cap` steps.
        cap: The evaluator's limit on the steps of an episode.
        episode_metrics: For each metric, its value in each episode, or None if it has none.
        episode_costs: For each constrained key of `info`, its sum in each episode.
    """

    returns: tuple[float, ...]
    lengths: tuple[int, ...]
    stochastic: bool
    capped: int = 0
    cap: int | None = None
    episode_metrics: dict[str, EpisodeValues] = dataclasses.field(default_factory=dict, hash=False)
    episode_costs: dict[str, EpisodeValues] = dataclasses.field(default_factory=dict, hash=False)

    @property
    def mean(self) -> float:
        """The mean return."""
        return float(np.mean(self.returns))

    @property
    def std(self) -> float:
        """The standard deviation of the returns."""
        return float(np.std(self.returns))

    @property
    def standard_error(self) -> float:
        """The standard error of the mean return."""
        return self.std / math.sqrt(max(1, len(self.returns) - 1))

    @property
    def metrics(self) -> dict[str, float]:
        """The mean of each metric, over the episodes that have a value for it."""
        return {
            key: float(np.mean(reported))
            for key, values in self.episode_metrics.items()
            if (reported := [value for value in values if value is not None])
        }

    def select_first_episodes(self, count: int) -> "Score":
        """Return the score of the first `count` episodes."""
        lengths = self.lengths[:count]
        return Score(
            self.returns[:count],
            lengths,
            self.stochastic,
            min(self.capped, lengths.count(self.cap)),
            self.cap,
            {key: values[:count] for key, values in self.episode_metrics.items()},
            {key: values[:count] for key, values in self.episode_costs.items()},
        )

    def __add__(self, other: "Score") -> "Score":
        def concatenate_columns(field: str) -> dict[str, EpisodeValues]:
            first, second = getattr(self, field), getattr(other, field)
            return {
                key: first.get(key, self.get_absent_values(key))
                + second.get(key, other.get_absent_values(key))
                for key in first | second
            }

        return Score(
            self.returns + other.returns,
            self.lengths + other.lengths,
            self.stochastic,
            self.capped + other.capped,
            self.cap,
            concatenate_columns("episode_metrics"),
            concatenate_columns("episode_costs"),
        )

    def get_absent_values(self, key: str) -> EpisodeValues:
        """Return the values of a metric that none of the episodes reported."""
        return (0.0 if key in OPTIONAL_METRICS else None,) * len(self.returns)

    def __str__(self) -> str:
        mode = "stochastic" if self.stochastic else "deterministic"
        text = f"{self.mean:.5g} ± {self.std:.3g} over {len(self.returns)} episodes, {mode}"
        if metrics := self.metrics:
            text += "; " + ", ".join(f"{key} {mean:.4g}" for key, mean in metrics.items())
        if self.capped:
            text += f"; {self.capped} did not end and were cut at the cap of {self.cap:,} steps"
        return text

    def as_dict(self) -> dict[str, Any]:
        """Return `mean`, `std`, `metrics` and the fields, in types that JSON can store."""
        summary = {"mean": self.mean, "std": self.std, "metrics": self.metrics}
        return summary | dataclasses.asdict(self)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Score":
        """Invert `as_dict`."""
        returns, lengths = tuple(map(float, fields["returns"])), tuple(map(int, fields["lengths"]))

        def parse_columns(field: str) -> dict[str, EpisodeValues]:
            columns = {
                key: to_episode_values(values)
                for key, values in dict(fields.get(field, {})).items()
            }
            if any(len(values) != len(returns) for values in columns.values()):
                raise ValueError(f"{field} must have {len(returns)} values for each key")
            return columns

        return cls(
            returns,
            lengths,
            bool(fields["stochastic"]),
            int(fields["capped"]),
            fields["cap"] and int(fields["cap"]),
            parse_columns("episode_metrics"),
            parse_columns("episode_costs"),
        )


def to_episode_values(values: Iterable[Any]) -> EpisodeValues:
    """Replace NaN with None, which JSON can store and which equals itself."""
    return tuple(None if value is None or math.isnan(value) else float(value) for value in values)
