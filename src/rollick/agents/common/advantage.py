"""Generalized advantage estimation (Schulman et al., arXiv 1506.02438), at any reward scale."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rollick.networks.model import Model, Weights
from rollick.types import Array, Transition

MAX_BLOCK_OBS_ELEMENTS = 2**21  # observation elements that the networks process at once
# An action is rare if its negative log-probability exceeds the policy's entropy by this many nats.
RARE_ACTION_SURPRISAL = 1.5
OUTLIER_TD_ERROR_STDS = 3.0


class RolloutPredictions(NamedTuple):
    """The outputs of the networks on a rollout, each as [time, env]."""

    value: Array  # of `obs`
    next_value: Array  # of `next_obs`
    entropy: Array  # of the policy at `obs`


class AdvantageEstimate(NamedTuple):
    advantage: Array  # [time, env], with a mean of about zero
    value_error: Array  # [time, env]; the value target minus the corrected value
    value_correction: Array  # a scalar to add to every value


def advantages(
    steps: Transition, value: Array, next_value: Array, gamma: float, lam: float
) -> Array:
    """Compute generalized advantage estimates (GAE; Schulman et al., arXiv 1506.02438, eq. 16).

    The sum over later steps stops at a termination or a truncation. Only a termination discards
    `next_value`.

    Args:
        steps: A rollout, over [time, env].
        value: The value of `steps.obs`, as [time, env] or a scalar.
        next_value: The value of `steps.next_obs`, likewise.
        gamma: The discount factor.
        lam: GAE's lambda. 0 gives one-step TD errors, and 1 Monte Carlo returns minus `value`.

    Returns:
        The advantages, as [time, env].
    """
    return compute_gae(steps, value, next_value, gamma, gamma * lam)


def mask_deterministic_steps(rollout: Transition, advantage: Array) -> Array:
    """Zero `advantage` at actions that were not sampled, which would bias the policy gradient.

    Args:
        rollout: Transitions. Only a run with constraints has deterministic ones.
        advantage: The weights of the policy gradient, in the shape of `rollout.reward`.

    Returns:
        An array of the same shape.
    """
    return advantage if rollout.is_deterministic is None else advantage * ~rollout.is_deterministic


def compute_gae(
    rollout: Transition, value: Array, next_value: Array, gamma: Array, trace_decay: Array
) -> Array:
    """`advantages` at every step, given `trace_decay = gamma * lambda`."""
    td_errors = rollout.reward + jnp.where(rollout.terminated, 0, gamma * next_value) - value
    has_ended = rollout.terminated | rollout.truncated
    return accumulate_traces(td_errors, jnp.where(has_ended, 0, jnp.float32(trace_decay)))


def accumulate_traces(terms: Array, decays: Array) -> Array:
    """Return `sums`, where `sums[t] = terms[t] + decays[t] * sums[t + 1]` along the first axis."""

    def add_term(next_sum: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        term, decay = inputs
        total = term + decay * next_sum
        return total, total

    return jax.lax.scan(add_term, jnp.zeros_like(terms[0]), (terms, decays), reverse=True)[1]


def estimate_advantages(
    rollout: Transition,
    predictions: RolloutPredictions,
    value_offset: Array,
    gamma: Array,
    trace_decay: Array,
    outlier_bound: Array,
) -> AdvantageEstimate:
    """Compute GAE with two corrections, for reward offsets and for large penalties.

    An error that all values share, as a reward offset causes, takes TD learning hundreds of steps
    to remove, and meanwhile adds noise to the advantages. It is solved for directly, by
    LSTD(lambda) with a constant feature.

    If a rare action has an outlying negative TD error, the trace is cut before it, as in Watkins's
    Q(lambda). Neither the critic nor the earlier actions are then charged for the exploration, and
    the action's own advantage is bounded. Once an action is not rare, its penalties count in full.

    Args:
        rollout: Transitions over [time, env].
        predictions: With values in reward units, minus `value_offset`.
        value_offset: A scalar. It is separate so that a large one costs no float32 precision.
        gamma: The discount factor.
        trace_decay: `gamma * lambda`.
        outlier_bound: The bound on such an action's advantage, in standard deviations.
    """
    discounts = jnp.where(rollout.terminated, 0, gamma)
    centered_rewards = rollout.reward - (1 - discounts) * value_offset
    td_errors = centered_rewards + discounts * predictions.next_value - predictions.value

    is_typical = -rollout.log_prob - predictions.entropy < RARE_ACTION_SURPRISAL
    deviations = td_errors - _compute_masked_mean(td_errors, is_typical)
    td_std = jnp.sqrt(_compute_masked_mean(deviations**2, is_typical))
    is_kept = is_typical | (deviations >= -OUTLIER_TD_ERROR_STDS * td_std)
    is_cut = rollout.terminated | rollout.truncated | ~jnp.roll(is_kept, -1, 0)

    # Adding c to every value lowers each TD error by c * (1 - discount).
    traces = accumulate_traces(
        jnp.stack([td_errors, 1 - discounts], -1), jnp.where(is_cut, 0, trace_decay)[..., None]
    )
    advantage, sensitivity = traces[..., 0], traces[..., 1]
    mean_advantage = _compute_masked_mean(advantage, is_kept)
    mean_sensitivity = _compute_masked_mean(sensitivity, is_kept)
    correction = jnp.where(mean_sensitivity > 0, mean_advantage / mean_sensitivity, 0)
    # A mean that is small beside the remaining variance may be chance, so it is only partly used.
    variance = _compute_masked_mean((advantage - correction * sensitivity) ** 2, is_kept)
    correction *= mean_advantage**2 / (mean_advantage**2 + variance + 1e-30)
    correction *= advantage.size > 1  # one sample's error cannot be told from a shared one

    value_error = advantage - correction * sensitivity
    advantage = value_error
    if advantage.size > 1:
        advantage -= mean_advantage - correction * mean_sensitivity
    min_advantage = -outlier_bound * jnp.sqrt(_compute_masked_mean(advantage**2, is_kept))
    return AdvantageEstimate(
        advantage=jnp.where(is_kept, advantage, jnp.maximum(advantage, min_advantage)),
        value_error=jnp.where(is_kept, value_error, 0),
        value_correction=correction,
    )


def _compute_masked_mean(values: Array, mask: Array) -> Array:
    return jnp.where(mask, values, 0).sum() / jnp.maximum(mask.astype(values.dtype).sum(), 1)


def compute_rollout_predictions(
    model: Model, weights: Weights, rollout: Transition
) -> RolloutPredictions:
    """Evaluate the critic at `rollout.obs` and at `rollout.next_obs`, and the actor at `obs`.

    Args:
        model: The model of one task.
        weights: The weights of that task.
        rollout: Transitions over [time, env].

    Returns:
        The predictions, with normalized values.
    """

    def compute_values(obs: Array, recurrent_state: Array | None) -> tuple[Array, Any, Any]:
        features, recurrent_state = model.encode_step(weights.actor_weights, obs, recurrent_state)
        values = model.compute_state_values(weights.critics[0], [features])[0]
        return values, features, recurrent_state

    def compute_entropy(features: Any, mask: Array | None) -> Array:
        return model.distribution(0, weights.actor, features, mask).compute_entropy()

    shape = rollout.reward.shape
    fields = rollout.obs, rollout.next_obs, rollout.mask, rollout.recurrent_state
    if not model.tasks[0].images and rollout.obs.size <= MAX_BLOCK_OBS_ELEMENTS:
        obs, next_obs, mask, state = jax.tree.map(
            lambda field: jax.lax.collapse(field, 0, 2), fields
        )
        if state is None:
            values, features, _ = compute_values(jnp.concatenate([obs, next_obs]), None)
            value, next_value = jnp.split(values, 2)
            features = jax.tree.map(lambda field: field[: len(obs)], features)
        else:
            value, features, next_state = compute_values(obs, state)
            next_value = compute_values(next_obs, next_state)[0]
        outputs = value, next_value, compute_entropy(features, mask)
        return RolloutPredictions(*(output.reshape(shape) for output in outputs))

    # Large observations are processed one time step at a time, which copies none of the rollout,
    # and `next_obs` is encoded only if it is not the following `obs`.
    def compute_row(following_value: Array, inputs: Any) -> Any:
        obs, next_obs, mask, state, needs_next_obs = inputs
        value, features, next_state = compute_values(obs, state)
        next_value = jax.lax.cond(
            needs_next_obs, lambda: compute_values(next_obs, next_state)[0], lambda: following_value
        )
        return value, RolloutPredictions(value, next_value, compute_entropy(features, mask))

    inputs = *fields, rollout.truncated.any(1).at[-1].set(True)
    return jax.lax.scan(compute_row, jnp.zeros(shape[1], jnp.float32), inputs, reverse=True)[1]
