"""Hindsight experience replay, "future" strategy (Andrychowicz et al., arXiv 1707.01495)."""

from collections.abc import Callable

import numpy as np

from rollick.replay.buffer import SampleSpec, StoredTransition
from rollick.replay.indexing import gather_field
from rollick.replay.random_source import RandomSource
from rollick.types import Array, Transition


class HindsightRelabeler:
    """Replaces the desired goal of sampled transitions with one achieved later in the episode."""

    def __init__(
        self,
        rows: StoredTransition,
        max_goal_rewards: Array,
        gather_next_obs: Callable[[Array], Array],
        spec: SampleSpec,
        random_source: RandomSource,
        first_ids: Array,
        end_id: int,
    ):
        """Draw the transitions to relabel, and their new goals.

        Args:
            rows: The buffer's storage.
            max_goal_rewards: The highest goal rewards of non-terminal and of terminal transitions.
            gather_next_obs: Maps transition IDs to their complete `next_obs`.
            spec: Supplies the task, `goal_functions` and `hindsight_goal_count`.
            random_source: Selects the transitions and the goals.
            first_ids: The sampled transition IDs.
            end_id: One more than the newest transition ID.
        """
        assert spec.task.goals and spec.goal_functions
        self._rows, self._max_goal_rewards = rows, max_goal_rewards
        self._gather_next_obs = gather_next_obs
        self._goal_indices, self._goal_functions = spec.task.goals, spec.goal_functions
        self._is_relabeled = (
            random_source.draw_integers(0, spec.hindsight_goal_count + 1, first_ids.shape) > 0
        )
        relabeled_ids = first_ids[self._is_relabeled]
        remaining_steps = _count_remaining_steps(rows.episode_step, relabeled_ids, end_id)
        step_offsets = random_source.draw_integers(0, remaining_steps + 1, relabeled_ids.shape)
        env_count = rows.reward.shape[1]
        self._goals = self._gather_achieved_goals(relabeled_ids + env_count * step_offsets)

    def relabel_goals(self, obs: Array) -> None:
        """Write the new desired goals into `obs`, of shape [*first_ids.shape, obs_size]."""
        desired = self._goal_indices.desired
        obs[self._is_relabeled, desired.start : desired.stop] = self._goals

    def relabel_rewards(
        self, transition_ids: Array, reward: Array, terminated: Array
    ) -> tuple[Array, Array]:
        """Update `reward` and `terminated` in place for the new goals, and return them.

        Only the terms that depend on the goal change: a crash keeps its penalty and still
        terminates the episode. All arguments have the shape of `first_ids`.
        """
        is_relabeled = self._is_relabeled
        relabeled_ids = transition_ids[is_relabeled]
        if not len(relabeled_ids):
            return reward, terminated
        achieved = self._gather_achieved_goals(relabeled_ids)
        old_reward = gather_field(self._rows.goal_reward, relabeled_ids)
        new_reward = self._goal_functions.compute_reward(achieved, self._goals)
        if self._goal_functions.compute_terminated:
            old_terminated = gather_field(self._rows.goal_terminated, relabeled_ids)
            new_terminated = self._goal_functions.compute_terminated(achieved, self._goals) > 0
        else:
            # A goal reward that only terminal transitions have reached is assumed to terminate.
            max_nonterminal, max_terminal = self._max_goal_rewards
            old_terminated = old_reward > max_nonterminal
            new_terminated = (new_reward > max_nonterminal) & (max_terminal > max_nonterminal)
        reward[is_relabeled] += new_reward - old_reward
        terminated[is_relabeled] = new_terminated | (terminated[is_relabeled] & ~old_terminated)
        return reward, terminated

    def _gather_achieved_goals(self, transition_ids: Array) -> Array:
        return self._gather_next_obs(transition_ids)[:, self._goal_indices.achieved]


def compute_episode_steps(rollout: Transition, first_episode_steps: Array) -> Array:
    """Return each transition's index within its episode, [time, env], given the first row's."""
    episode_steps = np.zeros(rollout.reward.shape, np.int32)
    episode_steps[0] = first_episode_steps
    continues = ~(rollout.terminated | rollout.truncated)
    for time in range(1, len(episode_steps)):
        episode_steps[time] = continues[time - 1] * (episode_steps[time - 1] + 1)
    return episode_steps


def _count_remaining_steps(episode_steps: Array, transition_ids: Array, end_id: int) -> Array:
    """Return how many later transitions of the same episode are stored, by binary search."""
    env_count = episode_steps.shape[1]
    start_steps = gather_field(episode_steps, transition_ids)

    def is_in_same_episode(offsets: Array) -> Array:
        later_ids = transition_ids + offsets * env_count
        is_consecutive = gather_field(episode_steps, later_ids) == start_steps + offsets
        return (later_ids < end_id) & is_consecutive

    counts = np.zeros_like(transition_ids)
    stride = 1
    while is_in_same_episode(counts + stride).any():
        stride *= 2
    while stride := stride // 2:
        counts += stride * is_in_same_episode(counts + stride)
    return counts
