"""Compares policies and controllers on the same episodes."""

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rollick.envs.source import EnvSource, bind_env_kwargs
from rollick.errors import Error, validate_number
from rollick.evaluation.controller import Controller
from rollick.evaluation.evaluator import (
    MAX_EPISODES,
    EvaluationConfig,
    run_evaluation,
    validate_evaluable,
)
from rollick.evaluation.objective import RETURN_KEY, Objective
from rollick.evaluation.score import Score
from rollick.policy import Policy, load

CONFIDENCE_LEVEL = 0.95

PolicyLike = Policy | Controller | str | os.PathLike[str]


class PairedDifference(NamedTuple):
    """A mean difference over the same episodes, and its 95% Student's t interval."""

    mean: float
    interval: tuple[float, float]


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The result of `compare`.

    Attributes:
        scores: The score of each policy, by name. The first is the baseline.
    """

    scores: dict[str, Score]

    @property
    def differences(self) -> dict[str, dict[str, PairedDifference]]:
        """For each policy after the first, and for "return" and each metric: it minus the first."""
        (_, baseline), *others = self.scores.items()
        return {name: _subtract_scores(score, baseline) for name, score in others}

    def as_dict(self) -> dict[str, Any]:
        """Return `baseline`, `scores` and `differences`, in types that JSON can store."""
        return {
            "baseline": next(iter(self.scores)),
            "scores": {name: score.as_dict() for name, score in self.scores.items()},
            "differences": {
                name: {key: difference._asdict() for key, difference in by_key.items()}
                for name, by_key in self.differences.items()
            },
        }

    def __str__(self) -> str:
        lines = [f"{name}: {score}." for name, score in self.scores.items()]
        for name, by_key in self.differences.items():
            lines.append(f"{name} minus {next(iter(self.scores))}, with paired 95% intervals:")
            for key, (mean, (low, high)) in by_key.items():
                verdict = "higher" if low > 0 else "lower" if high < 0 else "no clear difference"
                lines.append(f"  {key} {mean:+.4g} ({low:+.4g} to {high:+.4g}): {verdict}")
        return "\n".join(lines)


def compare(
    policies: Mapping[str, PolicyLike] | Sequence[PolicyLike],
    env: EnvSource,
    episodes: int = 20,
    seed: int = 0,
    *,
    max_steps: int | None = None,
    envs: int | None = None,
    gamma: float = 1,
    metrics: Mapping[str, str] | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
) -> Comparison:
    """Evaluate several policies on the same episodes, and compare each with the first.

    Args:
        policies: Two or more policies, paths of policies, or functions from an observation to an
            action. A dict gives them names.
        env: As in `evaluate`.
        episodes: The number of episodes for each policy, at least 2.
        seed: As in `evaluate`.
        max_steps: As in `evaluate`.
        envs: As in `evaluate`.
        gamma: As in `evaluate`.
        metrics: As in `evaluate`.
        env_kwargs: As in `evaluate`.

    Returns:
        The scores, and the paired differences in the return and in each metric.

    Raises:
        Error: As in `evaluate`, or if there are fewer than two policies or episodes.
    """
    if isinstance(policies, list | tuple):
        policies = dict(zip(create_unique_names(policies), policies, strict=True))
    if not isinstance(policies, Mapping) or len(policies) < 2:
        raise Error(
            f"compare takes a list or a dict of two or more policies, not {policies!r:.100}."
        )
    validate_number("episodes", episodes, 2, MAX_EPISODES, integer=True)
    loaded = {
        name: load(policy) if isinstance(policy, str | os.PathLike) else policy
        for name, policy in policies.items()
    }
    for policy in loaded.values():
        validate_evaluable(policy)
    info_spec = Objective.from_arguments(metrics).info_spec
    has_function = not all(isinstance(policy, Policy) for policy in loaded.values())
    config = EvaluationConfig(episodes, seed, max_steps, envs, gamma, info_spec, has_function)
    config.validate_arguments()
    env, scores = bind_env_kwargs(env, env_kwargs), {}
    for name, policy in loaded.items():
        try:
            scores[name] = run_evaluation(policy, env, config)
        except Error as error:
            error.args = (f"Evaluating {name}: {error}",)
            raise
    return Comparison(scores)


def create_unique_names(policies: Sequence[Any]) -> list[str]:
    """Name each by its path, function or class. Duplicates are suffixed with their index."""
    names = [
        os.fspath(policy)
        if isinstance(policy, str | os.PathLike)
        else getattr(policy, "__name__", type(policy).__name__)
        for policy in policies
    ]
    return [name if names.count(name) == 1 else f"{name} #{i}" for i, name in enumerate(names)]


def _subtract_scores(score: Score, baseline: Score) -> dict[str, PairedDifference]:
    from scipy.special import stdtrit

    def get_column(source: Score, key: str) -> np.ndarray:
        columns = {RETURN_KEY: source.returns, **source.episode_metrics}
        return np.array(columns.get(key, source.get_absent_values(key)), float)

    results = {}
    for key in RETURN_KEY, *(baseline.episode_metrics | score.episode_metrics):
        differences = get_column(score, key) - get_column(baseline, key)
        differences = differences[~np.isnan(differences)]
        if (count := len(differences)) > 1:
            mean, t_score = differences.mean(), stdtrit(count - 1, (1 + CONFIDENCE_LEVEL) / 2)
            half_width = t_score * differences.std(ddof=1) / math.sqrt(count)
            interval = float(mean - half_width), float(mean + half_width)
            results[key] = PairedDifference(float(mean), interval)
    return results
