"""Bayesian logistic regression of the reward, represented by posterior samples.

Each block buffers its latest rows for the exact likelihood. Older rows are replaced by a Laplace
approximation at the mode, which is most accurate when they are many. HMC runs in the coordinates
that whiten the Laplace approximation of the whole posterior.
"""

import functools
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, log_expit, logit

from rollick.bandits.feature_map import (
    MAX_COVARIANCE_ENTRIES,
    ContextEncoder,
    FeatureMap,
    iterate_chunks,
    iterate_runs,
    pad_rows,
)
from rollick.bandits.posterior import Arrays, RewardStatistics
from rollick.errors import Error

BUFFER_CAPACITY = 1024  # rows per block
PADDED_ROW_COUNTS = 64, BUFFER_CAPACITY  # the sampler is compiled once for each
MAX_BUFFER_ENTRIES = 2 * MAX_COVARIANCE_ENTRIES
STORED_SAMPLE_COUNT = 256
WARMUP_STEPS, SAMPLES_PER_CHAIN, LEAPFROG_STEPS = 40, 48, 4
RESAMPLE_GROWTH_FACTOR = 1.1  # a block is resampled when its row count has grown by this factor
MAX_NEWTON_STEPS = 50

# Attribute name -> array key in model files, for the arrays whose first axis is the block.
_BLOCK_ARRAY_KEYS = {
    "laplace_precision": "gram",
    "laplace_shift": "moment",
    "buffered_inputs": "inputs",
    "buffered_rewards": "outcomes",
    "buffer_sizes": "held",
    "row_counts": "seen",
    "sample_versions": "sampled",
    "samples": "draws",
    "sampler_diagnostics": "checks",
}


