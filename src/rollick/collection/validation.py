"""Stops a run at an invalid value from the environment or the learner."""

from typing import NamedTuple

import jax
import numpy as np

from rollick.envs.spec import MAX_REWARD, EnvSpec, ObservationBatch
from rollick.errors import Error
from rollick.spaces.observations import ObservationCodec


class InvalidValue(NamedTuple):
    row: int
    description: str  # such as "observation[2] is NaN"
    is_from_reset: bool = False


def find_invalid_value(
    obs_codec: ObservationCodec, obs_rows: np.ndarray, reward: np.ndarray | None = None
) -> InvalidValue | None:
    """Return the first invalid value in `obs_rows`, [row, obs], and `reward`, [row], if any."""
    invalid_obs = obs_codec.find_invalid_row(obs_rows)
    if reward is not None and not abs(reward).max() < MAX_REWARD:
        row = int(np.argmin(abs(reward) < MAX_REWARD))
        if not invalid_obs or row <= invalid_obs[0]:
            return InvalidValue(row, f"reward is {str(reward[row]).replace('nan', 'NaN')}")
    return InvalidValue(*invalid_obs) if invalid_obs else None


def validate_masks(spec: EnvSpec, obs: ObservationBatch, location: str) -> None:
    """Raise `Error`, naming `location`, unless every mask of `obs`, [row], allows an action."""
    mask = spec.get_action_mask(obs)
    if mask is not None and not mask.any(-1).all():
        raise create_empty_mask_error(location)


def validate_training_steps(
    spec: EnvSpec,
    *,
    obs: ObservationBatch,
    next_obs: ObservationBatch,
    reward: np.ndarray,
    previous_step_count: int,
    step_count: int | None = None,
) -> None:
    """Validate a finished rollout.

    Args:
        spec: The environment's.
        obs: As [time, env].
        next_obs: As [time, env].
        reward: As [time, env].
        previous_step_count: The task's steps before these.
        step_count: The number of steps that were taken, if the last time step is incomplete.

    Raises:
        Error: At the first invalid value, naming its step.
    """
    env_count = reward.shape[1]
    obs, next_obs, reward = jax.tree.map(
        lambda field: field.reshape(-1, *field.shape[2:])[:step_count], (obs, next_obs, reward)
    )
    if invalid := _find_invalid_step(spec, obs, next_obs, reward):
        step_index = previous_step_count + invalid.row
        if invalid.is_from_reset:
            location = f"on reset, after step {step_index}"
            raise create_invalid_value_error(invalid.description, location)
        raise create_invalid_step_error(
            invalid.description,
            step=step_index + 1,
            env_index=invalid.row % env_count,
            env_step=step_index // env_count + 1,
            env_count=env_count,
        )
    validate_masks(spec, obs, f"soon after step {previous_step_count}")


def validate_evaluation_steps(
    spec: EnvSpec,
    *,
    obs: ObservationBatch,
    next_obs: ObservationBatch,
    reward: np.ndarray,
    episode_step: np.ndarray,
) -> None:
    """Like `validate_training_steps`, for evaluation steps with the single leading axis [row]."""
    if invalid := _find_invalid_step(spec, obs, next_obs, reward):
        step = 0 if invalid.is_from_reset else episode_step[invalid.row]
        raise create_invalid_evaluation_error(invalid.description, step)
    validate_masks(spec, obs, "in an evaluation episode")


def validate_finite_weights(weights: object) -> None:
    """Raise `Error` if the pytree `weights` contains a NaN or an infinity."""
    leaves = [np.asarray(leaf).ravel() for leaf in jax.tree.leaves(weights)]
    if not np.isfinite(np.concatenate(leaves)).all():
        raise Error(
            "Learning diverged: the weights are no longer finite. Lower learning_rate, or look "
            "for extreme observations and rewards."
        )


def create_empty_mask_error(location: str) -> Error:
    """Return the error for a mask that allows no action."""
    return Error(
        f"The environment's action mask is missing or leaves no legal action {location}. Allow "
        "at least one at every step, or end the episode where there is none."
    )


def create_invalid_step_error(
    description: str, *, step: int, env_index: int, env_step: int, env_count: int
) -> Error:
    """Return the error for the task's `step`, which is step `env_step` of instance `env_index`."""
    detail = f" (step {env_step} of environment {env_index})" if env_count > 1 else ""
    return create_invalid_value_error(description, f"at step {step}{detail}")


def create_invalid_evaluation_error(description: str, episode_step: int) -> Error:
    """Return the error for a step of an evaluation episode. Step 0 is its reset."""
    if episode_step == 0:
        return create_invalid_value_error(description, "on reset, in evaluation")
    location = f"at step {episode_step:,} of an evaluation episode"
    return create_invalid_value_error(description, location)


def create_invalid_value_error(description: str, location: str) -> Error:
    """Return the error for an invalid observation or reward."""
    return Error(
        f"The environment's {description} {location}. Make it return finite observations from its "
        f"space, and rewards within ±{MAX_REWARD:g}."
    )


def _find_invalid_step(
    spec: EnvSpec, obs: ObservationBatch, next_obs: ObservationBatch, reward: np.ndarray
) -> InvalidValue | None:
    """An invalid `obs` that no invalid `next_obs` precedes came from a reset."""
    in_obs = find_invalid_value(spec.obs_codec, obs.rows)
    in_result = find_invalid_value(spec.obs_codec, next_obs.rows, reward)
    if in_obs and not (in_result and in_result.row < in_obs.row):
        return in_obs._replace(is_from_reset=True)
    return in_result
