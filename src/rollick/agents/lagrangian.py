"""Lagrange multipliers for limits on the mean episode cost, set by a PI controller.

The agent maximizes `reward - multipliers @ costs`, and each multiplier is a feedback control of its
cost (Stooke et al., arXiv 2007.03964). Unlike in the paper, the controller's input is normalized,
and its output is logarithmic and relative to the rewards, so one set of gains suits every scale.
All functions work on NumPy and JAX arrays.
"""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np

from rollick.networks.normalization import RunningMeanVariance
from rollick.types import Array, Transition

PROPORTIONAL_GAIN = 0.5
INTEGRAL_GAIN = 0.5  # for each control period
OUTPUT_SCALE = 0.1  # the relative multiplier is OUTPUT_SCALE * expm1(output)
MAX_ERROR = 3.0  # limits the response to one violation after a long time without any
MAX_OUTPUT = 8.0  # a relative multiplier of 300
# The control period is at least as long as a policy takes to respond, and grows with the run.
MIN_PERIOD_STEPS = 4000
MIN_PERIOD_ITERATIONS = 4
MIN_PERIOD_EPISODES = 2
PERIODS_PER_RUN = 32
VIOLATION_WINDOW, DEVIATION_WINDOW = 0.5, 4.0  # of the moving averages, in control periods
MIN_RELATIVE_DEVIATION = 0.25  # of the limit; it bounds the gain when episodes hardly differ
SAFETY_MARGIN = 0.1  # so that the mean cost settles below the limit, and not on both sides of it


@jax.tree_util.register_static
class CostLimits(tuple[tuple[str, float], ...]):
    """The key and the limit of each cost. As a JAX tree, it has no leaves, so it is not stored."""


class EpisodeAverage(NamedTuple):
    """A mean over episodes, whose weights decay exponentially with the steps since they ended."""

    weight: Array
    mean: Array  # [cost]

    def add_episodes(self, values: Array, is_included: Array, decay: Array) -> "EpisodeAverage":
        """Include `values`, [time, env, cost], where `is_included`, [time, env], is set."""
        weight = decay * self.weight + is_included.sum()
        change = (is_included[..., None] * (values - self.mean)).sum((0, 1))
        return EpisodeAverage(weight, self.mean + change / weight.clip(min=1))


