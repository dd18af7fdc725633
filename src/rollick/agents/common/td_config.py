"""Chooses the discount factor, length and pessimism of TD targets from what a run observes.

`State.hyperparameters` holds `gamma` and `n_steps` as [regime, task]. A setting that the user gave
is equal in every regime.
"""

import enum
from typing import NamedTuple

import numpy as np

from rollick.agents.base import State
from rollick.agents.common.horizon import MyopiaDetector
from rollick.agents.common.value_scaling import RewardProfile, RobustRewardStatistics
from rollick.networks.model import Model
from rollick.networks.normalization import Normalizer
from rollick.spaces.task_spec import TaskSpec
from rollick.types import Array, Transition

DEFAULT_MAX_N_STEPS = 3
HINDSIGHT_HORIZON = 25  # most relabeled goals are a few steps away
DEFAULT_HORIZON, MAX_TERMINATING_HORIZON, MAX_HORIZON = 100, 200, 1000
# A short horizon has less noise, which matters until there is enough data for the dimensions. So
# the horizon starts at a fraction of its final length, and grows linearly.
INITIAL_HORIZON_FRACTION = 0.25
GROWTH_STEPS_PER_DIMENSION_PAIR = 2000  # for each observation dimension times action dimension
MAX_GROWTH_STEPS = 2_000_000
# Until a termination, pessimism only slows the actor. Then overestimating a state is costly.
CONTINUING_PESSIMISM, TERMINATING_PESSIMISM = 0.25, 1.0


class Regime(enum.IntEnum):
    CONTINUING = 0  # no episode has terminated
    TERMINATING = 1
    MYOPIC = 2  # continuing, and `MyopiaDetector` has found the horizon too short
    INITIAL_CONTINUING = 3  # the last two are those from which the horizon grows
    INITIAL_TERMINATING = 4


class TdTargetConfig(NamedTuple):
    """How TD targets are formed. Each field has the shape [task]."""

    n_steps: Array
    gamma: Array
    pessimism_weight: Array  # 1 takes the minimum of two critics, and 0 their mean


class OffPolicyStatistics(NamedTuple):
    """What an off-policy agent observes of one task, beyond the statistics of every agent."""

    rewards: RobustRewardStatistics
    myopia: MyopiaDetector
    offset_value: Array  # the latest `RewardProfile.compute_offset_value`

    @classmethod
    def create_empty(cls, env_count: int) -> "OffPolicyStatistics":
        myopia = MyopiaDetector.create_empty(env_count)
        return cls(RobustRewardStatistics.create_empty(), myopia, np.zeros(()))

    def add_rollout(
        self, rollout: Transition, reward_std: Array, detects_myopia: bool
    ) -> "OffPolicyStatistics":
        myopia = self.myopia.add_rollout(rollout, reward_std) if detects_myopia else self.myopia
        return self._replace(rewards=self.rewards.add_rewards(rollout.reward), myopia=myopia)


def compute_reward_profile(state: State, task_index: int) -> RewardProfile:
    """Return the profile of a task's rewards, including any penalty on its costs."""
    return RewardProfile.from_statistics(
        state.compute_penalized_reward_statistics(task_index),
        state.off_policy_statistics[task_index].rewards,
        state.termination_counts[task_index],
    )


def update_value_normalizer(
    state: State, task_index: int, gamma: Array, has_hindsight: bool
) -> tuple[Normalizer, OffPolicyStatistics]:
    """Return a task's value normalizer for its latest statistics, and those statistics.

    The normalizer's mean follows the value of a reward offset at once. TD learning would take
    thousands of updates, during which the drift would hide the differences between actions.
    """
    profile = compute_reward_profile(state, task_index)
    previous = state.weights.value_scaling[task_index]
    statistics = state.off_policy_statistics[task_index]
    is_pretrained = bool(state.pretrained_obs_statistics)
    normalizer = profile.update_normalizer(previous, gamma, is_pretrained, has_hindsight)
    offset_value = profile.compute_offset_value(gamma)
    # Loaded critics have already learned the offset's value.
    is_loaded = (statistics.rewards.rollout_count == 1) & (previous.std > 0)
    mean = normalizer.mean + ~is_loaded * (offset_value - statistics.offset_value)
    return (
        normalizer._replace(mean=mean.astype(np.float32)),
        statistics._replace(offset_value=offset_value),
    )


