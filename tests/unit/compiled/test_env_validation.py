"""An invalid JAX environment raises an `Error` that names the cause."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.compiled_envs import ConstantRewardEnv, FaultInjectionEnv, ImageGoalEnv

import rollick

FAULT_STEP = 137  # in the first of 16 environments, this is step 2177 of the run


class FloatImageEnv(ImageGoalEnv):
    def reset(self, key):
        state, obs = super().reset(key)
        return state, obs | {"image": obs["image"] / 255}


def inject_nan_obs(step_count, obs, reward, terminated):
    return step_count, jnp.where(step_count == FAULT_STEP, np.nan, obs), reward, terminated


def inject_infinite_reward(step_count, obs, reward, terminated):
    return step_count, obs, jnp.where(step_count == FAULT_STEP, np.inf, reward), terminated


def append_fifth_field(*fields):
    return *fields, False


def change_obs_shape(state, obs, reward, terminated):
    return state, jnp.zeros(2), reward, terminated


def change_reward_shape(state, obs, reward, terminated):
    return state, obs, jnp.zeros(2), terminated


def omit_obs(state, obs, reward, terminated):
    return state, None, reward, terminated


def change_state_shape(state, obs, reward, terminated):
    return obs, obs, reward, terminated


def change_state_structure(state, *other_fields):
    return (state, state), *other_fields


def branch_on_tracer(state, *other_fields):
    return (state, *other_fields) if state > 0 else None


def call_unbatchable_callback(state, *other_fields):
    return jax.pure_callback(abs, state, state), *other_fields


def assert_training_raises(env, message):
    with pytest.raises(rollick.Error, match=message):
        rollick.train(env, rollick.FQI(), steps=2304, envs=16)


@pytest.mark.parametrize(
    ("inject_fault", "message"),
    [
        (inject_nan_obs, r"\[0\] is NaN at step 2177 "),
        (inject_infinite_reward, "inf.*step 137 of environment 0"),
        (append_fifth_field, "fifth value.*must be an info dict"),
        (change_obs_shape, r"shape \(2,\), where \(1,\)"),
        (change_reward_shape, "reward has shape"),
        (omit_obs, "should be numbers"),
        (change_state_shape, "same structure and shapes"),
        (change_state_structure, "same structure and shapes"),
        (branch_on_tracer, r"(?s)Tracer.*test_env_validation"),
        (call_unbatchable_callback, "vectorized environment.*pure_callback"),
    ],
)
def test_invalid_step_result_raises_error(inject_fault, message):
    assert_training_raises(FaultInjectionEnv(inject_fault), message)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (FloatImageEnv(), "is an image, but .*float32"),
        (ConstantRewardEnv(episode_limit=0), "episode_limit must be"),
        (ConstantRewardEnv(action_space=None), "has no action_space"),
        ("compiled/Unknown", "Choose from compiled/CartPole"),
    ],
)
def test_invalid_env_definition_raises_error(env, message):
    assert_training_raises(env, message)
