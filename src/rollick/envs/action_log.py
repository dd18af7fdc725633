"""The seeds, actions and attribute changes that reproduce the episodes in progress.

They restore the environments when a run resumes, and when a Ray worker is replaced.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rollick.envs.attributes import Attributes
from rollick.envs.pools.base import EnvPool
from rollick.envs.spec import ObservationBatch

MAX_LOGGED_STEPS = 10_000  # of one environment
MAX_LOG_BYTES = 2**26
MAX_CHUNK_COUNT = 256  # more chunks are merged, so that appending stays fast


class EnvReset(NamedTuple):
    env_index: int
    seed: int
    step_offset: int  # the number of the rollout's time steps that preceded the reset


class ReplayedEpisodes(NamedTuple):
    obs: ObservationBatch  # the latest observations
    returns: np.ndarray  # [env], of the steps so far


class ActionLog(NamedTuple):
    """Its arrays are never modified, so a log is its own snapshot."""

    seeds: np.ndarray  # [env], of the latest reset
    reset_steps: np.ndarray  # [env], the value of `step_count` at that reset
    step_count: int  # time steps, in each of which all environments act
    action_chunks: tuple[np.ndarray, ...]  # the latest actions, each as [time, env, action]
    # Each with the value of `step_count` at which it was set, after any resets at that value.
    # Those that precede every episode in progress are merged into one entry, at step -1.
    attribute_changes: tuple[tuple[int, Attributes], ...] = ()

    @classmethod
    def from_seeds(cls, seeds: Sequence[int], attributes: Attributes | None = None) -> "ActionLog":
        """Return the log of environments with `attributes` that were just reset with `seeds`."""
        changes = ((-1, dict(attributes)),) if attributes else ()
        return cls(np.array(seeds, np.int64), np.zeros(len(seeds), np.int64), 0, (), changes)

    @property
    def attributes(self) -> dict[str, Any]:
        """The latest value of each attribute that has been set."""
        return _merge_changes(self.attribute_changes)

    @property
    def is_complete(self) -> bool:
        """Whether the log reaches back to the start of every episode in progress."""
        return bool(sum(map(len, self.action_chunks)) >= self.step_count - self.reset_steps.min())

    def append_attributes(self, attributes: Attributes) -> "ActionLog":
        """Return the log after `attributes` were set in all environments."""
        first_logged_step = self.step_count - sum(map(len, self.action_chunks))
        first_step = max(first_logged_step, self.reset_steps.min())  # that a replay can reach
        earlier = [change for change in self.attribute_changes if change[0] < first_step]
        later = self.attribute_changes[len(earlier) :]
        changes = (-1, _merge_changes(earlier)), *later, (self.step_count, attributes)
        return self._replace(attribute_changes=changes)

    def append_envs(self, seeds: Sequence[int]) -> "ActionLog":
        """Return the log with further environments, which have just been reset with `seeds`."""
        padding = (0, 0), (0, len(seeds)), (0, 0)
        return self._replace(
            seeds=np.append(self.seeds, seeds),
            reset_steps=np.append(self.reset_steps, [self.step_count] * len(seeds)),
            action_chunks=tuple(np.pad(chunk, padding) for chunk in self.action_chunks),
        )

    def select_first_envs(self, env_count: int) -> "ActionLog":
        """Return the log of the first `env_count` environments."""
        return self._replace(
            seeds=self.seeds[:env_count],
            reset_steps=self.reset_steps[:env_count],
            action_chunks=tuple(chunk[:, :env_count] for chunk in self.action_chunks),
        )

    def append_rollout(self, actions: np.ndarray, resets: Sequence[EnvReset]) -> "ActionLog":
        """Return the log after `actions`, [time, env, action], less what it no longer needs."""
        seeds, reset_steps = self.seeds.copy(), self.reset_steps.copy()
        for reset in resets:
            seeds[reset.env_index] = reset.seed
            reset_steps[reset.env_index] = self.step_count + reset.step_offset
        step_count = self.step_count + len(actions)
        required_steps = step_count - int(reset_steps.min())
        if required_steps > min(MAX_LOGGED_STEPS, MAX_LOG_BYTES // actions[0].nbytes):
            return ActionLog(seeds, reset_steps, step_count, (), self.attribute_changes)
        chunks = (*self.action_chunks, actions)
        excess_steps = sum(map(len, chunks)) - required_steps
        while chunks and excess_steps >= len(chunks[0]):
            excess_steps, chunks = excess_steps - len(chunks[0]), chunks[1:]
        if len(chunks) > MAX_CHUNK_COUNT:
            chunks = (np.concatenate(chunks)[excess_steps:],)
        return ActionLog(seeds, reset_steps, step_count, chunks, self.attribute_changes)

    def replay_episodes(self, pool: EnvPool, env_indices: Sequence[int]) -> ReplayedEpisodes | None:
        """Reset the instances with the logged seeds, and repeat the logged actions and changes.

        Args:
            pool: Contains the instances.
            env_indices: The index in `pool` of each logged environment.

        Returns:
            None if the log is incomplete or the environment diverged: an episode ended early, or
            an action was no longer legal.
        """
        if not self.is_complete:
            return None
        actions = [row for chunk in self.action_chunks for row in chunk]
        first_logged_step = self.step_count - len(actions)
        index_array, returns = np.array(env_indices), np.zeros(len(env_indices))
        obs, changes = pool.spec.create_zero_obs(len(env_indices)), list(self.attribute_changes)

        def apply_changes_before(step: int) -> None:
            while changes and changes[0][0] < step:
                pool.assign_attributes(changes.pop(0)[1])

        for time_step in range(self.reset_steps.min(), self.step_count + 1):
            apply_changes_before(time_step)
            if len(starting := np.flatnonzero(self.reset_steps == time_step)):
                seeds = self.seeds[starting].tolist()
                first_obs = pool.reset_training_envs(index_array[starting].tolist(), seeds)
                obs.assign_rows(starting, first_obs)
            apply_changes_before(time_step + 1)
            if time_step == self.step_count:
                break
            active = np.flatnonzero(self.reset_steps <= time_step)
            active_actions = actions[time_step - first_logged_step][active]
            if not pool.spec.are_actions_legal(obs.select_rows(active), active_actions):
                return None
            step = pool.step_envs(index_array[active].tolist(), active_actions)
            obs.assign_rows(active, step.next_obs)
            returns[active] += step.reward
            if len(finished := active[step.terminated | step.truncated]):
                if not pool.is_synchronous:  # only a vector environment's log spans episodes
                    return None
                first_obs = pool.reset_finished_envs(index_array[finished].tolist(), ())
                obs.assign_rows(finished, first_obs)
                returns[finished] = 0
        return ReplayedEpisodes(obs, returns)


def _merge_changes(changes: Sequence[tuple[int, Attributes]]) -> dict[str, Any]:
    return {name: value for _, attributes in changes for name, value in attributes.items()}
