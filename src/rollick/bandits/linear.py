"""Bayesian ridge regression of the reward, with rank-one and batch updates."""

import math
from typing import Any, ClassVar

import numpy as np

from rollick.bandits.feature_map import (
    ContextEncoder,
    FeatureMap,
    iterate_chunks,
    iterate_runs,
    pad_rows,
)
from rollick.bandits.posterior import Arrays, RewardStatistics

# Online updates recompute the inverses at FIRST_REFIT_COUNT rows, and after each such growth.
FIRST_REFIT_COUNT, REFIT_GROWTH_FACTOR = 16, 2
# For the intercepts, and for the other weights as a multiple of the mean squared input norm.
DEFAULT_PENALTIES = np.array([4.0, 0.3])
# The hyperprior counts the default penalties as this many weights. It decays after
# HYPERPRIOR_DECAY_ROWS rows, because rare clicks need larger penalties.
INITIAL_HYPERPRIOR_STRENGTH, FINAL_HYPERPRIOR_STRENGTH = 10, 0.1
HYPERPRIOR_DECAY_ROWS = 1000
MAX_EVIDENCE_ITERATIONS = 12


class RidgePosterior(RewardStatistics):
    """A Gaussian posterior whose prior mean predicts the mean reward for every input.

    Args:
        feature_map: Defines the items and the model inputs.
        penalty: The L2 penalty. With None, the marginal likelihood selects one penalty for the
            intercepts and one for the other weights.

    Raises:
        Error: If the model is too large.
    """

    stored_keys: ClassVar[dict[str, str]] = RewardStatistics.stored_keys | {
        "gram": "gram",
        "cross_moment": "moment",
        "penalties": "penalties",
    }

    def __init__(self, feature_map: FeatureMap, penalty: float | None):
        feature_map.validate_size()
        super().__init__(feature_map)
        block_count, block_size = feature_map.block_count, feature_map.block_size
        self.tunes_penalties = penalty is None
        self.gram = np.zeros((block_count, block_size, block_size))  # X^T X
        self.cross_moment = np.zeros((block_count, block_size))  # X^T y
        self.penalties = (
            self._compute_default_penalties() if penalty is None else np.full(2, penalty, float)
        )
        self._refit_weights()

    def get_diagnostics(self) -> dict[str, Any]:
        return {"regulariser": self.penalties.tolist()}

    def compute_weights(self) -> np.ndarray:
        """Return the posterior mean, shape [block, weight]."""
        prior_term = (self.penalties[0] * self.reward_mean) * self.covariance[:, 0]
        return self.zero_prior_weights + prior_term

    def predict_means(self, contexts: np.ndarray) -> np.ndarray:
        """Return the expected rewards for `contexts` [context, feature], shape [context, item]."""
        return contexts @ self.feature_map.compute_item_weights(self.compute_weights()).T

    def predict_stds(self, contexts: np.ndarray) -> np.ndarray:
        """Return the posterior standard deviations of `predict_means`, for unit noise."""
        if self.feature_map.is_shared:
            item_vectors = self.feature_map.item_vectors
            projected = item_vectors @ self._project_covariance(contexts)
            return np.sqrt(abs(np.vecdot(projected, item_vectors)))
        context_count, context_size = contexts.shape
        projected = contexts @ self.covariance.reshape(-1, context_size).T
        projected = projected.reshape(context_count, -1, context_size)
        return np.sqrt(abs(projected @ contexts[:, :, None]))[..., 0]

    def sample_deviations(
        self, contexts: np.ndarray, rng: np.random.Generator, sample_count: int
    ) -> np.ndarray:
        """Sample deviations from `predict_means` for unit noise, shape [context, sample, item]."""
        feature_map = self.feature_map
        if not feature_map.is_shared:
            shape = len(contexts), sample_count, feature_map.item_count
            return rng.standard_normal(shape, np.float32) * self.predict_stds(contexts)[:, None]
        eigenvalues, eigenvectors = np.linalg.eigh(self._project_covariance(contexts))
        noise = rng.standard_normal((len(contexts), sample_count, feature_map.item_size))
        scaled_noise = noise * np.sqrt(abs(eigenvalues))[:, None]
        return scaled_noise @ eigenvectors.mT @ feature_map.item_vectors.T

    def resize_catalog(self, feature_map: FeatureMap) -> None:
        feature_map.validate_size()
        super().resize_catalog(feature_map)
        if new_block_count := feature_map.block_count - len(self.gram):
            for name in (
                "gram",
                "cross_moment",
                "covariance",
                "zero_prior_weights",
                "log_det_ratios",
            ):
                setattr(self, name, pad_rows(getattr(self, name), feature_map.block_count))
            self.covariance[-new_block_count:] = np.diag(1 / self._get_prior_precisions())

    def add_observation(self, context: np.ndarray, item: int, reward: float) -> None:
        super().add_observation(context, item, reward)
        inputs = self.feature_map.compute_inputs(context, item)
        block = 0 if self.feature_map.is_shared else item
        covariance, cross_moment = self.covariance[block], self.cross_moment[block]
        self.gram[block] += inputs[:, None] * inputs
        cross_moment += reward * inputs
        # Sherman-Morrison update
        direction = covariance @ inputs
        det_ratio = 1 + abs(float(direction @ inputs))
        covariance -= direction[:, None] * (direction / det_ratio)
        self.zero_prior_weights[block] = covariance @ cross_moment
        self.log_det_ratios[block] += math.log(det_ratio)
        if self.reward_count >= self.next_refit_count:
            if self._can_tune_penalties():
                self._tune_penalties(1)  # the previous penalties are a close starting point
            else:
                self._refit_weights()

    def add_batch(
        self,
        encode_contexts: ContextEncoder,
        rows: np.ndarray,
        items: np.ndarray,
        rewards: np.ndarray,
    ) -> None:
        super().add_batch(encode_contexts, rows, items, rewards)
        feature_map = self.feature_map
        entries_per_row = max(128, feature_map.context_size**2, feature_map.item_size**2) // 8
        rows_by_item = rows[np.argsort(items[rows], kind="stable")]
        for chunk in iterate_chunks(rows_by_item, entries_per_row):
            contexts, targets = encode_contexts(chunk), rewards[chunk]
            runs = dict(iterate_runs(items[chunk]))
            grams = np.stack([contexts[run].T @ contexts[run] for run in runs.values()])
            cross_moments = np.stack([targets[run] @ contexts[run] for run in runs.values()])
            if feature_map.is_shared:
                vectors = feature_map.item_vectors[list(runs)]
                product = np.tensordot(grams, vectors[:, :, None] * vectors[:, None], (0, 0))
                self.gram += product.swapaxes(1, 2).reshape(self.gram.shape)
                self.cross_moment += (cross_moments.T @ vectors).ravel()
            else:
                self.gram[list(runs)] += grams
                self.cross_moment[list(runs)] += cross_moments
        self._refit_weights()
        if self._can_tune_penalties():
            self._tune_penalties(MAX_EVIDENCE_ITERATIONS)

    def load_state(self, arrays: Arrays) -> None:
        super().load_state(arrays)
        self._refit_weights()

    def _project_covariance(self, contexts: np.ndarray) -> np.ndarray:
        """Return the covariance of the item-feature weights, shape [context, feature, feature]."""
        (context_count, context_size), item_size = contexts.shape, self.feature_map.item_size
        projected = contexts @ self.covariance.reshape(context_size, -1)
        projected = projected.reshape(context_count, item_size, context_size, item_size)
        return (contexts[:, None, None] @ projected)[:, :, 0]

    def _compute_default_penalties(self) -> np.ndarray:
        mean_squared_norm = self.gram.diagonal(0, 1, 2)[:, 1:].sum() / max(self.reward_count, 1)
        return DEFAULT_PENALTIES * [1, mean_squared_norm or self.feature_map.block_size]

    def _get_prior_precisions(self) -> np.ndarray:
        return self.penalties[np.arange(self.feature_map.block_size).clip(max=1)]

    def _refit_weights(self) -> None:
        """Recompute every derived array from `gram`, `cross_moment` and `penalties`."""
        has_data, prior_precisions = self.gram[:, 0, 0] > 0, self._get_prior_precisions()
        precision = self.gram[has_data] + np.diag(prior_precisions)
        self.covariance = np.tile(np.diag(1 / prior_precisions), (len(has_data), 1, 1))
        self.covariance[has_data] = np.linalg.inv(precision)
        self.zero_prior_weights = (self.covariance @ self.cross_moment[..., None])[..., 0]
        prior_log_det = np.log(prior_precisions).sum()
        self.log_det_ratios = np.zeros(len(has_data))  # twice the information gain
        self.log_det_ratios[has_data] = np.linalg.slogdet(precision)[1] - prior_log_det
        self.next_refit_count = max(FIRST_REFIT_COUNT, REFIT_GROWTH_FACTOR * self.reward_count)

    def _can_tune_penalties(self) -> bool:
        return self.tunes_penalties and self.moments[2] > 0

    def _tune_penalties(self, max_iterations: int) -> None:
        """Maximize the evidence by MacKay's fixed point (Bayesian Interpolation, 1992)."""
        count, mean, sum_of_squares = self.moments
        decay = 1 + (count / HYPERPRIOR_DECAY_ROWS) ** 2
        strength = FINAL_HYPERPRIOR_STRENGTH + INITIAL_HYPERPRIOR_STRENGTH / decay
        for _ in range(max_iterations):
            centered_weights = self.compute_weights()
            centered_weights[:, 0] -= mean
            explained = np.vdot(centered_weights, self.cross_moment - mean * self.gram[:, 0])
            noise_variance = (max(sum_of_squares - explained, 0) + self.reward_std**2) / (count + 1)
            shrinkage = self._get_prior_precisions() * self.covariance.diagonal(0, 1, 2)
            degrees_of_freedom = _sum_by_penalty((1 - shrinkage).sum(0))
            squared_norms = _sum_by_penalty((centered_weights**2).sum(0) / noise_variance)
            previous_penalties = self.penalties
            self.penalties = (degrees_of_freedom + strength) / (
                squared_norms + strength / self._compute_default_penalties()
            )
            self._refit_weights()
            if np.allclose(self.penalties, previous_penalties, rtol=0.1):
                break


def _sum_by_penalty(values: np.ndarray) -> np.ndarray:
    """Reduce [weight] to the intercept's entry and the sum of the others."""
    return np.array([values[0], values[1:].sum()])
