"""A replay buffer of JAX arrays, with uniform n-step sampling. All its methods can be traced."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from rollick.errors import Error
from rollick.networks.normalization import Normalizer
from rollick.replay.buffer import (
    ReplayConfig,
    ReplaySample,
    SampleSpec,
    StoredTransition,
    compute_rollout_capacity,
)
from rollick.replay.indexing import compute_n_step_return, draw_transition_ids, gather_field
from rollick.replay.random_source import RandomSource
from rollick.replay.ring_buffer import RingBuffer
from rollick.spaces.goals import GoalFunctions
from rollick.spaces.task_spec import TaskSpec
from rollick.types import Array, Transition


class DeviceReplayBuffer(NamedTuple):
    """A pure `ReplayBuffer`. Donate it to a compiled function, or each call copies the storage.

    Transition IDs are int32, so it accepts 2**31 transitions in total.
    """

    ring: RingBuffer

    @classmethod
    def create_empty(
        cls, task: TaskSpec, example_rollout: Transition, config: ReplayConfig
    ) -> "DeviceReplayBuffer":
        """Allocate all the storage, with the capacity that a host buffer would have.

        Raises:
            Error: If `task` or `config` needs a feature that only the host buffer has.
        """
        is_requested = {
            "priorities": config.has_priorities,
            "rarity": config.has_state_counts,
            "keep_best": config.keeps_best,
            "hindsight": config.has_hindsight,
            "image observations": bool(task.images),
        }
        if unsupported := [name for name, value in is_requested.items() if value]:
            raise Error(
                f"The device replay buffer does not support {', '.join(unsupported)}. "
                "Disable the feature, or use the host replay buffer."
            )
        example = StoredTransition.from_rollout(example_rollout)
        capacity = compute_rollout_capacity(example, config.size) * len(example.reward)
        rows = jax.tree.map(
            lambda field: jnp.zeros_like(field, shape=(capacity, *field.shape[1:])), example
        )
        return cls(RingBuffer(rows, jnp.zeros((), jnp.int32)))

    @property
    def env_count(self) -> int:
        return self.ring.rows.reward.shape[1]

    def add_rollout(
        self,
        task: TaskSpec,
        rollout: Transition,
        obs_normalizer: Normalizer,
        goal_functions: GoalFunctions | None,
    ) -> "DeviceReplayBuffer":
        indices = self.ring.get_write_indices(len(rollout.reward))
        rows = jax.tree.map(
            lambda storage, field: storage.at[indices].set(field),
            self.ring.rows,
            StoredTransition.from_rollout(rollout),
        )
        return DeviceReplayBuffer(RingBuffer(rows, self.ring.total_row_count + len(indices)))

    def sample_batch(self, random_source: RandomSource, spec: SampleSpec) -> ReplaySample:
        rows = self.ring.rows
        end_id = self.ring.total_row_count * self.env_count
        start_id = jnp.maximum(end_id - rows.reward.size, 0)
        first_ids = draw_transition_ids(random_source, start_id, end_id, spec)
        n_step_return = compute_n_step_return(rows, first_ids, end_id, spec)
        obs = gather_field(rows.obs, first_ids)
        next_obs = gather_field(rows.next_obs, n_step_return.last_ids)
        return ReplaySample(n_step_return.to_transition(rows, obs, next_obs), first_ids, None)

    def update_priorities(
        self, transition_ids: Array, td_errors: Array | None
    ) -> "DeviceReplayBuffer":
        return self

    def apply_pending_priorities(self) -> "DeviceReplayBuffer":
        return self

    def copy_priorities(self) -> "DeviceReplayBuffer":
        return self
