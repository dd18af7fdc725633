"""Running statistics of observations that tolerate outliers, heavy tails, sparsity and drift.

The same code runs in NumPy on the host, and traced by JAX on a device.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rollick.networks.normalization import Normalizer, RunningMeanVariance
from rollick.spaces.images import ImageLayout, get_non_image_slices
from rollick.spaces.task_spec import TaskSpec
from rollick.types import Array, Transition

# A rollout is winsorized at this many median absolute deviations from its own median: 5.4 standard
# deviations of a normal distribution. That needs no earlier data, and follows a drifting feature.
MAX_MEDIAN_DEVIATIONS = 8
# Bounds on that radius, in running standard deviations. The minimum is the largest with which
# clipped outliers on one side, at any frequency, cannot keep widening their own radius.
MIN_RADIUS, MAX_RADIUS = 2, 8
# In the feature's own units. A smaller deviation is never an outlier: an object that is usually at
# rest, with only the simulator's rounding noise, must be scaled by its movements.
MIN_OUTLIER_DEVIATION = 1.0
MEDIAN_SAMPLE_COUNTS = 31, 1023  # the range of the number of rows that estimate the medians
NORMAL_MEAN_DEVIATION = math.sqrt(2 / math.pi)  # E|x| of a standard normal distribution
# A counter that never resets is sqrt(3) standard deviations above its earlier values in every
# rollout. No later value is in the training distribution, so it is scaled down to nothing.
MIN_COUNTER_Z_SCORE, MAX_ROLLOUT_Z_SCORE = 1.6, 3
MIN_COUNTER_EPISODES = 3  # per instance; within one episode, a clock looks like a counter
COUNTER_SCALE_FACTOR = 2**20
MIN_IMAGE_VARIANCE = 1e-2  # in squared gray levels
# Statistics over every pixel of every row would be slow, so rows with images are subsampled.
MIN_IMAGE_SAMPLE_COUNT = 8
MAX_IMAGE_SAMPLE_STRIDE = 31
ZERO_SAMPLE_COUNT = 64  # rows of each rollout
MAX_BLOCK_SIZE = 2**18  # the number of values that the host converts to float64 at once
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class ObservationStatistics(NamedTuple):
    """The winsorized moments of each continuous column: float64 on the host, and float32 in JAX."""

    sample_count: Array
    mean: Array
    variance: Array
    # The other fields are None in a run of 0.7.0 or earlier, which keeps plain moments.
    mean_deviation: Array | None = None  # the mean absolute deviation from the median
    mean_z_score: Array | None = None  # of the rollouts' means, each under the earlier moments
    episodes_per_env: Array | None = None  # a scalar
    zero_fraction: Array | None = None

    @classmethod
    def create_empty(cls, task: TaskSpec) -> "ObservationStatistics":
        """Return the statistics of zero observations of `task`."""
        mean, variance, mean_deviation, mean_z_score, zeros = np.zeros(
            (5, task.continuous_obs_size)
        )
        return cls(np.zeros(()), mean, variance, mean_deviation, mean_z_score, np.zeros(()), zeros)

    @classmethod
    def from_normalizer(cls, normalizer: Normalizer, sample_count: int) -> "ObservationStatistics":
        """Return the statistics of `sample_count` normal samples with `normalizer`'s moments."""
        mean, std = normalizer.mean.astype(np.float64), normalizer.std.astype(np.float64)
        return cls(np.array(sample_count, float), mean, std**2, NORMAL_MEAN_DEVIATION * std)

    def add_rollout(self, task: TaskSpec, rollout: Transition) -> "ObservationStatistics":
        """Return the statistics with `rollout.obs`, of shape [time, env, obs_size], included."""
        sample_count = rollout.reward.size
        if not task.continuous_obs_size:
            return self._replace(sample_count=self.sample_count + sample_count)
        rows = rollout.obs.reshape(sample_count, -1)
        if task.images:
            odd_stride = len(rows) // MIN_IMAGE_SAMPLE_COUNT | 1  # it visits every environment
            rows = rows[:: min(odd_stride, MAX_IMAGE_SAMPLE_STRIDE)]
        blocks = [
            self._compute_block_moments(rows[:, columns], columns, image)
            for columns, image in _iterate_column_blocks(task, rows)
        ]
        moments = map(rows.__array_namespace__().concatenate, zip(*blocks, strict=True))
        batch = ObservationStatistics(sample_count, *moments)
        merged = self.merge_with(batch)
        if self.mean_z_score is None:
            return merged
        is_constant = self.variance == 0
        z_score = ~is_constant * (batch.mean - self.mean) / (self.variance**0.5 + is_constant)
        change = z_score.clip(-MAX_ROLLOUT_Z_SCORE, MAX_ROLLOUT_Z_SCORE) - self.mean_z_score
        episode_count = (rollout.terminated | rollout.truncated).sum()
        zero_fraction = (rows[:ZERO_SAMPLE_COUNT, : task.continuous_obs_size] == 0).mean(0)
        rate = sample_count / merged.sample_count
        return merged._replace(
            mean_z_score=self.mean_z_score + rate * change,
            zero_fraction=self.zero_fraction + rate * (zero_fraction - self.zero_fraction),
            episodes_per_env=self.episodes_per_env + episode_count / rollout.reward.shape[1],
        )

    def merge_with(self, other: "ObservationStatistics") -> "ObservationStatistics":
        """Return these statistics with the moments of both. `mean_deviation` is approximate."""
        moments = RunningMeanVariance(*self[:3]).merge_with(RunningMeanVariance(*other[:3]))
        if self.mean_deviation is None or other.mean_deviation is None:
            return ObservationStatistics(*moments)
        first = (self.mean_deviation**2 + (self.mean - moments.mean) ** 2) ** 0.5
        second = (other.mean_deviation**2 + (other.mean - moments.mean) ** 2) ** 0.5
        mean_deviation = first + other.sample_count / moments.sample_count * (second - first)
        return self._replace(**moments._asdict(), mean_deviation=mean_deviation)

    def update_normalizer(self, task: TaskSpec, normalizer: Normalizer) -> Normalizer:
        """Return `normalizer` with the mean and the scale that these statistics imply."""
        if self.mean_deviation is None:
            mean, variance = _pool_columns(task, self.mean, self.variance)
        else:
            scale = _compute_scale(self.variance, self.mean_deviation)
            scale = scale * self._compute_impulse_factors(task)
            mean, variance = _pool_columns(task, self.mean, scale**2)
            variance = variance + (variance == 0)  # a constant column keeps its own units
        mean, std, _ = RunningMeanVariance(self.sample_count, mean, variance).to_normalizer()
        if self.mean_z_score is not None:
            std = std.__array_namespace__().where(
                self._find_counters(task), COUNTER_SCALE_FACTOR * std, std
            )
        return normalizer._replace(mean=mean, std=std)

    def _compute_impulse_factors(self, task: TaskSpec) -> Array:
        """Return factors on the scales that give all impulse columns together the weight of one.

        An impulse, such as a contact force, is mostly zero and takes both signs. A flag or a
        one-hot code takes one sign. Many impulses at once would hide the other features.
        """
        assert self.mean_deviation is not None and self.zero_fraction is not None
        deviation = self.mean_deviation + (self.mean_deviation == 0)
        sparsity = (4 * self.zero_fraction - 1.5).clip(0, 1) * (self.variance > 0)
        symmetry = (2.5 - 3 * abs(self.mean) / deviation).clip(0, 1)
        weights = sparsity * symmetry * _get_non_image_mask(task)
        return 1 + weights * (weights.sum().clip(min=1) ** 0.5 - 1)

    def _find_counters(self, task: TaskSpec) -> Array:
        """Return which columns have drifted in one direction throughout, across episodes."""
        assert self.mean_z_score is not None and self.episodes_per_env is not None
        is_eligible = _get_non_image_mask(task)
        is_drifting = abs(self.mean_z_score) > MIN_COUNTER_Z_SCORE
        return is_drifting & is_eligible & (self.episodes_per_env >= MIN_COUNTER_EPISODES)

    def _compute_block_moments(
        self, samples: Array, columns: slice, image: ImageLayout | None
    ) -> tuple[Array, Array, Array]:
        """Return the mean, variance and mean deviation of `samples`, which are `columns`."""
        samples = samples.astype(self.mean.dtype)
        # Within declared bounds, a rare bright pixel is no outlier.
        if self.mean_deviation is None or (image and image.is_bounded):
            _, mean, variance = RunningMeanVariance.from_samples(samples)
            return mean, variance, variance**0.5
        samples, center = _winsorize_samples(
            samples, self.mean[columns], self.variance[columns], self.mean_deviation[columns]
        )
        _, mean, variance = RunningMeanVariance.from_samples(samples)
        return mean, variance, variance**0.5 if image else abs(samples - center).mean(0)


