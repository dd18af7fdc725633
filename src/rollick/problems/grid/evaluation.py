"""Evaluates a dispatcher on held-out load patterns."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rollick.errors import validate_number
from rollick.problems.grid.dispatcher import Dispatcher
from rollick.problems.grid.problem import Loads


class SurveyResult(NamedTuple):
    """Statistics by method: "agent" (the policy alone), "dispatch" and "search" (no policy)."""

    patterns: int
    secure: dict[str, int]  # the number of patterns
    cost: dict[str, float | None]  # the mean over the patterns that all methods make secure
    milliseconds: dict[str, float]  # the median per pattern


def survey(
    dispatcher: Dispatcher, patterns: int = 100, *, seconds: float = math.inf, seed: int = 0
) -> SurveyResult:
    """Compare the policy alone, the full dispatch, and local search alone on held-out loads.

    Args:
        dispatcher: The dispatcher to evaluate.
        patterns: The number of load patterns.
        seconds: A time limit, checked after each pattern.
        seed: The seed of the load patterns.

    Returns:
        A named tuple of the number of `patterns` evaluated, and by method the `secure` count, the
        mean `cost` and the median `milliseconds`.
    """
    validate_number("patterns", patterns, 1, 10**6, integer=True)
    methods: dict[str, Callable[[Loads], Any]] = {
        "agent": dispatcher.propose_controls,
        "dispatch": dispatcher.dispatch,
        "search": dispatcher.search,
    }
    rng = np.random.default_rng([seed, 1])  # independent of the training streams
    measurements, start_time = [], time.monotonic()
    for loads in map(Loads, *dispatcher.problem.sample_loads(rng, patterns)):
        measurements.append([_measure_method(method, loads) for method in methods.values()])
        if time.monotonic() - start_time > seconds:
            break
    is_secure, costs, durations = np.array(measurements, float).T  # each is [method, pattern]
    common_costs = costs[:, is_secure.all(0)]
    mean_costs = common_costs.mean(1).tolist() if common_costs.size else [None] * len(methods)
    return SurveyResult(
        patterns=len(measurements),
        secure=dict(zip(methods, is_secure.sum(1).astype(int).tolist(), strict=True)),
        cost=dict(zip(methods, mean_costs, strict=True)),
        milliseconds=dict(zip(methods, (1000 * np.median(durations, 1)).tolist(), strict=True)),
    )


def _measure_method(
    method: Callable[[Loads], Any], loads: Loads
) -> tuple[bool, float | None, float]:
    start_time = time.monotonic()
    result = method(loads)
    return result.secure, result.cost, time.monotonic() - start_time
