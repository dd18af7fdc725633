"""Confidence bounds on the mean of a few episodes."""

import math
from collections.abc import Sequence

import numpy as np

Values = Sequence[float] | np.ndarray


def compute_bound(values: Values, z_score: float) -> float:
    """Return an upper confidence bound on the mean, or a lower one if `z_score` is negative.

    The first term of the Cornish-Fisher expansion of Student's t widens it for few values, which
    saves a run the import of SciPy. The bound of a single value is that value.
    """
    count, mean = len(values), float(np.mean(values))
    if count < 2:
        return mean
    t_score = z_score * (1 + (z_score**2 + 1) / (4 * (count - 1)))
    return mean + t_score * float(np.std(values, ddof=1)) / math.sqrt(count)


def subtract_pairs(first: Values, second: Values) -> np.ndarray:
    """Return `first - second` over the episodes that both contain, which have the same seeds."""
    count = min(len(first), len(second))
    return np.subtract(first[:count], second[:count])


def is_clearly_above(first: Values, second: Values, z_score: float = 1, margin: float = 0) -> bool:
    """Return whether the mean difference exceeds `margin`, and its lower bound exceeds 0."""
    differences = subtract_pairs(first, second)
    return float(differences.mean()) > margin and compute_bound(differences, -z_score) > 0
