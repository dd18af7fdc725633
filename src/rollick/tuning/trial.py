"""Trains and scores one configuration, locally or on a worker."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from rollick.agents.base import Agent
from rollick.errors import Error
from rollick.evaluation.evaluator import evaluate
from rollick.training.api import train
from rollick.training.results import Progress

EVALUATION_EPISODES = 16
RUNG_FRACTIONS = 0.25, 0.5, 0.75  # of the steps, at which the training return is recorded
FIRST_PRUNING_RUNG = 1  # before it, a slow start says little


class TrialResult(NamedTuple):
    score: float  # on held-out episodes; NaN if the trial was pruned or failed
    rung_returns: list[float]
    step_count: int = 0
    has_reached_target: bool = False
    error: str | None = None


class _TrialPruned(Exception):
    pass


def run_trial(
    env: Any,
    agent: Agent,
    seed: int,
    limits: dict[str, Any],
    pruning_thresholds: Sequence[float] = (),
) -> TrialResult:
    """Train within `limits`, and stop at a rung whose return is below its threshold."""
    rung_returns: list[float] = []

    def check_rung(progress: Progress) -> None:
        rung = len(rung_returns)
        if rung == len(RUNG_FRACTIONS):
            return
        if progress.steps >= RUNG_FRACTIONS[rung] * limits.get("steps", math.inf):
            train_return = math.nan if progress.train_return is None else progress.train_return
            rung_returns.append(train_return)
            may_prune = FIRST_PRUNING_RUNG <= rung < len(pruning_thresholds)
            if may_prune and train_return < pruning_thresholds[rung]:
                raise _TrialPruned

    try:
        run = train(env, agent, seed=seed, on_progress=check_rung, **limits)
        score = evaluate(run.policy, env, EVALUATION_EPISODES, seed)
    except _TrialPruned:
        return TrialResult(math.nan, rung_returns)
    except Error as error:
        return TrialResult(math.nan, rung_returns, error=str(error))
    return TrialResult(score.mean, rung_returns, run.steps, run.reason == "target")
