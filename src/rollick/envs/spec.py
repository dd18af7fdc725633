"""The static description of an environment, and the batches of observations that it implies."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rollick.envs.info import InfoSpec
from rollick.envs.masks import MaskSource
from rollick.spaces.actions import ActionCodec
from rollick.spaces.goals import GoalIndices
from rollick.spaces.observations import ObservationCodec
from rollick.spaces.task_spec import TaskSpec
from rollick.types import Array, Transition

MAX_REWARD = 1e12  # so that sums of squared returns fit in float32
ENV_FEATURES = "masks", "pixels", "goals"  # the optional features that are detected automatically
DEFAULT_MAX_EPISODE_STEPS = 10_000  # in evaluation, if the environment declares no limit


class ObservationBatch(NamedTuple):
    """Encoded observations and their action masks. Both fields have the same leading axes."""

    rows: Array  # [..., obs_codec.size]
    flat_mask: Array | None  # bool [..., sum(discrete_action_sizes)]; None without action masks

    @classmethod
    def stack_batches(cls, batches: Sequence["ObservationBatch"]) -> "ObservationBatch":
        """Stack `batches` along a new first axis."""
        rows, flat_masks = zip(*batches, strict=True)
        return cls(np.array(rows), None if flat_masks[0] is None else np.array(flat_masks))

    def select_rows(self, index: Any) -> "ObservationBatch":
        """Apply a NumPy index to the leading axes."""
        flat_mask = None if self.flat_mask is None else self.flat_mask[index]
        return ObservationBatch(self.rows[index], flat_mask)

    def assign_rows(self, index: Any, source: "ObservationBatch") -> None:
        """Overwrite the entries at a NumPy index with `source`, in place."""
        self.rows[index] = source.rows
        if self.flat_mask is not None:
            self.flat_mask[index] = source.flat_mask

    def copy_rows(self) -> "ObservationBatch":
        """Return a batch that shares no memory with this one."""
        flat_mask = None if self.flat_mask is None else self.flat_mask.copy()
        return ObservationBatch(self.rows.copy(), flat_mask)

    def to_stored_rows(self) -> np.ndarray:
        """Return the layout of checkpoints: each row followed by its mask, in the rows' dtype."""
        if self.flat_mask is None:
            return np.asarray(self.rows)
        return np.concatenate([self.rows, self.flat_mask], -1)


class RolloutCosts(NamedTuple):
    """The fields of `Transition` that constraints add."""

    costs: Array
    episode_costs: Array
    is_episode_end: Array


class EnvSpec(NamedTuple):
    """An environment's spaces, limits and optional features."""

    obs_codec: ObservationCodec
    action_codec: ActionCodec
    episode_limit: int | None
    reward_threshold: float | None
    mask_source: MaskSource | None = None
    goals: GoalIndices | None = None  # only if the environment also has `compute_reward`
    clips_rewards: bool = False  # for learning; scores are never clipped
    info: InfoSpec = InfoSpec()

    @property
    def task_spec(self) -> TaskSpec:
        """The part that networks and agents need."""
        task = TaskSpec.from_codecs(self.obs_codec, self.action_codec)
        return task._replace(episode_limit=self.episode_limit, goals=self.goals)

    @property
    def features(self) -> list[str]:
        """The members of `ENV_FEATURES` that are in use."""
        values = self.mask_source, self.obs_codec.images, self.goals
        return [name for name, value in zip(ENV_FEATURES, values, strict=True) if value]

    def create_zero_obs(self, *shape: int) -> ObservationBatch:
        """Return zeros with the leading axes `shape`. The masks allow no action."""
        rows = np.zeros((*shape, self.obs_codec.size), self.obs_codec.dtype)
        if not self.mask_source:
            return ObservationBatch(rows, None)
        mask_size = sum(self.action_codec.discrete_action_sizes)
        return ObservationBatch(rows, np.zeros((*shape, mask_size), bool))

    def split_stored_rows(self, stored_rows: np.ndarray) -> ObservationBatch:
        """Invert `ObservationBatch.to_stored_rows`."""
        if not self.mask_source:
            return ObservationBatch(stored_rows, None)
        rows, flat_mask = np.split(stored_rows, [self.obs_codec.size], -1)
        return ObservationBatch(rows, flat_mask.astype(bool))

    def get_action_mask(self, obs: ObservationBatch) -> Array | None:
        """Return the masks of a batch as [env, discrete dimension, action], or None."""
        return None if obs.flat_mask is None else self.action_codec.split_mask(obs.flat_mask)

    def are_actions_legal(self, obs: ObservationBatch, actions: np.ndarray) -> bool:
        """Return whether each row of `actions`, [env, action_size], is allowed by its mask."""
        if (mask := self.get_action_mask(obs)) is None:
            return True
        discrete_actions = actions[:, len(self.action_codec.is_action_bounded) :].astype(int)
        return bool(np.take_along_axis(mask, discrete_actions[..., None], 2).all())

    def draw_random_actions(self, rng: np.random.Generator, obs: ObservationBatch) -> np.ndarray:
        """Draw uniformly from the legal actions, as float32 [env, action_size].

        The number of random draws does not depend on the values in `obs`.
        """
        env_count, sizes = len(obs.rows), self.action_codec.discrete_action_sizes
        continuous_size = len(self.action_codec.is_action_bounded)
        actions = rng.uniform(-1, 1, (env_count, continuous_size + len(sizes)))
        if (mask := self.get_action_mask(obs)) is None:
            actions[:, continuous_size:] = rng.random((env_count, len(sizes))) * sizes // 1
        else:
            actions[:, continuous_size:] = (mask * (1 + rng.random(mask.shape))).argmax(-1)
        return actions.astype(np.float32)

    def create_rollout(
        self,
        *,
        task_index: int,
        obs: ObservationBatch,
        action: Array,
        log_prob: Array,
        reward: Array,
        next_obs: ObservationBatch,
        terminated: Array,
        truncated: Array,
        recurrent_state: Array | None,
        costs: RolloutCosts | None = None,
    ) -> Transition:
        """Assemble what agents learn from, with rewards clipped if `clips_rewards` is set.

        The arguments are NumPy or JAX arrays with the leading axes [time, env], and have the
        meanings of the fields of `Transition`.
        """
        reward = reward.astype(np.float32)
        mask = next_mask = None
        if obs.flat_mask is not None and next_obs.flat_mask is not None:
            mask = self.action_codec.split_final_mask(obs.flat_mask)
            next_mask = self.action_codec.split_final_mask(next_obs.flat_mask)
        is_deterministic = None
        if costs:
            is_deterministic = np.tile(
                self.select_deterministic_envs(reward.shape[1]), (len(reward), 1)
            )
        return Transition(
            obs=obs.rows,
            action=action,
            log_prob=log_prob,
            reward=reward.clip(-1, 1) if self.clips_rewards else reward,
            next_obs=next_obs.rows,
            terminated=terminated,
            truncated=truncated,
            task_index=np.full(reward.shape, task_index, np.int16),
            mask=mask,
            next_mask=next_mask,
            recurrent_state=recurrent_state,
            **(costs._asdict() if costs else {}),
            is_deterministic=is_deterministic,
        )

    def select_deterministic_envs(self, env_count: int) -> np.ndarray:
        """Return which instances act without exploration noise, as [env].

        Constraints apply to the deterministic policy, so a quarter of them measure its costs.
        """
        return (np.arange(env_count) % 4 == 1) & bool(self.info.cost_keys)