class Lagrangian(NamedTuple):
    """The multipliers of one task, and their controller. Arrays are scalars or [cost]."""

    limits: CostLimits
    multipliers: Array  # float32, in units of reward for each unit of cost
    integral: Array
    violation: EpisodeAverage  # of the episode cost minus the limit
    deviation: EpisodeAverage  # of the absolute violation, over a longer window
    recent_step_count: Array  # decays as `deviation.weight` does
    cost_statistics: RunningMeanVariance  # of single steps

    @classmethod
    def from_limits(cls, limits: Mapping[str, float]) -> "Lagrangian":
        """Return multipliers of 0, for `limits` in the order of `Transition.costs`."""
        count = len(limits)
        return cls(
            limits=CostLimits((key, float(limit)) for key, limit in limits.items()),
            multipliers=np.zeros(count, np.float32),
            integral=np.zeros(count),
            violation=EpisodeAverage(np.zeros(()), np.zeros(count)),
            deviation=EpisodeAverage(np.zeros(()), np.zeros(count)),
            recent_step_count=np.zeros(()),
            cost_statistics=RunningMeanVariance.create_empty(count),
        )

    def add_rollout(self, rollout: Transition, rewards: RunningMeanVariance) -> "Lagrangian":
        """Measure the episodes that ended in `rollout`, and take one step of the controller.

        Args:
            rollout: Transitions with costs, over [time, env].
            rewards: The statistics of the task's rewards, including those of `rollout`.
        """
        assert rollout.costs is not None
        xp, step_count = self.integral.__array_namespace__(), rollout.reward.size
        period_fraction = step_count / self._compute_period_steps(rollout, rewards.sample_count)
        measured = self._measure_episodes(rollout, period_fraction)
        error = measured._compute_error(rollout)
        integral = (self.integral + INTEGRAL_GAIN * period_fraction * error).clip(0, MAX_OUTPUT)
        output = (integral + PROPORTIONAL_GAIN * error.clip(-1, 1)).clip(0, MAX_OUTPUT)
        costs = self.cost_statistics.add_samples(rollout.costs.reshape(step_count, -1))
        unit = _compute_scale(rewards) / _compute_scale(costs)
        multipliers = (unit * OUTPUT_SCALE * xp.expm1(output)).astype(np.float32)
        return measured._replace(multipliers=multipliers, integral=integral, cost_statistics=costs)

    def penalize_statistics(self, rewards: RunningMeanVariance) -> RunningMeanVariance:
        """Return the statistics of the penalized rewards, as if all terms were uncorrelated."""
        costs, multipliers = self.cost_statistics, self.multipliers.astype(rewards.mean.dtype)
        return rewards._replace(
            mean=rewards.mean - costs.mean @ multipliers,
            variance=rewards.variance + costs.variance @ multipliers**2,
        )

    def _get_limit_values(self) -> np.ndarray:
        return np.array([limit for _, limit in self.limits], np.float32)

    def _compute_period_steps(self, rollout: Transition, total_step_count: Array) -> Array:
        """The period covers one episode of each measured environment, which is the feedback lag."""
        xp = self.integral.__array_namespace__()
        measured_env_count = _select_measured_steps(rollout).sum() / len(rollout.reward)
        steps_per_episode = self.recent_step_count / self.deviation.weight.clip(min=1)
        episode_steps = steps_per_episode * xp.maximum(measured_env_count, MIN_PERIOD_EPISODES)
        min_steps = max(MIN_PERIOD_STEPS, MIN_PERIOD_ITERATIONS * rollout.reward.size)
        return xp.maximum(episode_steps, total_step_count / PERIODS_PER_RUN).clip(min=min_steps)

    def _measure_episodes(self, rollout: Transition, period_fraction: Array) -> "Lagrangian":
        xp, limits = self.integral.__array_namespace__(), self._get_limit_values()
        is_included = _select_measured_steps(rollout) & rollout.is_episode_end
        violations = rollout.episode_costs - limits
        # A limit of 0 leaves no slack to measure, so without this a multiplier could only grow.
        is_cost_free = (limits == 0) & (violations == 0)
        signed_violations = violations - is_cost_free * SAFETY_MARGIN * self.deviation.mean
        fast_decay = xp.exp(-period_fraction / VIOLATION_WINDOW)
        slow_decay = xp.exp(-period_fraction / DEVIATION_WINDOW)
        return self._replace(
            violation=self.violation.add_episodes(signed_violations, is_included, fast_decay),
            deviation=self.deviation.add_episodes(abs(violations), is_included, slow_decay),
            recent_step_count=slow_decay * self.recent_step_count + rollout.reward.size,
        )

    def _compute_error(self, rollout: Transition) -> Array:
        """Return the normalized violation: near 1 far above a limit, and near -1 far below it."""
        assert rollout.episode_costs is not None
        xp, limits = self.integral.__array_namespace__(), self._get_limit_values()
        deviation = self.deviation.mean
        violation = self.violation.mean + SAFETY_MARGIN * xp.minimum(deviation, abs(limits))
        scale = xp.maximum(deviation, MIN_RELATIVE_DEVIATION * abs(limits))
        error = (violation / xp.where(scale > 0, scale, 1)).clip(-MAX_ERROR, MAX_ERROR)
        # Until the first episode ends, only the costs of unfinished ones are known.
        is_exceeded = rollout.episode_costs.mean((0, 1)) > limits.clip(min=0)
        return xp.where(self.deviation.weight > 0, error, is_exceeded)


def _select_measured_steps(rollout: Transition) -> Array:
    """Limits apply to the deterministic policy, but a single environment always explores."""
    assert rollout.is_deterministic is not None
    return rollout.is_deterministic | (rollout.reward.shape[1] == 1)


def _compute_scale(statistics: RunningMeanVariance) -> Array:
    """Return the standard deviation, or the magnitude of a constant, or 1 if that is 0."""
    xp = statistics.mean.__array_namespace__()
    std, magnitude = statistics.variance**0.5, abs(statistics.mean)
    return xp.where(std > 1e-6 * magnitude, std, xp.where(magnitude > 0, magnitude, 1))
