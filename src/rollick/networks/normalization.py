"""Running statistics, and the normalization of observations and values."""

from typing import NamedTuple

import numpy as np

from rollick.spaces.images import get_non_image_slices
from rollick.spaces.task_spec import TaskSpec
from rollick.types import Array

OBS_CLIP = 8.0  # the maximum magnitude of a scaled observation
TAIL_START = 3.0  # in standard deviations. The tail reaches `OBS_CLIP` at 11,000
VALUE_TAIL_START = 100.0  # in an off-policy critic's units, unless rewards are heavy-tailed
MAX_TAIL_EXPONENT = 30


class RunningMeanVariance(NamedTuple):
    """The mean and variance of all samples so far: float64 on the host, and float32 in JAX."""

    sample_count: Array
    mean: Array
    variance: Array

    @classmethod
    def create_empty(cls, *shape: int) -> "RunningMeanVariance":
        """Return the statistics of zero samples of `shape`."""
        return cls(np.zeros(()), np.zeros(shape), np.zeros(shape))

    @classmethod
    def from_samples(cls, samples: Array) -> "RunningMeanVariance":
        """Return the statistics of `samples`, of shape [sample, *shape], in their own dtype."""
        offsets = samples - samples[0]  # so that a constant feature has a variance of exactly 0
        return cls(len(samples), samples[0] + offsets.mean(0), offsets.var(0))

    def add_samples(self, samples: Array) -> "RunningMeanVariance":
        """Return the statistics with `samples`, of shape [sample, *shape], included."""
        return self.merge_with(self.from_samples(samples.astype(self.mean.dtype)))

    def merge_with(self, other: "RunningMeanVariance") -> "RunningMeanVariance":
        """Return the statistics of both samples together, by Chan's parallel algorithm."""
        sample_count = self.sample_count + other.sample_count
        fraction, delta = other.sample_count / sample_count, other.mean - self.mean
        variance = (1 - fraction) * (
            self.variance + fraction * delta**2
        ) + fraction * other.variance
        return RunningMeanVariance(sample_count, self.mean + fraction * delta, variance)

    def to_normalizer(self) -> "Normalizer":
        """Return the float32 mean and standard deviation."""
        # The minimum keeps float32 rounding error in a constant feature from being amplified.
        std = (self.variance**0.5).clip(min=(1e-6 * abs(self.mean)).clip(min=1e-12))
        return Normalizer(self.mean.astype(np.float32), std.astype(np.float32))


class Normalizer(NamedTuple):
    """An elementwise affine map to zero mean and unit variance."""

    mean: Array
    std: Array
    # Where the normalized scale becomes logarithmic. It is None for an on-policy agent's values,
    # and in a policy of format 6 or earlier, whose observations are only clipped.
    tail_start: Array | None = None

    @classmethod
    def create_for_observations(cls, task: TaskSpec) -> "Normalizer":
        """Return the initial normalizer of the continuous observations of `task`."""
        normalizer = cls.create_constant((task.continuous_obs_size,), std=1)
        return normalizer._replace(tail_start=np.array(TAIL_START, np.float32))

    @classmethod
    def create_constant(cls, shape: tuple[int, ...], std: float) -> "Normalizer":
        """Return a normalizer of `shape` with zero mean and the same `std` everywhere."""
        return cls(np.zeros(shape, np.float32), np.full(shape, std, np.float32))

    def normalize_values(self, values: Array) -> Array:
        """Return `(values - mean) / std`."""
        return (values - self.mean) / self.std

    def denormalize_values(self, normalized: Array) -> Array:
        """Return the values that a critic's outputs `normalized` stand for."""
        return self.expand_tails(normalized) * self.std + self.mean

    def expand_tails(self, outputs: Array) -> Array:
        """Return a critic's `outputs` on a linear scale: they are logarithmic past `tail_start`."""
        if self.tail_start is None:
            return outputs
        return outputs.clip(-self.tail_start, self.tail_start) * self.compute_tail_slope(outputs)

    def compute_tail_slope(self, outputs: Array) -> Array:
        """Return the derivative of `expand_tails` at `outputs`. `tail_start` must be set."""
        exponent = (abs(outputs) / self.tail_start - 1).clip(0, MAX_TAIL_EXPONENT)
        return outputs.__array_namespace__().exp(exponent)

    def scale_observations(self, task: TaskSpec, obs: Array) -> Array:
        """Return the z-scores of the continuous columns of `obs` [..., obs_size], within ±8.

        Beyond `tail_start`, they grow logarithmically with a continuous slope, so that extreme
        values stay distinct without dominating a layer. Pixels are only clipped, which is faster.
        """
        z_scores = self.normalize_values(obs[..., : task.continuous_obs_size])
        if self.tail_start is not None and task.non_image_obs_size:
            segments = [
                _compress_tails(z_scores[..., columns], self.tail_start)
                for columns in get_non_image_slices(task.images, task.continuous_obs_size)
            ]
            for index, image in enumerate(task.images):
                segments.insert(2 * index + 1, z_scores[..., image.columns])
            z_scores = z_scores.__array_namespace__().concatenate(segments, axis=-1)
        return z_scores.clip(-OBS_CLIP, OBS_CLIP)


def _compress_tails(z_scores: Array, tail_start: Array) -> Array:
    xp, bulk = z_scores.__array_namespace__(), z_scores.clip(-tail_start, tail_start)
    tail = 0.5 * xp.log(1 + 2 * abs(z_scores - bulk))
    return xp.where(z_scores < 0, bulk - tail, bulk + tail)
