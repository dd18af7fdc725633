"""A replay buffer in host memory, which is allocated lazily and written in place."""

import copy
import functools
from typing import NamedTuple

import numpy as np

from rollick.networks.normalization import OBS_CLIP, Normalizer
from rollick.replay.buffer import (
    ReplayConfig,
    ReplaySample,
    SampleSpec,
    StoredTransition,
    compute_rollout_capacity,
)
from rollick.replay.frames import add_frames, create_frame_buffer, gather_pixels
from rollick.replay.hindsight import HindsightRelabeler, compute_episode_steps
from rollick.replay.indexing import compute_n_step_return, draw_transition_ids, gather_field
from rollick.replay.priorities import (
    HASH_BUCKET_COUNT,
    Priorities,
    draw_candidates,
    draw_weighted_indices,
    hash_states,
)
from rollick.replay.random_source import RandomSource
from rollick.replay.ring_buffer import MAX_BYTES, RingBuffer
from rollick.spaces.goals import GoalFunctions
from rollick.spaces.images import get_non_image_slices
from rollick.spaces.task_spec import TaskSpec
from rollick.types import Array, Transition


class HostReplayBuffer(NamedTuple):
    """A `ReplayBuffer` with every sampling feature. The fields of unused features are empty."""

    ring: RingBuffer  # of StoredTransition
    frames: tuple[RingBuffer, ...] = ()  # one for each image
    first_valid_row: Array | None = None  # the oldest row none of whose frames is overwritten
    priorities: Priorities | None = None
    state_counts: Array | None = None  # visits, by state hash
    best_transition_id: Array | None = None  # of the transition with the highest reward
    max_goal_rewards: Array | None = None  # of non-terminal and of terminal transitions

    @classmethod
    def create_empty(
        cls, task: TaskSpec, example_rollout: Transition, config: ReplayConfig
    ) -> "HostReplayBuffer":
        """Reserve `config.size` transitions, within `MAX_BYTES` plus `MAX_BYTES` for frames."""
        shape, rollout_size = example_rollout.reward.shape, example_rollout.reward.size
        example = _remove_pixels(task, example_rollout)._replace(
            frame_ids=tuple(
                np.zeros((*shape, 2, image.channel_count), np.int64) for image in task.images
            ),
            min_frame_ids=tuple(np.zeros(shape, np.int64) for _ in task.images),
            state_hash=np.zeros(shape, np.uint16) if config.has_state_counts else None,
        )
        if config.has_hindsight:
            example = example._replace(
                episode_step=np.zeros(shape, np.int32),
                goal_reward=np.zeros(shape, np.float32),
                goal_terminated=np.zeros(shape, bool),
            )
        rollout_count = compute_rollout_capacity(example, config.size)
        if task.images or config.has_hindsight:  # `add_rollout` reads the previous rollout
            rollout_count = max(rollout_count, 2)
        capacity = rollout_count * rollout_size
        return cls(
            ring=RingBuffer.create_empty(example, rollout_count * shape[0]),
            frames=tuple(
                create_frame_buffer(image, capacity, rollout_size, MAX_BYTES // len(task.images))
                for image in task.images
            ),
            first_valid_row=np.zeros((), np.int64) if task.images else None,
            priorities=Priorities.create_empty(capacity) if config.has_priorities else None,
            state_counts=(
                np.zeros(HASH_BUCKET_COUNT, np.float32) if config.has_state_counts else None
            ),
            best_transition_id=np.zeros((), np.int64) if config.keeps_best else None,
            max_goal_rewards=np.full(2, np.finfo(np.float32).min) if config.has_hindsight else None,
        )

    @property
    def env_count(self) -> int:
        return self.ring.rows.reward.shape[1]

    @property
    def transition_ids(self) -> range:
        """The IDs of the transitions that can be sampled."""
        first_row = self.ring.oldest_row if self.first_valid_row is None else self.first_valid_row
        end_row = self.ring.total_row_count
        return range(int(first_row) * self.env_count, int(end_row) * self.env_count)

    def add_rollout(
        self,
        task: TaskSpec,
        rollout: Transition,
        obs_normalizer: Normalizer,
        goal_functions: GoalFunctions | None,
    ) -> "HostReplayBuffer":
        buffer, rows = self.apply_pending_priorities(), _remove_pixels(task, rollout)
        new_ids = self.transition_ids.stop + np.arange(rollout.reward.size)
        if priorities := buffer.priorities:
            priorities.td_errors[self._get_storage_indices(new_ids)] = priorities.initial_priority
        if self.state_counts is not None:
            buffer, rows = buffer._count_states(task, rollout, rows, obs_normalizer)
        if self.max_goal_rewards is not None:
            buffer, rows = buffer._add_goal_fields(task, rollout, rows, goal_functions)
        if task.images:
            buffer, rows = buffer._add_frames(task, rollout, rows)
        buffer = buffer._replace(ring=self.ring.add_rows(rows))
        if task.images:
            buffer = buffer._drop_rows_with_evicted_frames()
        if self.best_transition_id is not None:
            buffer = buffer._update_best_transition(new_ids)
        return buffer

    def sample_batch(self, random_source: RandomSource, spec: SampleSpec) -> ReplaySample:
        first_ids, importance_weights = self.sample_indices(random_source, spec)
        rows, end_id = self.ring.rows, self.transition_ids.stop
        gather_next_obs = functools.partial(self.gather_observations, spec.task, is_next=True)
        relabeler = None
        if spec.hindsight_goal_count and spec.goal_functions:
            relabeler = HindsightRelabeler(
                rows, self.max_goal_rewards, gather_next_obs, spec, random_source, first_ids, end_id
            )
        # `n_steps` is never traced here, so no masked step has to be computed.
        spec = spec._replace(max_n_steps=int(spec.n_steps))
        n_step_return = compute_n_step_return(
            rows, first_ids, end_id, spec, relabeler.relabel_rewards if relabeler else None
        )
        obs = self.gather_observations(spec.task, first_ids, is_next=False)
        next_obs = gather_next_obs(n_step_return.last_ids)
        if relabeler:
            relabeler.relabel_goals(obs)
            relabeler.relabel_goals(next_obs)
        transitions = n_step_return.to_transition(rows, obs, next_obs)
        return ReplaySample(transitions, first_ids, importance_weights)

    def sample_indices(
        self, random_source: RandomSource, spec: SampleSpec
    ) -> tuple[Array, Array | None]:
        """Return transition IDs of shape `spec.shape` and, with priorities, importance weights."""
        stored_ids, importance_weights = self.transition_ids, None
        if self.priorities or self.state_counts is not None:
            sampled_ids, importance_weights = self._sample_weighted_indices(random_source, spec)
        else:
            sampled_ids = draw_transition_ids(
                random_source, stored_ids.start, stored_ids.stop, spec
            )
        if self.best_transition_id is not None:
            sampled_ids[..., 0] = self.best_transition_id
            if importance_weights is not None:
                importance_weights[..., 0] = 1
        return sampled_ids, importance_weights

    def gather_observations(self, task: TaskSpec, transition_ids: Array, is_next: bool) -> Array:
        """Return `obs`, or `next_obs` if `is_next`, with pixels, as [*ids.shape, obs_size]."""
        rows = self.ring.rows
        non_image_obs = gather_field(rows.next_obs if is_next else rows.obs, transition_ids)
        if not task.images:
            return non_image_obs
        obs = np.empty((*transition_ids.shape, task.obs_size), non_image_obs.dtype)
        obs[..., _get_non_image_columns(task)] = non_image_obs
        for image, ring, stored_ids in zip(task.images, self.frames, rows.frame_ids, strict=True):
            frame_ids = gather_field(stored_ids, transition_ids)[..., int(is_next), :]
            obs[..., image.columns] = gather_pixels(ring, image, frame_ids)
        return obs

    def update_priorities(
        self, transition_ids: Array, td_errors: Array | None
    ) -> "HostReplayBuffer":
        if not self.priorities:
            return self
        indices = self._get_storage_indices(transition_ids)
        return self._replace(priorities=self.priorities.queue_updates(indices, td_errors))

    def apply_pending_priorities(self) -> "HostReplayBuffer":
        return self._replace(priorities=self.priorities and self.priorities.apply_pending_updates())

    def copy_priorities(self) -> "HostReplayBuffer":
        return self._replace(priorities=copy.deepcopy(self.priorities))

    def _get_storage_indices(self, transition_ids: Array) -> Array:
        return transition_ids % self.ring.rows.reward.size

    def _get_newest_row(self, field: Array) -> Array:
        return field[(self.ring.total_row_count - 1) % len(field)]

    def _sample_weighted_indices(
        self, random_source: RandomSource, spec: SampleSpec
    ) -> tuple[Array, Array | None]:
        candidate_ids = draw_candidates(random_source, self.transition_ids, spec.shape)
        if self.priorities:
            priority_weights = self.priorities.compute_sampling_weights(
                self._get_storage_indices(candidate_ids), spec.priority_exponent
            )
        else:
            priority_weights = np.ones(len(candidate_ids), np.float32)
        weights = priority_weights
        if self.state_counts is not None:
            visit_counts = self.state_counts[gather_field(self.ring.rows.state_hash, candidate_ids)]
            weights = weights * visit_counts ** -float(spec.rarity_exponent)
        indices = draw_weighted_indices(random_source, weights, spec.shape)
        if not self.priorities:
            return candidate_ids[indices], None
        # The bias toward rare states is intended, so only that of priorities is corrected.
        importance_weights = 1 / priority_weights[indices]
        return candidate_ids[indices], importance_weights / importance_weights.mean()

    def _count_states(
        self, task: TaskSpec, rollout: Transition, rows: StoredTransition, normalizer: Normalizer
    ) -> tuple["HostReplayBuffer", StoredTransition]:
        assert self.state_counts is not None
        size = task.continuous_obs_size
        continuous = normalizer.normalize_values(rollout.obs[..., :size]).clip(-OBS_CLIP, OBS_CLIP)
        state_hash = hash_states(continuous, rollout.obs[..., size:])
        new_counts = np.bincount(state_hash.ravel(), minlength=HASH_BUCKET_COUNT)
        buffer = self._replace(state_counts=self.state_counts + new_counts.astype(np.float32))
        return buffer, rows._replace(state_hash=state_hash)

    def _add_goal_fields(
        self,
        task: TaskSpec,
        rollout: Transition,
        rows: StoredTransition,
        goal_functions: GoalFunctions | None,
    ) -> tuple["HostReplayBuffer", StoredTransition]:
        assert task.goals and goal_functions and self.max_goal_rewards is not None
        shape = rollout.reward.shape
        next_obs = rollout.next_obs.reshape(rollout.reward.size, -1)
        goals = next_obs[:, task.goals.achieved], next_obs[:, task.goals.desired]
        goal_reward = goal_functions.compute_reward(*goals).reshape(shape)
        goal_terminated = np.zeros(shape, bool)
        if goal_functions.compute_terminated:
            goal_terminated = goal_functions.compute_terminated(*goals).reshape(shape) > 0
        max_goal_rewards = [
            goal_reward[rollout.terminated == is_terminal].max(initial=previous_max)
            for is_terminal, previous_max in enumerate(self.max_goal_rewards)
        ]
        rows = rows._replace(
            episode_step=compute_episode_steps(rollout, self._get_next_episode_steps()),
            goal_reward=goal_reward,
            goal_terminated=goal_terminated,
        )
        return self._replace(max_goal_rewards=np.array(max_goal_rewards)), rows

    def _get_next_episode_steps(self) -> Array:
        if not self.ring.total_row_count:
            return 0
        rows = self.ring.rows
        has_ended = self._get_newest_row(rows.terminated) | self._get_newest_row(rows.truncated)
        return ~has_ended * (self._get_newest_row(rows.episode_step) + 1)

    def _add_frames(
        self, task: TaskSpec, rollout: Transition, rows: StoredTransition
    ) -> tuple["HostReplayBuffer", StoredTransition]:
        obs_pairs = np.stack([rollout.obs, rollout.next_obs], 2)
        images = zip(self.frames, task.images, self.ring.rows.frame_ids, strict=True)
        results = [
            add_frames(ring, image, obs_pairs, self._get_newest_row(stored_ids)[:, 1])
            for ring, image, stored_ids in images
        ]
        rows = rows._replace(
            frame_ids=tuple(result.frame_ids for result in results),
            min_frame_ids=tuple(
                np.full(rollout.reward.shape, result.min_frame_id) for result in results
            ),
        )
        return self._replace(frames=tuple(result.ring for result in results)), rows

    def _drop_rows_with_evicted_frames(self) -> "HostReplayBuffer":
        assert self.first_valid_row is not None
        first_row = max(int(self.first_valid_row), self.ring.oldest_row)
        for ring, min_frame_ids in zip(self.frames, self.ring.rows.min_frame_ids, strict=True):
            while min_frame_ids[first_row % len(min_frame_ids), 0] < ring.oldest_row:
                first_row += 1
        return self._replace(first_valid_row=np.array(first_row, np.int64))

    def _update_best_transition(self, new_ids: Array) -> "HostReplayBuffer":
        """Ties go to the newest transition, which is overwritten last."""
        assert self.best_transition_id is not None
        stored_ids = self.transition_ids
        if int(self.best_transition_id) in stored_ids:
            candidate_ids = np.r_[self.best_transition_id, new_ids]
        else:
            candidate_ids = np.arange(stored_ids.start, stored_ids.stop)
        rewards = gather_field(self.ring.rows.reward, candidate_ids)
        best_id = candidate_ids[rewards == rewards.max()].max()
        return self._replace(best_transition_id=np.array(best_id))


def _get_non_image_columns(task: TaskSpec) -> Array:
    return np.r_[*get_non_image_slices(task.images, task.obs_size)]


def _remove_pixels(task: TaskSpec, rollout: Transition) -> StoredTransition:
    rows = StoredTransition.from_rollout(rollout)
    if not task.images:
        return rows
    columns = _get_non_image_columns(task)
    return rows._replace(obs=rows.obs[..., columns], next_obs=rows.next_obs[..., columns])
