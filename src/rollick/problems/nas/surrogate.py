"""A Gaussian process that predicts the rank of candidates from the trials so far."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy import linalg, special
from scipy.spatial.distance import cdist

MAX_TRAINING_POINTS = 250  # half are the best trials, and half are evenly spaced among the others
BANDWIDTHS_PER_CHOICE = 2, 1, 0.5
NOISE_STDS = 0.01, 0.1, 0.4


def compute_normal_scores(scores: np.ndarray) -> np.ndarray:
    """Map ranks to standard normal quantiles, which removes units and outliers. NaN ranks last."""
    _, inverse, counts = np.unique(
        np.nan_to_num(scores, nan=-np.inf), return_inverse=True, return_counts=True
    )
    mid_ranks = counts.cumsum() - counts / 2
    return special.ndtri(mid_ranks[inverse] / len(scores))


class _KernelFit(NamedTuple):
    negative_log_likelihood: float
    bandwidth: float  # divides the squared distance
    signal_variance: float
    cholesky_factor: np.ndarray  # of the kernel matrix; lower triangular
    whitened_targets: np.ndarray


class GaussianProcessSurrogate:
    """Gaussian process regression with an RBF kernel (Rasmussen and Williams, algorithm 2.1).

    The bandwidth and the noise are selected from a grid, by marginal likelihood.

    Args:
        points: The embedded candidates, [trial, feature].
        scores: Their scores, [trial]; NaN for a failed trial.
        choice_count: Scales the bandwidths.
    """

    def __init__(self, points: np.ndarray, scores: np.ndarray, choice_count: int):
        targets = compute_normal_scores(scores)
        order = np.argsort(-targets, kind="stable")
        best_count = MAX_TRAINING_POINTS // 2
        stride = math.ceil(len(order) / best_count)
        selected = np.r_[order[:best_count], order[best_count::stride]]
        self._points, targets = points[selected], targets[selected]
        self._prior_mean = targets.mean()
        distances = cdist(self._points, self._points, "sqeuclidean")
        fits = (
            _fit_kernel(distances, targets - self._prior_mean, bandwidth * choice_count, noise_std)
            for bandwidth, noise_std in itertools.product(BANDWIDTHS_PER_CHOICE, NOISE_STDS)
        )
        self._fit = min(fits, key=lambda fit: fit.negative_log_likelihood)

    def predict_scores(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the posterior mean and standard deviation of the normal score of each point."""
        fit = self._fit
        kernel = np.exp(-cdist(self._points, points, "sqeuclidean") / fit.bandwidth)
        whitened = linalg.solve_triangular(fit.cholesky_factor, kernel, lower=True)
        variance = fit.signal_variance * (1 - (whitened**2).sum(0)).clip(1e-9)
        return self._prior_mean + fit.whitened_targets @ whitened, np.sqrt(variance)


def _fit_kernel(
    squared_distances: np.ndarray, targets: np.ndarray, bandwidth: float, noise_std: float
) -> _KernelFit:
    kernel = np.exp(-squared_distances / bandwidth) + noise_std**2 * np.eye(len(targets))
    factor = linalg.cholesky(kernel, lower=True)
    whitened = linalg.solve_triangular(factor, targets, lower=True)
    variance = np.mean(whitened**2) + 1e-6
    negative_log_likelihood = len(targets) * np.log(variance) / 2 + np.log(factor.diagonal()).sum()
    return _KernelFit(negative_log_likelihood, bandwidth, variance, factor, whitened)
