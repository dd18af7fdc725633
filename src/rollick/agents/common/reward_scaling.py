"""The scales of an on-policy agent's values and advantages, which recover from extreme rewards."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from rollick.agents.base import State
from rollick.networks.model import Weights
from rollick.networks.normalization import Normalizer
from rollick.types import Array, Transition

VALUE_STD_RESET_RATIO = 8.0  # of the normalizer's std to that of one rollout's value targets
ADVANTAGE_PEAK_RATIO = 10.0  # of one rollout's advantage std to that of the following ones
ADVANTAGE_PEAK_STEPS = 4096  # for which such a peak remains the scale
MIN_OFFSET_STDS = 5.0  # the mean reward is an offset if it is this many stds away from zero
MIN_SIMULTANEOUS_ENVS = 4  # with fewer, simultaneous terminations may be chance


class RewardScaling(NamedTuple):
    """One task's entry of `State.reward_scaling`."""

    advantage_peak: Array  # [2]; see `update_advantage_scale`
    simultaneous_termination_count: Array  # terminations at which all environments terminated

    @classmethod
    def create_empty(cls) -> "RewardScaling":
        """Return the initial value."""
        return cls(np.zeros(2, np.float32), np.zeros((), np.int64))

    def count_terminations(self, rollout: Transition) -> "RewardScaling":
        """Add the simultaneous terminations of `rollout`, which is over [time, env]."""
        env_count = rollout.terminated.shape[1]
        if env_count < MIN_SIMULTANEOUS_ENVS:
            return self
        count = self.simultaneous_termination_count + env_count * rollout.terminated.all(1).sum()
        return self._replace(simultaneous_termination_count=count)


def compute_reward_offset(state: State, task_index: int) -> Array:
    """Return a float32 constant to subtract from a task's rewards, which is usually 0.

    If all environments have always terminated together, episodes have a fixed length. A constant
    then adds the same to every policy's return, but a large one buries the advantages in noise.
    """
    rewards, termination_count = (
        state.reward_statistics[task_index],
        state.termination_counts[task_index],
    )
    simultaneous_count = state.reward_scaling[task_index].simultaneous_termination_count
    has_fixed_length = (termination_count > 0) & (termination_count == simultaneous_count)
    has_offset = (rewards.variance > 0) & (rewards.mean**2 > MIN_OFFSET_STDS**2 * rewards.variance)
    return (rewards.mean * (has_fixed_length & has_offset)).astype(np.float32)


def restore_reward_offset(state: State, gammas: Sequence[float]) -> Weights:
    """Return `state.weights`, with each task's reward offset added back to its values.

    The offset's discounted sum is averaged over the steps of an episode.

    Args:
        state: A state on the host.
        gammas: The discount factor of each task.
    """
    normalizers = list(state.weights.value_scaling)
    for index, normalizer in enumerate(normalizers):
        if state.reward_scaling and (offset := compute_reward_offset(state, index)):
            step_count = state.reward_statistics[index].sample_count
            episode_length = int(step_count // state.termination_counts[index])
            horizon = np.cumsum(gammas[index] ** np.arange(episode_length)).mean()
            mean = np.array(float(normalizer.mean) + offset * horizon, np.float32)
            normalizers[index] = normalizer._replace(mean=mean)
    return state.weights._replace(value_scaling=tuple(normalizers))


def update_value_normalizer(
    normalizer: Normalizer, value_targets: Array, rate: Array
) -> tuple[Normalizer, Array, Array]:
    """Move the mean and variance toward those of the value targets at `rate`.

    If the targets vary far less than the normalizer expects, as after an extreme reward, they
    replace its statistics. That also scales down the errors which the critic learned meanwhile.

    Args:
        normalizer: The current statistics.
        value_targets: The targets, minus `normalizer.mean`.
        rate: The weight of the targets, in [0, 1].

    Returns:
        The new normalizer, the targets minus its mean, and their variance.
    """
    target_mean = value_targets.mean()
    target_variance = jnp.mean((value_targets - target_mean) ** 2)
    if value_targets.size > 1:
        rate = jnp.where(VALUE_STD_RESET_RATIO**2 * target_variance < normalizer.std**2, 1, rate)
    mean_square_deviation = target_variance + ((1 - rate) * target_mean) ** 2
    variance = (1 - rate) * normalizer.std**2 + rate * mean_square_deviation
    mean = normalizer.mean + rate * target_mean
    std = jnp.sqrt(variance) + 1e-7 * abs(mean) + 1e-12
    return Normalizer(mean, std), value_targets - rate * target_mean, target_variance


def update_advantage_scale(peak: Array, std: Array, step_count: int) -> tuple[Array, Array]:
    """Weight a rollout's normalized advantages against those of a recent, far larger rollout.

    With each rollout normalized alone, those that lack a rare large reward would outweigh the one
    that has it, and the policy would not maximize the expected return. The peak expires, so that
    learning continues after a single extreme reward.

    Args:
        peak: The advantage std of the peak, and the environment steps since then.
        std: The advantage std of this rollout.
        step_count: The environment steps in this rollout.

    Returns:
        The new `peak`, and the rollout's weight in [0, 1].
    """
    peak_std, age = peak
    is_held = (ADVANTAGE_PEAK_RATIO * std < peak_std) & (age < ADVANTAGE_PEAK_STEPS)
    new_peak = jnp.stack([jnp.where(is_held, peak_std, std), is_held * (age + step_count)])
    return new_peak, jnp.where(is_held, std / peak_std, 1)
