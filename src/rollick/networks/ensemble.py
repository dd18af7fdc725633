"""Combines the actors of an ensemble into one action."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rollick.backend import compile_function
from rollick.networks.actor_output import ActorOutput
from rollick.networks.autoregressive import Conditioning
from rollick.networks.model import ActorWeights, Model, Weights
from rollick.types import Array

MAX_MEMBERS = 256


class EnsembleMember(NamedTuple):
    """A single-task model and its weights."""

    model: Model
    weights: Weights


def compute_ensemble_action(
    models: tuple[Model, ...],
    member_weights: tuple[ActorWeights, ...],
    obs: Array,
    noise: Array,
    mask: Array | None,
    recurrent_state: Array | None,
) -> Array:
    """Average the members' continuous actions, and sample discrete ones from summed probabilities.

    Args:
        models: The single-task model of each member.
        member_weights: The actor weights of each member.
        obs: Encoded observations of shape [batch, obs_size].
        noise: Shape [batch, noise_size], shared by all members.
        mask: The action mask, or None.
        recurrent_state: The members' states concatenated on axis 1, or None if none is recurrent.

    Returns:
        A packed `ActorOutput`, with the members' recurrent states concatenated.
    """
    is_bounded = np.array(models[0].tasks[0].is_action_bounded, bool)
    continuous_size = len(is_bounded)
    member_features, next_states = [], []
    states = split_recurrent_state(models, recurrent_state)
    for model, weights, state in zip(models, member_weights, states, strict=True):
        features, state = model.encode_step(weights, obs, state)
        member_features.append(features)
        if state is not None:
            next_states.append(state)

    def combine_members(previous_action: Array | None) -> Array:
        conditioning = [Conditioning(mask, previous_action)]
        continuous_sum, log_probs = jnp.float32(0), []
        for model, weights, features in zip(models, member_weights, member_features, strict=True):
            (policy,) = model.compute_distributions(weights.actor, [features], [mask], conditioning)
            continuous = model.squash_action(policy.sample_actions(noise))[:, :continuous_size]
            # Clip before averaging, so that an out-of-bounds action counts the same as the bound.
            continuous_sum += jnp.where(is_bounded, continuous.clip(-1, 1), continuous)
            log_probs.append(policy.log_probs)
        mixture = policy._replace(log_probs=jnp.log(sum(map(jnp.exp, log_probs))))
        discrete_actions = mixture.sample_actions(noise)[:, continuous_size:]
        return jnp.concatenate([continuous_sum / len(models), discrete_actions], 1)

    action = combine_members(None)
    if any(model.architecture.is_autoregressive for model in models):
        # Each pass fixes one more dimension, so all members condition on the ensemble's actions.
        dimension_count = len(models[0].tasks[0].discrete_action_sizes)
        action = jax.lax.fori_loop(1, dimension_count, lambda _, x: combine_members(x), action)
    next_state = jnp.concatenate(next_states, 1) if next_states else None
    log_prob = jnp.zeros(action.shape[0], np.float32)  # the batch size is symbolic during export
    return ActorOutput(action, action, log_prob, next_state).pack()


def split_recurrent_state(
    models: Sequence[Model], recurrent_state: Array | None
) -> list[Array | None]:
    """Return each model's columns of `recurrent_state`, or None for a feedforward model."""
    offsets = itertools.accumulate((model.recurrent_state_size for model in models), initial=0)
    return [
        recurrent_state[:, start:stop] if recurrent_state is not None and stop > start else None
        for start, stop in itertools.pairwise(offsets)
    ]


@functools.lru_cache(maxsize=16)
def compile_ensemble(models: tuple[Model, ...]) -> Callable[..., Array]:
    """Return a cached, compiled `compute_ensemble_action` with `models` bound."""
    return compile_function(functools.partial(compute_ensemble_action, models))
