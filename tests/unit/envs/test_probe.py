"""The start-up probe finds dependent instances, and accepts independent ones."""

import random

import gymnasium as gym
import numpy as np
import pytest
from support.dependent_envs import (
    FixedGeneratorEnv,
    GlobalGeneratorEnv,
    RecordedDaysEnv,
    SharedSimulatorEnv,
    UnseededCartPoleEnv,
)
from support.envs import AllFeaturesEnv, CounterEnv, FailingEnv, NonTerminatingEnv
from support.helpers import mark_extra

from rollick.envs.inspection import read_env_spec
from rollick.envs.probe import InstanceDependence, probe_env


def run_probe(create_env):
    return probe_env(create_env, read_env_spec(create_env(), create_env))


@pytest.mark.parametrize("uses_seed", [True, False])
def test_probe_finds_shared_simulator(uses_seed):
    assert run_probe(lambda: SharedSimulatorEnv(uses_seed)) is InstanceDependence.SHARED_STATE


def test_probe_finds_state_shared_through_class_attribute():
    class SharedClockEnv(CounterEnv):
        t = property(lambda self: clock[0], lambda self, value: clock.__setitem__(0, value))

    clock = [0]
    assert run_probe(SharedClockEnv) is InstanceDependence.SHARED_STATE


@pytest.mark.parametrize(
    "create_env",
    [
        RecordedDaysEnv,
        lambda: RecordedDaysEnv(day_count=2),
        lambda: RecordedDaysEnv(draw_noise=lambda env: env.np_random.random()),
        lambda: RecordedDaysEnv(draw_noise=lambda env: np.random.default_rng().random()),
        FixedGeneratorEnv,
    ],
)
def test_probe_finds_dependence_on_episode_order(create_env):
    assert run_probe(create_env) is InstanceDependence.EPISODE_ORDER


@pytest.mark.parametrize(
    "create_env",
    [
        CounterEnv,
        NonTerminatingEnv,
        GlobalGeneratorEnv,
        UnseededCartPoleEnv,
        lambda: AllFeaturesEnv(masks="info", goals=True, pixels=True),
        lambda: FailingEnv(3, lambda obs, *rest: (obs + 1, *rest)),
        lambda: FailingEnv(20, lambda *_: 1 / 0),
    ],
)
def test_probe_accepts_independent_instances(create_env):
    assert run_probe(create_env) is None


@pytest.mark.parametrize(
    "env_id",
    [
        "CartPole-v1",
        "Blackjack-v1",
        "Taxi-v4",
        "LunarLander-v3",
        "BipedalWalker-v3",
        "Hopper-v5",
        mark_extra("Humanoid-v5"),
    ],
)
def test_probe_accepts_gymnasium_envs(env_id):
    assert run_probe(lambda: gym.make(env_id)) is None


def test_probe_preserves_global_random_state():
    random.seed(5)
    expected = random.random()
    random.seed(5)
    probe_env(GlobalGeneratorEnv, read_env_spec(CounterEnv(), CounterEnv))
    assert random.random() == expected