class LogisticPosterior(RewardStatistics):
    """Samples from the posterior of a logistic model, refreshed lazily.

    Args:
        feature_map: Defines the items and the model inputs.
        prior_precision: Precision of the isotropic Gaussian prior.
        chain_count: Number of HMC chains.

    Raises:
        Error: If the model is too large.
    """

    stored_keys: ClassVar[dict[str, str]] = RewardStatistics.stored_keys | _BLOCK_ARRAY_KEYS

    def __init__(self, feature_map: FeatureMap, prior_precision: float, chain_count: int):
        _validate_size(feature_map)
        super().__init__(feature_map)
        self.prior_precision, self.chain_count = prior_precision, chain_count
        block_count, block_size = feature_map.block_count, feature_map.block_size
        # The log likelihood of the evicted rows is approximately w @ shift - w @ precision @ w / 2.
        self.laplace_precision = np.zeros((block_count, block_size, block_size))
        self.laplace_shift = np.zeros((block_count, block_size))
        self.buffered_inputs = np.zeros((block_count, BUFFER_CAPACITY, block_size), np.float32)
        self.buffered_rewards = np.zeros((block_count, BUFFER_CAPACITY), np.float32)
        self.buffer_sizes = np.zeros(block_count, np.int64)
        self.row_counts = np.zeros(block_count, np.int64)
        # 1 + the row count when `samples` was drawn, or 0 if it is invalid.
        self.sample_versions = np.zeros(block_count, np.int64)
        self.samples = np.zeros((block_count, STORED_SAMPLE_COUNT, block_size), np.float32)
        self.sampler_diagnostics = np.zeros((block_count, 2))  # acceptance rate and R-hat

    def get_diagnostics(self) -> dict[str, Any]:
        self._refresh_samples()
        acceptance_rates, r_hats = self.sampler_diagnostics[self.sample_versions > 1].T
        if not len(r_hats):
            return {}
        return {"acceptance_rate": float(acceptance_rates.mean()), "r_hat": float(r_hats.max())}

    def sample_logits(
        self, contexts: np.ndarray, rng: np.random.Generator, sample_count: int
    ) -> np.ndarray:
        """Sample logits for `contexts` [context, feature], shape [context, sample, item]."""
        self._refresh_samples()
        indices = rng.permutation(STORED_SAMPLE_COUNT)[:sample_count]
        samples = self.samples[:, indices].swapaxes(0, 1)
        weights = np.stack([self.feature_map.compute_item_weights(sample) for sample in samples])
        logits = contexts @ weights.reshape(-1, contexts.shape[1]).T
        return logits.reshape(len(contexts), len(samples), -1)

    def resize_catalog(self, feature_map: FeatureMap) -> None:
        _validate_size(feature_map)
        super().resize_catalog(feature_map)
        for name in _BLOCK_ARRAY_KEYS:
            setattr(self, name, pad_rows(getattr(self, name), feature_map.block_count))

    def add_observation(self, context: np.ndarray, item: int, reward: float) -> None:
        super().add_observation(context, item, reward)
        block = 0 if self.feature_map.is_shared else item
        inputs = self.feature_map.compute_inputs(context, item)
        self._append_rows(block, inputs[None], np.array([reward]))

    def add_batch(
        self,
        encode_contexts: ContextEncoder,
        rows: np.ndarray,
        items: np.ndarray,
        rewards: np.ndarray,
    ) -> None:
        super().add_batch(encode_contexts, rows, items, rewards)
        # Shuffled, so that the mode of the first chunks approximates the mode of all rows.
        rows = np.random.default_rng(0).permutation(rows)
        blocks = np.zeros_like(items) if self.feature_map.is_shared else items
        rows_by_block = rows[np.argsort(blocks[rows], kind="stable")]
        for chunk in iterate_chunks(rows_by_block, self.feature_map.block_size):
            inputs = self.feature_map.compute_inputs(encode_contexts(chunk), items[chunk])
            for block, run in iterate_runs(blocks[chunk]):
                self._append_rows(block, inputs[run], rewards[chunk[run]])
                self.sample_versions[block] = 0

    def save_state(self) -> Arrays:
        self._refresh_samples()
        return super().save_state()

    def _append_rows(self, block: int, inputs: np.ndarray, rewards: np.ndarray) -> None:
        """On overflow, evict the oldest rows until the buffer is three quarters full."""
        start = self.buffer_sizes[block]
        self.row_counts[block] += len(rewards)
        if start + len(rewards) > BUFFER_CAPACITY:
            inputs = np.concatenate([self.buffered_inputs[block, :start], inputs])
            rewards = np.concatenate([self.buffered_rewards[block, :start], rewards])
            mode, _ = self._find_mode(block, inputs, rewards)
            evicted_count = len(rewards) - BUFFER_CAPACITY * 3 // 4
            gradient, curvature = _differentiate_likelihood(
                inputs[:evicted_count], rewards[:evicted_count], mode
            )
            self.laplace_precision[block] += curvature
            self.laplace_shift[block] += curvature @ mode + gradient
            start, inputs, rewards = 0, inputs[evicted_count:], rewards[evicted_count:]
        stop = self.buffer_sizes[block] = start + len(rewards)
        self.buffered_inputs[block, start:stop] = inputs
        self.buffered_rewards[block, start:stop] = rewards

    def _compute_gaussian_factor(self, block: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the precision and shift of the prior times the evicted rows' likelihood."""
        # The prior mean of the intercept is the logit of the reward rate over all items.
        base_rate = (self.reward_count * self.reward_mean + 0.5) / (self.reward_count + 1)
        shift = self.laplace_shift[block].copy()
        shift[0] += self.prior_precision * logit(base_rate)
        return self.laplace_precision[block] + self.prior_precision * np.eye(len(shift)), shift

    def _find_mode(
        self, block: int, inputs: np.ndarray, rewards: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the posterior mode and the precision there, by damped Newton steps."""
        factor_precision, factor_shift = self._compute_gaussian_factor(block)

        def compute_log_density(weights: np.ndarray) -> float:
            logits = inputs @ weights
            log_likelihood = (log_expit(logits) - (1 - rewards) * logits).sum()
            return log_likelihood + weights @ (factor_shift - factor_precision @ weights / 2)

        mode = np.linalg.solve(factor_precision, factor_shift)
        for _ in range(MAX_NEWTON_STEPS):
            likelihood_gradient, curvature = _differentiate_likelihood(inputs, rewards, mode)
            gradient = likelihood_gradient + factor_shift - factor_precision @ mode
            precision = factor_precision + curvature
            step = np.linalg.solve(precision, gradient)
            if step @ gradient < 1e-6:
                break
            log_density = compute_log_density(mode)
            while step @ gradient > 1 and compute_log_density(mode + step) < log_density:
                step /= 2
            mode += step
        return mode, precision

    def _refresh_samples(self) -> None:
        is_stale = self.row_counts + 1 > RESAMPLE_GROWTH_FACTOR * self.sample_versions
        for block in np.flatnonzero(is_stale).tolist():
            rng = np.random.default_rng([block, self.row_counts[block]])
            self.samples[block] = self._sample_block(block, rng)
            self.sample_versions[block] = self.row_counts[block] + 1

    def _sample_block(self, block: int, rng: np.random.Generator) -> np.ndarray:
        """Return samples of shape [STORED_SAMPLE_COUNT, weight], and record their diagnostics."""
        row_count = self.buffer_sizes[block]
        inputs = self.buffered_inputs[block, :row_count].astype(float)
        rewards = self.buffered_rewards[block, :row_count]
        mode, precision = self._find_mode(block, inputs, rewards)
        # weights = mode + scale @ whitened
        scale = np.linalg.inv(np.linalg.cholesky(precision)).T
        if not row_count:
            return mode + rng.standard_normal((STORED_SAMPLE_COUNT, len(mode))) @ scale.T
        factor_precision, factor_shift = self._compute_gaussian_factor(block)
        padded_count = min(count for count in PADDED_ROW_COUNTS if count >= row_count)
        arguments = {
            # Overdispersed, as R-hat requires.
            "initial_positions": 2 * rng.standard_normal((self.chain_count, len(mode))),
            "inputs": pad_rows(inputs @ scale, padded_count),
            "mode_logits": pad_rows(inputs @ mode, padded_count),
            "rewards": pad_rows(rewards, padded_count),
            "precision": scale.T @ factor_precision @ scale,
            "shift": (factor_shift - factor_precision @ mode) @ scale,
        }
        result = _compile_sampler()(
            rng.integers(2**31), {name: np.float32(array) for name, array in arguments.items()}
        )
        self.sampler_diagnostics[block] = result.acceptance_rate, result.r_hat
        whitened = rng.permutation(np.asarray(result.samples).reshape(-1, len(mode)))
        return mode + whitened[:STORED_SAMPLE_COUNT] @ scale.T


def _differentiate_likelihood(
    inputs: np.ndarray, rewards: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient and the negative Hessian of the log likelihood at `weights`."""
    probabilities = expit(inputs @ weights)
    curvature = (inputs.T * (probabilities * (1 - probabilities))) @ inputs
    return (rewards - probabilities) @ inputs, curvature


@functools.cache
def _compile_sampler() -> Any:
    import jax

    from rollick.backend import compile_function
    from rollick.bandits import hmc

    def sample_posterior(seed: Any, arguments: dict[str, Any]) -> hmc.HmcResult:
        mode_logits, rewards = arguments["mode_logits"], arguments["rewards"]

        def compute_log_density(position: Any) -> Any:
            """Relative to the mode. Padding rows are zeros, and contribute nothing."""
            offsets = jax.numpy.dot(arguments["inputs"], position, precision="highest")
            terms = rewards * offsets - jax.nn.softplus(mode_logits + offsets)
            log_likelihood = (terms + jax.nn.softplus(mode_logits)).sum()
            linear_term = arguments["shift"] - arguments["precision"] @ position / 2
            return log_likelihood + position @ linear_term

        return hmc.sample_chains(
            compute_log_density,
            arguments["initial_positions"],
            jax.random.key(seed),
            warmup_steps=WARMUP_STEPS,
            sample_count=SAMPLES_PER_CHAIN,
            leapfrog_steps=LEAPFROG_STEPS,
        )

    return compile_function(sample_posterior)


def _validate_size(feature_map: FeatureMap) -> None:
    feature_map.validate_size()
    weight_count = feature_map.block_count * feature_map.block_size
    if weight_count * BUFFER_CAPACITY > MAX_BUFFER_ENTRIES:
        raise Error(
            f"{feature_map.block_count:,} items with {feature_map.block_size:,} weights each "
            f"exceed the logistic learner's limit of {MAX_BUFFER_ENTRIES // BUFFER_CAPACITY:,} "
            "weights. Add item features, or use linear Thompson sampling."
        )