def _get_non_image_mask(task: TaskSpec) -> np.ndarray:
    mask = np.ones(task.continuous_obs_size, bool)
    for image in task.images:
        mask[image.columns] = False
    return mask


def _iterate_column_blocks(
    task: TaskSpec, rows: Array
) -> Iterator[tuple[slice, ImageLayout | None]]:
    """Yield consecutive slices of the continuous columns, and the image that contains each."""
    column_count = task.continuous_obs_size
    block_width = max(1, MAX_BLOCK_SIZE // len(rows))
    if not isinstance(rows, np.ndarray):  # XLA fuses the operations, and so makes no copies
        block_width = column_count
    non_image_slices = get_non_image_slices(task.images, column_count)
    for non_image_columns, next_image in zip(non_image_slices, (*task.images, None), strict=True):
        image_columns = next_image.columns if next_image else slice(0, 0)
        for columns, image in (non_image_columns, None), (image_columns, next_image):
            for start in range(columns.start, columns.stop, block_width):
                yield slice(start, min(start + block_width, columns.stop)), image


def _compute_scale(variance: Array, mean_deviation: Array) -> Array:
    """Return the standard deviation, or the typical size of a sparse feature's nonzero values.

    `variance / mean_deviation` is the mean of the deviations, each weighted by its own size, so it
    does not depend on how many are zero. The factor makes both terms equal for a normal feature.
    """
    typical_size = variance / (mean_deviation + (mean_deviation == 0))
    return (variance**0.5).clip(min=NORMAL_MEAN_DEVIATION * typical_size)


def _winsorize_samples(
    samples: Array, mean: Array, variance: Array, mean_deviation: Array
) -> tuple[Array, Array]:
    """Clip the outliers of `samples` [row, column], given the running statistics [column].

    Returns:
        The clipped samples, and the center of each column: its median, unless that is an outlier.
    """
    xp = samples.__array_namespace__()
    median, median_deviation = _estimate_medians(samples)
    # Without earlier variation, the only limit is that squares must not overflow.
    max_radius = xp.where(
        variance > 0,
        MAX_RADIUS * _compute_scale(variance, mean_deviation),
        1e-3 * float(xp.finfo(samples.dtype).max) ** 0.5,
    )
    min_radius = MIN_RADIUS * variance**0.5
    radius = xp.maximum(MAX_MEDIAN_DEVIATIONS * median_deviation, min_radius)
    radius = xp.where(median_deviation > 0, xp.minimum(radius, max_radius), max_radius)
    center = xp.minimum(xp.maximum(median, mean - max_radius), mean + max_radius)
    # A burst of outliers may fill most of a rollout, and then its median is an outlier too.
    radius = xp.where(center == median, radius, 0)
    clipped = xp.minimum(xp.maximum(samples, center - radius), center + radius)
    is_kept = abs(samples - center) <= MIN_OUTLIER_DEVIATION
    is_kept |= abs(samples - mean) <= min_radius
    return xp.where(is_kept, samples, clipped), center


def _estimate_medians(samples: Array) -> tuple[Array, Array]:
    """Return each column's median, and the median of its nonzero absolute deviations (or 0)."""
    xp, row_count = samples.__array_namespace__(), len(samples)
    min_count, max_count = MEDIAN_SAMPLE_COUNTS
    if row_count > min_count:
        # A constant stride could select the same environment instance every time.
        positions = np.arange(min(max(row_count // min_count, min_count), max_count))
        samples = samples[(positions * _GOLDEN_RATIO % 1 * row_count).astype(np.int32)]
    median = xp.sort(samples, axis=0)[len(samples) // 2]
    deviations = xp.sort(abs(samples - median), axis=0)
    indices = ((deviations == 0).sum(0) + len(samples) - 1) // 2
    return median, deviations[indices, np.arange(len(median))]


def _pool_columns(task: TaskSpec, mean: Array, variance: Array) -> tuple[Array, Array]:
    """Pool the moments of related columns.

    The pixels of an image share a variance, so that moving pixels stay distinct from static ones.
    The two goals share their moments, since hindsight substitutes one for the other.
    """
    for image in task.images:
        before, after = variance[: image.start], variance[image.columns.stop :]
        pooled = _pool_image_variance(image, variance[image.columns].reshape(image.shape))
        variance = variance.__array_namespace__().concatenate([before, pooled.ravel(), after])
    if task.goals and task.goals.achieved.stop <= task.continuous_obs_size:
        achieved, desired = task.goals.achieved, task.goals.desired
        paired_columns = np.arange(task.continuous_obs_size)
        paired_columns[achieved], paired_columns[desired] = desired, achieved
        half_delta = (mean[paired_columns] - mean) / 2
        mean = mean + half_delta
        variance = (variance + variance[paired_columns]) / 2 + half_delta**2
    return mean, variance


def _pool_image_variance(image: ImageLayout, variance: Array) -> Array:
    if image.dtype == "uint8":
        pooled = variance.mean().clip(min=MIN_IMAGE_VARIANCE)
    else:  # its channels may have different units, such as color and depth
        pooled = variance.mean((1, 2), keepdims=True)
    return variance.__array_namespace__().broadcast_to(pooled, variance.shape)
