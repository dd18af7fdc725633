"""The unit, offset and logarithmic tail of an off-policy critic's values.

A critic outputs z, which stands for the value `mean + std * expand(z)`. `expand` is the identity up
to `tail_start`, and exponential beyond it. Rewards are never clipped, so the objective stays the
expected return. With ordinary rewards the tail is out of reach. When a few huge rewards dominate
their variance, the unit follows the ordinary ones, and the tail starts early to hold the rest.
"""

from typing import NamedTuple

import numpy as np

from rollick.networks.normalization import VALUE_TAIL_START, Normalizer, RunningMeanVariance
from rollick.types import Array

# Rewards count as heavy-tailed once their RMS size exceeds this multiple of their typical size.
HEAVY_TAIL_RATIO = 50
MIN_SCALE_RATIO = 2  # the reward scale is at least this multiple of the typical size
MIN_TAIL_START = 0.5
RARE_PENALTY_SCALE_RATIO = 0.1  # of the robust scale to the RMS size
MIN_OFFSET_RATIO = 10  # of a median reward that is subtracted, to the typical deviation from it
MAX_HORIZON = 200  # values differ between states far less than a longer horizon would suggest
MAX_OFFSET_HORIZON = 1000
MAX_PRETRAINED_SCALE_RATIO = 8  # between a pretrained critic's unit and the task's own
MIN_STD = 1e-18


class RobustRewardStatistics(NamedTuple):
    """Sums from which the center and the typical size of rewards follow, whatever their outliers.

    The last two fields have the shape [(deviation from the rollout's median, reward itself)].
    """

    rollout_count: Array
    median_sum: Array
    nonzero_counts: Array
    log_size_sums: Array  # of the nonzero absolute values

    @classmethod
    def create_empty(cls) -> "RobustRewardStatistics":
        return cls(np.zeros(()), np.zeros(()), np.zeros(2), np.zeros(2))

    def add_rewards(self, rewards: Array) -> "RobustRewardStatistics":
        """Return the statistics with one rollout's `rewards`, of any shape, included."""
        xp = rewards.__array_namespace__()
        rewards = xp.sort(rewards.ravel()).astype(self.median_sum.dtype)
        median = rewards[len(rewards) // 2]
        sizes = abs(xp.stack([rewards - median, rewards]))
        is_zero = sizes <= 1e-6 * abs(median)  # float32 rounding error is not variation
        return RobustRewardStatistics(
            self.rollout_count + 1,
            self.median_sum + median,
            self.nonzero_counts + (~is_zero).sum(1),
            self.log_size_sums + xp.log(xp.where(is_zero, 1, sizes)).sum(1),
        )

    @property
    def median(self) -> Array:
        """The mean of the rollouts' medians."""
        return self.median_sum / self.rollout_count.clip(min=1)

    @property
    def typical_sizes(self) -> Array:
        """The two geometric means. One that has no samples is infinite."""
        xp = self.log_size_sums.__array_namespace__()
        sizes = xp.exp(self.log_size_sums / self.nonzero_counts.clip(min=1))
        return xp.where(self.nonzero_counts > 0, sizes, np.inf)


class RewardProfile(NamedTuple):
    """What a task's rewards so far imply for its critic."""

    rms_size: Array  # of the part of a reward that affects differences between values
    scale: Array  # `rms_size`, or less if rewards are heavy-tailed
    offset: Array  # the median reward if that dwarfs the variation, and otherwise 0
    has_rare_penalties: Array
    termination_rate: Array  # for each step

    @classmethod
    def from_statistics(
        cls, moments: RunningMeanVariance, robust: RobustRewardStatistics, termination_count: Array
    ) -> "RewardProfile":
        xp = robust.log_size_sums.__array_namespace__()
        rate = termination_count / moments.sample_count.clip(min=1)
        sizes, median = robust.typical_sizes, robust.median
        offset = median * (abs(median) / (MIN_OFFSET_RATIO * sizes[0]) - 1).clip(0, 1)
        # An offset affects differences between values if some steps terminate and others do not.
        offset_weight = xp.minimum(4 * MAX_HORIZON * rate * (1 - rate), 1) ** 0.5
        mean = moments.mean - (1 - offset_weight) * offset
        rms_size = xp.sqrt(moments.variance + mean**2) + MIN_STD
        typical_size = xp.minimum(sizes.min(), rms_size)
        # Continuous, so that a task near the threshold does not alternate between two units.
        threshold = HEAVY_TAIL_RATIO * typical_size
        scale = xp.maximum(threshold * (threshold / rms_size), MIN_SCALE_RATIO * typical_size)
        scale = xp.minimum(scale, rms_size)
        has_rare_prizes = moments.mean > median + typical_size
        return cls(
            rms_size=rms_size,
            scale=scale,
            offset=offset,
            has_rare_penalties=(scale < RARE_PENALTY_SCALE_RATIO * rms_size) & ~has_rare_prizes,
            termination_rate=rate,
        )

    def compute_offset_value(self, gamma: Array) -> Array:
        """Return the part of a state's value that is due to `offset`."""
        # A good policy may avoid a termination that is not frequent, so the cube discounts those.
        ending_rate = 1 - gamma * (1 - self.termination_rate**3)
        return self.offset / ending_rate.clip(min=1 / MAX_OFFSET_HORIZON)

    def update_normalizer(
        self, previous: Normalizer, gamma: Array, is_pretrained: bool, has_hindsight: bool
    ) -> Normalizer:
        """Return `previous` with a unit of `scale` times the square root of the horizon."""
        xp = self.scale.__array_namespace__()
        has_no_reward = self.rms_size <= MIN_STD
        # Relabeling finds rewards before any is observed.
        scale = xp.where(has_no_reward & has_hindsight, 1, self.scale)
        std = scale / xp.sqrt(xp.maximum(1 - gamma, 1 / MAX_HORIZON))
        # A std of 0 is that of new weights, or of a policy whose reward was constant.
        is_trained = previous.std > 0
        if is_pretrained:  # its critics keep their unit, within limits
            limits = std / MAX_PRETRAINED_SCALE_RATIO, std * MAX_PRETRAINED_SCALE_RATIO
            kept_std = xp.where(has_no_reward, previous.std, xp.clip(previous.std, *limits))
            std = xp.where(is_trained, kept_std, std)
        tail_start = xp.maximum(VALUE_TAIL_START * self.scale / self.rms_size, MIN_TAIL_START)
        fields = previous.mean * is_trained, std, tail_start
        return Normalizer(*(xp.asarray(field, np.float32) for field in fields))
