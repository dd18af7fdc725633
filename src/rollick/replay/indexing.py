"""Index arithmetic that the host and device buffers share. It works on NumPy and JAX arrays."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rollick.replay.buffer import NStepTransition, SampleSpec, StoredTransition
from rollick.replay.random_source import RandomSource
from rollick.types import Array

# Maps (transition IDs, reward, terminated) to the reward and termination under other goals.
RewardRelabeler = Callable[[Array, Array, Array], tuple[Array, Array]]


class NStepReturn(NamedTuple):
    """The discounted rewards of consecutive transitions, from `first_ids` to `last_ids`."""

    first_ids: Array
    last_ids: Array
    reward: Array
    discount: Array

    def to_transition(self, rows: StoredTransition, obs: Array, next_obs: Array) -> NStepTransition:
        """Combine with the observations before the first step and after the last one."""
        return NStepTransition(
            obs=obs,
            action=gather_field(rows.action, self.first_ids),
            reward=self.reward,
            discount=self.discount,
            next_obs=next_obs,
            mask=gather_field(rows.mask, self.first_ids),
            next_mask=gather_field(rows.next_mask, self.last_ids),
        )


def draw_transition_ids(
    random_source: RandomSource, start_id: Array, end_id: Array, spec: SampleSpec
) -> Array:
    """Return IDs in [start_id, end_id) of shape `spec.shape`.

    They are uniform unless `spec.prefers_recent`. Then half of them are in the newest quarter, and
    the oldest transition is still half as likely as under uniform sampling.
    """
    if not spec.prefers_recent:
        return random_source.draw_integers(start_id, end_id, spec.shape)
    ages = random_source.draw_uniform(spec.shape) ** 2 * (end_id - start_id)
    return (end_id - 1 - ages.astype(int)).clip(min=start_id)


def gather_field(field: Array | None, transition_ids: Array) -> Array:
    """Return the entries of a [capacity, env, ...] field as [*transition_ids.shape, ...]."""
    if field is None:
        return None
    size = field.shape[0] * field.shape[1]
    return field.reshape(size, *field.shape[2:]).take(transition_ids % size, axis=0)


def compute_n_step_return(
    rows: StoredTransition,
    first_ids: Array,
    end_id: Array,
    spec: SampleSpec,
    relabel_rewards: RewardRelabeler | None = None,
) -> NStepReturn:
    """Sum the discounted rewards of up to `spec.n_steps` transitions (Sutton and Barto, eq. 7.1).

    A sum has fewer terms if it reaches a termination, a truncation or the newest row, or, with
    `spec.stops_before_exploration`, if the next action is exploratory.

    Args:
        rows: The buffer's storage, over [capacity, env].
        first_ids: The first transition of each sum, in any shape.
        end_id: One more than the newest transition ID.
        spec: Supplies `gamma`, `n_steps`, `max_n_steps`, `stops_before_exploration` and
            `multipliers`.
        relabel_rewards: Replaces rewards and terminations, for hindsight.

    Returns:
        Arrays with the shape of `first_ids`.
    """
    xp = first_ids.__array_namespace__()
    env_count = rows.reward.shape[1]
    gamma = xp.asarray(spec.gamma, np.float32)

    def gather_outcomes(ids: Array) -> tuple[Array, Array]:
        reward = gather_field(rows.reward, ids)
        if spec.multipliers is not None:
            reward = reward - gather_field(rows.costs, ids) @ spec.multipliers
        outcomes = reward, gather_field(rows.terminated, ids)
        return relabel_rewards(ids, *outcomes) if relabel_rewards else outcomes

    last_ids = first_ids
    total_reward, terminated = gather_outcomes(first_ids)
    discount = xp.full(first_ids.shape, gamma)
    for step in range(1, spec.max_n_steps):
        has_ended = terminated | gather_field(rows.truncated, last_ids)
        if relabel_rewards:  # the original episode may end where the relabeled one would not
            has_ended |= gather_field(rows.terminated, last_ids)
        next_ids = last_ids + env_count
        id_limit = end_id * (step < spec.n_steps)  # 0 masks the steps beyond `n_steps`
        continues = ~has_ended & (next_ids < id_limit)
        if spec.stops_before_exploration:
            continues &= gather_field(rows.is_exploratory, next_ids) == 0
        last_ids = last_ids + env_count * continues
        reward, terminated = gather_outcomes(last_ids)
        total_reward += continues * discount * reward
        discount = xp.where(continues, discount * gamma, discount)
    return NStepReturn(first_ids, last_ids, total_reward, discount * ~terminated)