def create_td_settings(
    task: TaskSpec,
    *,
    gamma: float | None,
    n_steps: int | None,
    has_hindsight: bool,
    adapts_horizon: bool,
) -> dict[str, np.ndarray]:
    """Return "gamma" and "n_steps" for `task`, each as [regime].

    Args:
        task: Supplies the episode limit and the action space.
        gamma: The user's discount factor, or None.
        n_steps: The user's length of TD targets, or None.
        has_hindsight: Whether the task's goals are relabeled.
        adapts_horizon: Whether the default horizon grows with the steps.
    """
    terminating = np.clip((task.episode_limit or 0) / 5, DEFAULT_HORIZON, MAX_TERMINATING_HORIZON)
    myopic = np.clip(task.episode_limit or MAX_HORIZON, DEFAULT_HORIZON, MAX_HORIZON)
    fraction = INITIAL_HORIZON_FRACTION if adapts_horizon else 1
    horizons = np.array(
        [DEFAULT_HORIZON, terminating, myopic, fraction * DEFAULT_HORIZON, fraction * terminating]
    )
    if has_hindsight:
        horizons[:] = HINDSIGHT_HORIZON
    # Longer targets propagate distant rewards faster, but add bias from older policies.
    lengths = np.full(len(Regime), DEFAULT_MAX_N_STEPS)
    lengths[Regime.CONTINUING] = 1
    # Discrete actions that were chosen for another goal soon undo the progress to this one.
    if n_steps or (has_hindsight and task.discrete_action_sizes):
        lengths[:] = n_steps or 1
    gammas = 1 - 1 / horizons if gamma is None else np.full(len(Regime), gamma, np.float64)
    return {"gamma": gammas, "n_steps": lengths}


def compute_td_target_config(model: Model, state: State, is_n_steps_set: bool) -> TdTargetConfig:
    """Return the configuration for the regime that each task is in now."""
    xp = state.termination_counts.__array_namespace__()
    has_terminated = state.termination_counts > 0
    pessimism_weight = xp.where(
        has_terminated, np.float32(TERMINATING_PESSIMISM), np.float32(CONTINUING_PESSIMISM)
    )
    if "gamma" not in state.hyperparameters:  # it is 0
        shape = has_terminated.shape
        return TdTargetConfig(np.ones(shape, int), np.zeros(shape), pessimism_weight)
    is_myopic = xp.stack([each.myopia.is_myopic for each in state.off_policy_statistics])

    def select_regime(values: Array, continuing: Regime, terminating: Regime) -> Array:
        continuing_values = xp.where(is_myopic, values[Regime.MYOPIC], values[continuing])
        return xp.where(has_terminated, values[terminating], continuing_values)

    gammas, lengths = state.hyperparameters["gamma"], state.hyperparameters["n_steps"]
    final = select_regime(gammas, Regime.CONTINUING, Regime.TERMINATING)
    initial = select_regime(gammas, Regime.INITIAL_CONTINUING, Regime.INITIAL_TERMINATING)
    progress = xp.minimum(state.schedule_step / _compute_growth_steps(model), 1)
    # The horizon 1 / (1 - gamma) is interpolated, in a form that allows a gamma of 1.
    denominator = (1 - final) + progress * (final - initial)
    weight = progress * (1 - initial) / xp.maximum(denominator, 1e-12)
    gamma = initial + weight * (final - initial)

    n_steps = select_regime(lengths, Regime.CONTINUING, Regime.TERMINATING)
    if not is_n_steps_set:  # a longer target would charge an action for later exploration
        profiles = [compute_reward_profile(state, index) for index in range(len(model.tasks))]
        n_steps = xp.where(xp.stack([each.has_rare_penalties for each in profiles]), 1, n_steps)
    return TdTargetConfig(n_steps, gamma, pessimism_weight)


def _compute_growth_steps(model: Model) -> np.ndarray:
    pair_counts = np.array([task.obs_size * task.action_size for task in model.tasks], np.float32)
    return np.minimum(GROWTH_STEPS_PER_DIMENSION_PAIR * pair_counts, MAX_GROWTH_STEPS)
