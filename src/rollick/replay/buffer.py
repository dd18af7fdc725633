"""The interface of a replay buffer, and the records that it stores and returns.

A buffer contains the transitions of one task, as rows over [time, env]. A *transition ID* counts
transitions in order of arrival: `time * env_count + env`. IDs never wrap around.
"""

from typing import NamedTuple, Protocol, Self

import jax
import numpy as np

from rollick.networks.normalization import Normalizer
from rollick.replay.random_source import RandomSource, Shape
from rollick.replay.ring_buffer import MAX_BYTES
from rollick.spaces.goals import GoalFunctions
from rollick.spaces.task_spec import TaskSpec
from rollick.types import Array, Transition


class ReplayConfig(NamedTuple):
    """The capacity of a buffer, and the sampling features for which it keeps extra data."""

    size: int  # in transitions
    has_priorities: bool = False
    has_state_counts: bool = False
    keeps_best: bool = False
    has_hindsight: bool = False


class StoredTransition(NamedTuple):
    """A `Transition` without its pixels, over [time, env], plus the fields of optional features."""

    obs: Array
    action: Array
    is_exploratory: Array  # float32, as in checkpoint files; nonzero means True
    reward: Array
    next_obs: Array
    terminated: Array
    truncated: Array
    task_index: Array
    mask: Array | None
    next_mask: Array | None
    frame_ids: tuple[Array, ...] = ()  # for each image: [time, env, (obs, next_obs), channel]
    min_frame_ids: tuple[Array, ...] = ()  # for each image: a lower bound for this and later rows
    state_hash: Array | None = None  # index of `obs` into the state counts
    episode_step: Array | None = None  # the number of earlier steps in the same episode
    goal_reward: Array | None = None  # the term of `reward` that depends on the goal
    goal_terminated: Array | None = None  # the environment's `compute_terminated` for the goal
    costs: Array | None = None  # [time, env, cost]

    @classmethod
    def from_rollout(cls, rollout: Transition) -> "StoredTransition":
        """Return the fields of `rollout` that every buffer stores."""
        if rollout.is_exploratory is None:
            is_exploratory = np.zeros(rollout.reward.shape, np.float32)
        else:
            is_exploratory = rollout.is_exploratory.astype(np.float32)
        return cls(
            obs=rollout.obs,
            action=rollout.action,
            is_exploratory=is_exploratory,
            reward=rollout.reward,
            next_obs=rollout.next_obs,
            terminated=rollout.terminated,
            truncated=rollout.truncated,
            task_index=rollout.task_index,
            mask=rollout.mask,
            next_mask=rollout.next_mask,
            costs=rollout.costs,
        )


class NStepTransition(NamedTuple):
    """The TD target for `action` at `obs` is `reward + discount * value(next_obs)`."""

    obs: Array
    action: Array
    reward: Array  # the discounted sum over the steps
    discount: Array  # gamma to the power of the step count; 0 after a termination
    next_obs: Array
    mask: Array | None
    next_mask: Array | None


class SampleSpec(NamedTuple):
    """What to sample. The fields of type `Array` may be traced; the others are static."""

    task: TaskSpec
    shape: Shape  # the leading axes of each sampled field
    gamma: Array
    n_steps: Array = 1
    max_n_steps: int = 1  # the static upper limit on a traced `n_steps`
    stops_before_exploration: bool = False  # for the values of a greedy policy (Watkins, 1989)
    prefers_recent: bool = False  # without priorities or rarity: see `draw_transition_ids`
    priority_exponent: Array = 0
    rarity_exponent: Array = 0
    hindsight_goal_count: int = 0  # relabeled transitions for each original one, on average
    goal_functions: GoalFunctions | None = None  # None disables relabeling
    multipliers: Array | None = None  # [cost]; rewards become `reward - costs @ multipliers`


class ReplaySample(NamedTuple):
    """The result of `sample_batch`. Every array has the leading axes `SampleSpec.shape`."""

    transitions: NStepTransition
    transition_ids: Array  # of the first step of each
    importance_weights: Array | None  # they correct the bias of priorities


class ReplayBuffer(Protocol):
    """A tree of arrays whose methods return the next buffer."""

    @property
    def env_count(self) -> int:
        """The number of parallel environments in each row."""

    def add_rollout(
        self,
        task: TaskSpec,
        rollout: Transition,
        obs_normalizer: Normalizer,
        goal_functions: GoalFunctions | None,
    ) -> Self:
        """Append a rollout, and overwrite the oldest rows if the buffer is full.

        Args:
            task: The task that produced `rollout`.
            rollout: Transitions over [time, env].
            obs_normalizer: Standardizes observations for the state counts.
            goal_functions: The environment's goal functions, for hindsight.

        Returns:
            The new buffer. The old one may share its storage, and is then valid only for adding
            the same rollout again.
        """

    def sample_batch(self, random_source: RandomSource, spec: SampleSpec) -> ReplaySample:
        """Sample n-step transitions with replacement. The buffer must not be empty."""

    def update_priorities(self, transition_ids: Array, td_errors: Array | None) -> Self:
        """Queue the absolute TD errors of sampled transitions, if the buffer has priorities."""

    def apply_pending_priorities(self) -> Self:
        """Write the queued TD errors, which `add_rollout` also does."""

    def copy_priorities(self) -> Self:
        """Return a buffer whose priorities can be written without changing this one."""


def compute_rollout_capacity(example: StoredTransition, size: int) -> int:
    """Return how many rollouts like `example` fit in `size` transitions and in `MAX_BYTES`."""
    rollout_bytes = sum(field.nbytes for field in jax.tree.leaves(example))
    return max(1, min(size // example.reward.size, MAX_BYTES // rollout_bytes))
