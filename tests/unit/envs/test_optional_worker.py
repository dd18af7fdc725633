"""A worker on an idle core changes no result, and is used only where that is certain."""

import os
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import acrobot
from support.collection import ClockEnv, assert_rollouts_equal, open_collector

from rollick import system
from rollick.envs import factory
from rollick.envs.pools import messages, optional_worker, subprocess
from rollick.envs.pools.serial import SerialEnvPool


@pytest.fixture(autouse=True)
def assume_worker_pays(monkeypatch):
    """Fix the two decisions that depend on timing."""
    monkeypatch.setattr(optional_worker, "has_idle_core", lambda: True)
    monkeypatch.setattr(factory, "MIN_RELATIVE_COST_FOR_IDLE_CORE", -float("inf"))
    monkeypatch.setattr(factory, "MIN_SECONDS_PER_REQUEST", float("inf"))


def get_workers(driver):
    return getattr(driver.pool, "workers", {})


def test_rollouts_equal_those_of_one_process_also_after_patching_the_module(monkeypatch):
    with (
        open_collector("Acrobot-v1", envs=5, processes=None) as shared,
        open_collector("Acrobot-v1", envs=5) as serial,
    ):
        for mass in 1.0, 2.0, 3.0:
            monkeypatch.setattr(acrobot.AcrobotEnv, "LINK_MASS_2", mass)
            for driver in shared, serial:
                driver.collector.set_env_attributes({"dt": mass / 10, "_max_episode_steps": 5})
            assert_rollouts_equal(shared.collect_rollout(), serial.collect_rollout())
        assert (len(get_workers(shared)), len(get_workers(serial))) == (1, 0)


@pytest.mark.parametrize("source", [ClockEnv, lambda: gym.make("Acrobot-v1")])
def test_user_code_stays_in_main_process(source):
    with open_collector(source, processes=None) as driver:
        assert not get_workers(driver)


def test_worker_starts_only_on_request():
    with factory.open_env("Acrobot-v1", 4, lambda _: 4, None) as handle:
        handle.pool.reset_envs(range(4), range(4))
        handle.pool.use_idle_core()  # too late: the instances exist
        assert not handle.pool.workers


def test_failed_worker_start_falls_back_to_main_process(monkeypatch):
    monkeypatch.setattr(subprocess, "_WORKER_SCRIPT", "raise SystemExit(1)")
    with open_collector("Acrobot-v1", processes=None) as driver:
        assert driver.collect_rollout() is not None and not get_workers(driver)


def test_env_that_draws_from_global_generator_gets_no_worker():
    class GlobalNoiseEnv(ClockEnv):
        def step(self, action):
            return super().step(np.random.random())

    with factory.open_env(GlobalNoiseEnv, 4, lambda _: 4, None) as handle:
        assert type(handle.pool) is SerialEnvPool


def test_single_core_is_never_idle(monkeypatch):
    monkeypatch.setattr(system, "get_cpu_count", lambda: 1)
    assert not system.has_idle_core()


@pytest.mark.skipif(sys.platform == "win32", reason="pipes cannot be polled")
def test_waiter_reports_timeout_and_then_data():
    read_descriptor, write_descriptor = os.pipe()
    with open(read_descriptor, "rb") as pipe, open(write_descriptor, "wb", 0) as writer:
        waiter = messages.PipeWaiter(pipe, may_spin=True)
        assert not any(waiter.wait_until_readable(0) for _ in range(5))
        writer.write(b"x")
        assert waiter.wait_until_readable(0)
