"""An exploration bonus for novel observations, while the environment's reward is constant."""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np

from rollick.agents.base import State
from rollick.networks.model import Model, Weights
from rollick.networks.normalization import OBS_CLIP, Normalizer
from rollick.spaces.task_spec import TaskSpec
from rollick.types import Array, Transition

BONUS_DECAY_TERMINATIONS = 32


def compute_bonus_scale(state: State, task_index: int) -> Array:
    """Return the scale of a task's bonus, in [0, 1].

    It decays linearly over the first `BONUS_DECAY_TERMINATIONS` terminations. It is 0 once two
    rewards have differed, and for a positive constant reward, where surviving is already optimal.
    """
    rewards = state.reward_statistics[task_index]
    is_uninformative = (rewards.mean <= 0) & (rewards.variance <= 1e-12 * rewards.mean**2)
    decay = 1 - state.termination_counts[task_index] / BONUS_DECAY_TERMINATIONS
    return is_uninformative * decay.clip(min=0)


def remove_bonus_from_values(model: Model, state: State, gammas: Mapping[int, float]) -> Weights:
    """Return `state.weights` with values that exclude the bonus, where those are known exactly.

    While a task has a bonus, its reward is a constant r. If r is 0 or no episode has terminated,
    the TD fixed point without the bonus is r / (1 - gamma) in every state. A value normalizer with
    that mean and a `std` of 0 returns it whatever the critics predict.

    Args:
        model: Supplies the tasks.
        state: A state on the host.
        gammas: The discount factor, by task index, of each task for which the agent uses a bonus.
    """
    normalizers = list(state.weights.value_scaling)
    for task_index, gamma in gammas.items():
        task, rewards = model.tasks[task_index], state.reward_statistics[task_index]
        if not (task.continuous_obs_size and rewards.sample_count):
            continue
        is_value_constant = not (rewards.mean and state.termination_counts[task_index])
        if (multipliers := state.get_multipliers(task_index)) is not None and multipliers.any():
            continue  # the penalty differs between states
        if is_value_constant and compute_bonus_scale(state, task_index):
            # An undiscounted sum diverges, so it is limited to one episode.
            horizon = 1 / (1 - gamma) if gamma < 1 else task.episode_limit or rewards.sample_count
            value = np.array(rewards.mean * horizon, np.float32)
            normalizers[task_index] = Normalizer(value, np.zeros((), np.float32))
    return state.weights._replace(value_scaling=tuple(normalizers))


def compute_novelty(task: TaskSpec, obs_normalizer: Normalizer, obs: Array) -> Array:
    """Return the RMS z-score of each observation's continuous features, minus the batch's mean.

    Args:
        task: Supplies the number of continuous features. With none, the result is zero.
        obs_normalizer: The running mean and standard deviation.
        obs: Observations, as [..., obs_size].

    Returns:
        An array of shape [...].
    """
    if not task.continuous_obs_size:
        return np.zeros(obs.shape[:-1], np.float32)
    z_scores = obs_normalizer.normalize_values(obs[..., : task.continuous_obs_size])
    z_scores = z_scores.clip(-OBS_CLIP, OBS_CLIP)
    distances = (z_scores * z_scores).mean(-1) ** 0.5
    return distances - distances.mean()


def compute_visit_bonus(task: TaskSpec, rollout: Transition) -> Array:
    """Return how much rarer each `next_obs` is than its `obs`, for discrete observations.

    It is the log-ratio of their visit counts in `rollout`, averaged over the dimensions, and 0 for
    a termination. Following it makes the visits more uniform.

    Args:
        task: A task without continuous observations.
        rollout: Transitions over [time, env].

    Returns:
        An array of shape [time, env].
    """
    offsets = np.cumsum((0, *task.discrete_obs_sizes), dtype=np.int32)
    indices = jnp.stack([rollout.obs, rollout.next_obs]).astype(np.int32) + offsets[:-1]
    counts = jnp.ones(offsets[-1], np.float32).at[indices[1]].add(1)
    log_counts = jnp.log(counts[indices]).mean(-1)
    return jnp.where(rollout.terminated, 0, log_counts[0] - log_counts[1])
