"""Detects a policy that is myopic: it has improved the start of its episodes, but not the rest.

That is the sign of a discount factor whose horizon is too short for the task. One example is a
swimmer that makes one large stroke and then stalls, since recovering pays off only much later.
"""

from typing import NamedTuple

import numpy as np

from rollick.types import Array, Transition

EARLY_STEP_COUNT = 128  # the start of an episode: a little more than the default horizon
WINDOW_EPISODE_COUNT = 8  # that are averaged for one comparison
MIN_EARLY_GAIN = 0.1  # in standard deviations of the reward
MAX_LATE_GAIN_RATIO = 0.25  # of the gain in the rest of an episode to that in its start


class MyopiaDetector(NamedTuple):
    """Compares mean rewards with those of the first episodes, whose policy was untrained.

    Totals have the last axes [(early, late), (reward sum, step count)]. Steps are assigned to the
    two parts a rollout at a time, which is precise enough for the long episodes that matter.
    """

    episode_totals: Array  # for each parallel environment
    window_totals: Array  # of finished episodes
    window_episode_count: Array
    baseline_totals: Array  # of the first window
    is_myopic: Array  # it stays true, or the longer horizon would undo its own evidence

    @classmethod
    def create_empty(cls, env_count: int) -> "MyopiaDetector":
        totals = np.zeros((2, 2))
        return cls(np.zeros((env_count, 2, 2)), totals, np.zeros(()), totals, np.zeros((), bool))

    def add_rollout(self, rollout: Transition, reward_std: Array) -> "MyopiaDetector":
        """Return the detector with `rollout`, over [time, env], included."""
        xp = self.window_totals.__array_namespace__()
        has_ended = (rollout.terminated | rollout.truncated).any(0)
        is_late = self.episode_totals[:, 0, 1] >= EARLY_STEP_COUNT
        # A rollout that contains an episode's end would mix two episodes, so it is left out.
        is_in_part = xp.stack([~is_late, is_late], 1) & ~has_ended[:, None]
        reward_sums = rollout.reward.sum(0, dtype=self.window_totals.dtype)
        new_totals = xp.stack([reward_sums, xp.full_like(reward_sums, len(rollout.reward))], 1)
        totals = self.episode_totals + is_in_part[:, :, None] * new_totals[:, None]
        is_counted = has_ended & (totals[:, 1, 1] >= EARLY_STEP_COUNT)
        window = self.window_totals + (totals * is_counted[:, None, None]).sum(0)
        episode_count = self.window_episode_count + is_counted.sum()

        is_full = episode_count >= WINDOW_EPISODE_COUNT
        has_baseline = self.baseline_totals[0, 1] > 0
        early_gain, late_gain = _compute_means(window) - _compute_means(self.baseline_totals)
        is_myopic = (early_gain > MIN_EARLY_GAIN * reward_std) & (
            late_gain < MAX_LATE_GAIN_RATIO * early_gain
        )
        return MyopiaDetector(
            episode_totals=totals * ~has_ended[:, None, None],
            window_totals=window * ~is_full,
            window_episode_count=episode_count * ~is_full,
            baseline_totals=xp.where(is_full & ~has_baseline, window, self.baseline_totals),
            is_myopic=self.is_myopic | (is_full & has_baseline & is_myopic),
        )


def _compute_means(totals: Array) -> Array:
    return totals[:, 0] / totals[:, 1].clip(min=1)
