"""Off-policy estimators (IPS, SNIPS and doubly robust) with 95% confidence intervals.

Rows of one visit can be correlated, so standard errors are clustered by visit.
"""

import math
from typing import Any, NamedTuple

import numpy as np

Z_95 = 1.959964
MAX_SKEWNESS = 0.25  # of the mean; beyond this, the skewness correction diverges
# Chosen by simulation: without pooling, heavy-tailed weights give 88% coverage.
POOLED_VARIANCE_WEIGHT = 0.2
MIN_EVENT_COUNT = 10  # with fewer events or visits, the sample variance is unreliable


class Estimate(NamedTuple):
    """A point estimate with its 95% confidence interval."""

    value: float
    low: float
    high: float
    effective_n: float  # the effective sample size

    def __str__(self) -> str:
        return f"{self.value:.4g} ({self.low:.3g} to {self.high:.3g})"


class LoggedSample:
    """The rewards of some rows of a log, from which the value of a target policy is estimated.

    In every method, `weights` are the importance weights, shape [row]: the target policy's
    probability of the logged item divided by the logged propensity.

    Args:
        rewards: Shape [row].
        visits: Visit index of each row, shape [row].
    """

    def __init__(self, rewards: np.ndarray, visits: np.ndarray):
        self.rewards, self.visits = rewards, visits
        self.visit_count = int(np.count_nonzero(np.bincount(visits)))
        low, high = float(rewards.min()), float(rewards.max())
        self.is_rate = low >= 0 and high <= 1
        self.reward_range = (0.0, 1.0) if self.is_rate else (min(low, 0), max(high, 0))

    def estimate_logged_value(self) -> Estimate:
        """Return the value of the logging policy: the mean reward."""
        return self.estimate_ips(np.ones(len(self.rewards), np.float32))

    def estimate_ips(self, weights: np.ndarray) -> Estimate:
        """Return the inverse propensity scoring estimate (Horvitz and Thompson, 1952)."""
        return self.estimate_doubly_robust(weights, np.float32(0), np.float32(0))

    def estimate_doubly_robust(
        self, weights: np.ndarray, target_predictions: Any, logged_predictions: Any
    ) -> Estimate:
        """Return the doubly robust estimate (Dudík, Langford and Li, 2011).

        Args:
            weights: Importance weights, shape [row].
            target_predictions: Predicted reward of the target policy, shape [row] or scalar.
            logged_predictions: Predicted reward of the logged item, shape [row] or scalar.
        """
        residuals = self.rewards - logged_predictions
        terms = target_predictions + weights * residuals
        return self._adjust_interval(self.estimate_mean(terms, weights, residuals))

    def estimate_snips(self, weights: np.ndarray) -> Estimate | None:
        """Return the self-normalized IPS estimate, or None if all `weights` are 0.

        See Swaminathan and Joachims (2015). On a uniform log it equals the replay estimate.
        """
        total = weights.sum(dtype=float)
        if not total:
            return None
        value = float((weights * self.rewards).sum(dtype=float) / total)
        # A row with a large weight shrinks its own residual, so correct for its leverage.
        leverage_correction = np.sqrt((1 - weights / np.float32(total)).clip(1e-6))
        influences = weights * np.float32(len(weights) / total) / leverage_correction
        residuals = self.rewards - np.float32(value)
        low, high = self._compute_margins(influences * residuals, influences, residuals)
        effective_size = compute_effective_sample_size(weights)
        return self._adjust_interval(Estimate(value, value + low, value + high, effective_size))

    def estimate_mean(self, terms: np.ndarray, weights: np.ndarray, residuals: Any) -> Estimate:
        """Return the mean of `terms` [row], whose noise comes from `weights * residuals`."""
        value = float(terms.mean(dtype=float))
        low, high = self._compute_margins(terms - np.float32(value), weights, residuals)
        return Estimate(value, value + low, value + high, compute_effective_sample_size(weights))

    def has_few_events(self, estimate: Estimate) -> bool:
        """Return whether `estimate` rests on fewer than MIN_EVENT_COUNT events or visits."""
        rate = self._normalize_value(estimate.value)
        event_count = min(rate, 1 - rate) * estimate.effective_n
        return event_count < MIN_EVENT_COUNT or self.visit_count < MIN_EVENT_COUNT

    def _compute_margins(
        self, errors: np.ndarray, weights: np.ndarray, residuals: Any
    ) -> tuple[float, float]:
        """Return signed offsets from the mean. Rare clicks need Hall's (1992) skew correction."""
        visit_errors = np.bincount(self.visits, errors)
        sum_of_squares = float(visit_errors @ visit_errors)
        if self.visit_count < 2 or not sum_of_squares:
            return 0.0, 0.0
        skewness = (visit_errors * visit_errors) @ visit_errors / sum_of_squares**1.5
        skewness = float(np.clip(skewness, -MAX_SKEWNESS, MAX_SKEWNESS))
        # The few rows with large weights may contain no click by chance, so move the variance
        # toward an estimate that pools the residuals of all rows.
        if total := weights.sum(dtype=float):
            noise = weights * residuals
            residual_variance = np.multiply(noise, residuals, dtype=float).sum() / total
            mean_correction = noise.sum(dtype=float) ** 2 / len(noise)
            pooled_sum = residual_variance * _sum_squares(weights) - mean_correction
            sum_of_squares += POOLED_VARIANCE_WEIGHT * max(pooled_sum - sum_of_squares, 0)
        sum_variance = sum_of_squares * self.visit_count / (self.visit_count - 1)
        standard_error = math.sqrt(sum_variance) / len(errors)

        def correct_quantile(z: float) -> float:
            if abs(skewness) < 1e-6:
                return z
            return 3 / skewness * (math.cbrt(1 + skewness * (z - skewness / 6)) - 1)

        return -standard_error * correct_quantile(Z_95), -standard_error * correct_quantile(-Z_95)

    def _normalize_value(self, value: float) -> float:
        low, high = self.reward_range
        return min(max((value - low) / (high - low), 0), 1)

    def _adjust_interval(self, estimate: Estimate) -> Estimate:
        """With few events, widen to the Wilson score interval. Clip a rate to [0, 1]."""
        value, low, high, effective_size = estimate
        if self.has_few_events(estimate):
            min_reward, max_reward = self.reward_range
            width = max_reward - min_reward
            count, rate = min(effective_size, self.visit_count), self._normalize_value(value)
            center = count * rate + Z_95**2 / 2
            half_width = Z_95 * math.sqrt(count * rate * (1 - rate) + Z_95**2 / 4)
            low = min(low, min_reward + width * (center - half_width) / (count + Z_95**2))
            high = max(high, min_reward + width * (center + half_width) / (count + Z_95**2))
        if self.is_rate:
            low, high = min(max(low, 0), value), max(min(high, 1), value)
        return Estimate(value, low, high, effective_size)


def compute_effective_sample_size(weights: np.ndarray) -> float:
    """Return Kish's effective sample size, `sum(weights)^2 / sum(weights^2)`."""
    sum_of_squares = _sum_squares(weights)
    return float(weights.sum(dtype=float) ** 2 / sum_of_squares) if sum_of_squares else 0.0


def _sum_squares(values: np.ndarray) -> float:
    return float(np.einsum("i,i->", values, values, dtype=float))
