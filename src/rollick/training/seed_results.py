"""The result of several seeds: an aggregate score with a confidence interval."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np

from rollick.errors import Error
from rollick.policy import MultiTaskPolicy, Policy
from rollick.training.results import Run

CONFIDENCE_LEVEL = 0.95


@dataclasses.dataclass(frozen=True)
class Seeds:
    """The result of `train_seeds`. Every run's `score` is on the same held-out episodes.

    Attributes:
        runs: One run for each requested seed.
        discarded: The runs that scored below `floor`, and that a retry replaced.
        floor: The minimum acceptable score.
        out: The directory that contains the runs, if they were saved.
    """

    runs: tuple[Run, ...]
    discarded: tuple[Run, ...]
    floor: float | None
    out: Path | None

    @functools.cached_property
    def tasks(self) -> dict[str, "Seeds"]:
        """With several tasks, the result of each by its name."""
        return {
            name: Seeds(tuple(run.tasks[name] for run in self.runs), (), None, None)
            for name in self.runs[0].tasks
        }

    @property
    def policy(self) -> Policy:
        """The policy of the best run; with several tasks, of the best run for each."""
        if self.tasks:
            return MultiTaskPolicy({name: task.policy for name, task in self.tasks.items()}, 0)
        return max(self.runs, key=get_rank_key).policy

    @property
    def is_feasible(self) -> bool | None:
        """Whether `policy` met every constraint on the held-out episodes. None without any."""
        if self.runs[0].is_feasible is None:
            return None
        if self.tasks:
            return all(task.is_feasible for task in self.tasks.values())
        return any(run.is_feasible for run in self.runs)

    @property
    def iqm(self) -> float:
        """The interquartile mean of `select_by` (Agarwal et al., arXiv 2108.13264)."""
        scores = np.array([get_mean_score(run) for run in self.runs])
        return float(compute_interquartile_mean(scores))

    @functools.cached_property
    def interval(self) -> tuple[float, float] | None:
        """A 95% confidence interval for `iqm`, over seeds. None for a single run."""
        scores = [get_mean_score(run) for run in self.runs]
        return compute_confidence_interval(scores) if len(scores) > 1 else None

    @property
    def statistics(self) -> dict[str, Any]:
        """`iqm` and `interval`; with several tasks, those of each under "tasks"."""
        if self.tasks:
            return {"tasks": {name: task.statistics for name, task in self.tasks.items()}}
        return {"iqm": self.iqm, "interval": self.interval}

    def as_dict(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        return self.statistics | {
            "floor": self.floor,
            "is_feasible": self.is_feasible,
            "runs": [run.as_dict() for run in self.runs],
            "discarded": [run.as_dict() for run in self.discarded],
            "out": self.out and str(self.out),
        }

    def __str__(self) -> str:
        lines = []
        for run in sorted(self.runs + self.discarded, key=lambda run: run.seed):
            lines.append(f"Seed {run.seed}. {run}")
            if not meets_floor(run, self.floor):
                outcome = "Kept, as the best attempt" if run in self.runs else "Discarded"
                relation = "below" if run.objective.sign > 0 else "above"
                cause = f"{relation} the floor of {self.floor:g}"
                lines[-1] += f" {outcome}: {'infeasible' if run.is_feasible is False else cause}."
        if len(self.runs) > 1:
            lines += format_summary_lines(len(self.runs), len(self.discarded), self.statistics)
        return "\n".join(lines)


def format_summary_lines(
    run_count: int, discarded_count: int, statistics: dict[str, Any]
) -> list[str]:
    """Describe `Seeds.statistics`, in one line for each task."""
    if "tasks" in statistics:
        return [
            f"{name}. {format_summary_lines(run_count, discarded_count, task_statistics)[0]}"
            for name, task_statistics in statistics["tasks"].items()
        ]
    low, high = statistics["interval"]
    text = (
        f"Interquartile mean of {run_count} seeds: {statistics['iqm']:.5g}, with a "
        f"{CONFIDENCE_LEVEL:.0%} interval of {low:.5g} to {high:.5g}."
    )
    return [text + (f" It leaves out the {discarded_count} discarded." if discarded_count else "")]


# scipy.stats has this function, but importing it takes as long as a short run.
def compute_interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Return the mean of the middle half along the last axis."""
    count = scores.shape[-1]
    return np.sort(scores)[..., count // 4 : count - count // 4].mean(-1)


def compute_confidence_interval(scores: list[float]) -> tuple[float, float]:
    """Return the t-interval for the interquartile mean (Tukey and McLaughlin, 1963).

    Unlike a percentile bootstrap, it keeps its coverage with as few as two seeds.
    """
    from scipy.special import stdtrit

    ordered, count = np.sort(scores), len(scores)
    trimmed_count = count // 4  # at each end
    kept_count = count - 2 * trimmed_count
    winsorized = ordered.clip(ordered[trimmed_count], ordered[-1 - trimmed_count])
    standard_error = np.sqrt(count * winsorized.var() / (kept_count * (kept_count - 1)))
    margin = stdtrit(kept_count - 1, (1 + CONFIDENCE_LEVEL) / 2) * standard_error
    mean = compute_interquartile_mean(ordered)
    return float(mean - margin), float(mean + margin)


def get_mean_score(run: Run) -> float:
    if not run.score:
        raise Error("Several tasks have no one score. Look at each, in `tasks`.")
    return run.objective.get_value(run.score)


def get_rank_key(run: Run) -> tuple[float, ...]:
    """Return a key that is higher for a better run. A run of several tasks has an empty one."""
    return run.objective.get_rank_key(run.score) if run.score else ()


def meets_floor(run: Run, floor: float | None) -> bool:
    return floor is None or bool(run.score and run.objective.meets_value(run.score, floor))
