"""Running normalization wrappers become the identity."""

import contextlib

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

import rollick
from rollick.envs.normalization import disable_running_normalization


def create_pendulum():
    return gym.make("Pendulum-v1")


def add_normalization(env):
    env = wrappers.NormalizeObservation(env)
    env = wrappers.TransformObservation(env, lambda obs: obs.clip(-0.6, 0.6), env.observation_space)
    return wrappers.ClipReward(wrappers.NormalizeReward(env), -1, 1)


def add_vector_normalization(env):
    env = wrappers.vector.NormalizeReward(wrappers.vector.NormalizeObservation(env))
    return wrappers.vector.ClipReward(env, -1, 1)


def record_steps(env):
    env.reset(seed=0)
    steps = [env.step(np.ones(env.action_space.shape, np.float32)) for _ in range(20)]
    return [np.append(obs, reward).tolist() for obs, reward, *_ in steps]


@pytest.mark.parametrize(
    ("create_env", "create_raw_env"),
    [
        (lambda: add_normalization(create_pendulum()), create_pendulum),
        (
            lambda: SyncVectorEnv([lambda: add_normalization(create_pendulum())] * 2),
            lambda: SyncVectorEnv([create_pendulum] * 2),
        ),
        (
            lambda: add_vector_normalization(SyncVectorEnv([create_pendulum] * 2)),
            lambda: SyncVectorEnv([create_pendulum] * 2),
        ),
    ],
)
def test_disabled_wrappers_return_raw_values(create_env, create_raw_env):
    env = create_env()
    assert {"NormalizeObservation", "NormalizeReward"} < set(disable_running_normalization(env))
    assert record_steps(env) == record_steps(create_raw_env())


def test_other_outer_transforms_are_kept():
    env = wrappers.TransformReward(wrappers.NormalizeReward(create_pendulum()), lambda r: 2 * r)
    assert disable_running_normalization(env) == ["NormalizeReward"]
    assert record_steps(env)[0][-1] == 2 * record_steps(create_pendulum())[0][-1]


def test_frozen_statistics_are_kept():
    env = wrappers.NormalizeObservation(create_pendulum())
    record_steps(env)
    env.update_running_mean = False
    expected = record_steps(env)
    assert disable_running_normalization(env) == [] and record_steps(env) == expected


@pytest.mark.extra
def test_normalization_inside_async_vector_env_raises():
    env = AsyncVectorEnv(
        [lambda: gym.wrappers.NormalizeReward(gym.make("Pendulum-v1"))], context="spawn"
    )
    with contextlib.closing(env), pytest.raises(rollick.Error, match="Remove those wrappers"):
        disable_running_normalization(env)
