"""Every pool delivers the same `info` values, costs and attribute changes."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from support.collection import ClockEnv, CompiledClockEnv, assert_rollouts_equal, open_collector
from support.helpers import mark_extra

from rollick import Error, compiled
from rollick.collection import collector as collector_module


def create_vector_env(mode, wrapper=gym.vector.VectorWrapper, **kwargs):
    return wrapper(SyncVectorEnv([functools.partial(ClockEnv, **kwargs)] * 4, autoreset_mode=mode))


SOURCES = {
    "serial": lambda **kwargs: gym.wrappers.TimeLimit(ClockEnv(**kwargs), 100),
    "subprocess": ClockEnv,
    "compiled": CompiledClockEnv,
    "adapter": lambda **kwargs: compiled.to_gymnasium(CompiledClockEnv(**kwargs)),
    "list": functools.partial(
        create_vector_env, AutoresetMode.NEXT_STEP, gym.wrappers.vector.DictInfoToList
    ),
    **{mode.name: functools.partial(create_vector_env, mode) for mode in AutoresetMode},
}
POOL_KINDS = ["serial", "compiled", "NEXT_STEP", "SAME_STEP", "DISABLED"]


def open_kind(kind, metrics=None, cost_keys=None, **env_kwargs):
    source = functools.partial(SOURCES[kind], **env_kwargs)
    return open_collector(source, metrics, cost_keys, processes=1 + (kind == "subprocess"))


@pytest.mark.parametrize("kind", [*POOL_KINDS, "subprocess", "list", mark_extra("adapter")])
def test_costs_and_metrics_match_steps(kind):
    with open_kind(kind, {"load": "mean"}, ["fee", "load"], extra_info={"fee": 0.5}) as driver:
        for _ in range(3):
            rollout = driver.collect_rollout()
            t = rollout.next_obs[..., 0]
            np.testing.assert_array_equal(rollout.costs, np.stack([0 * t + 0.5, t], -1))
            expected_sums = np.stack([t / 2, t * (t + 1) / 2], -1)
            np.testing.assert_array_equal(rollout.episode_costs, expected_sums)
            np.testing.assert_array_equal(rollout.is_episode_end, t == 5)
        metrics = driver.collector.statistics.mean_recent_metrics
        assert metrics == {"load": 3, "fee": 2.5, "is_success": 1}
        assert driver.pool.get_seen_info_keys() == {"load", "fee", "is_success"}


@pytest.mark.parametrize("kind", ["serial", "SAME_STEP", mark_extra("compiled")])
def test_invalid_optional_value_is_ignored(kind):
    with open_kind(kind, extra_info={"cost": np.ones(2)}) as driver:
        assert driver.collect_rollout().costs is None
        assert driver.collector.statistics.mean_recent_metrics == {"is_success": 1}


@pytest.mark.parametrize("kind", ["serial", "DISABLED", "compiled"])
@pytest.mark.parametrize("value", ["high", mark_extra(np.nan)])
def test_invalid_requested_value_raises(kind, value):
    with (
        pytest.raises(Error, match=r"info\['fee'\] must be one finite number"),
        open_kind(kind, {"fee": "max"}, extra_info={"fee": value}) as driver,
    ):
        driver.collect_rollout()


def test_absent_cost_raises_with_seen_keys(monkeypatch):
    monkeypatch.setattr(collector_module, "MIN_STEPS_TO_REPORT_COSTS", 32)
    message = "never contained 'fee'.*'is_success', 'load'"
    with open_kind("serial", None, ["fee"]) as driver, pytest.raises(Error, match=message):
        driver.collect_rollout()


@pytest.mark.parametrize("kind", [*POOL_KINDS, mark_extra("subprocess")])
def test_attributes_reach_every_instance_and_resume_exactly(kind):
    options = {"length": 19} | ({} if kind == "compiled" else {"length_choices": 12})
    with open_kind(kind, None, ["load"], **options) as original:
        for level in 1.0, 2.0, np.float32(3), 4.0, 5.0:
            original.collector.set_env_attributes({"level": level})
            assert (original.collect_rollout().next_obs[..., 1] == level).all()
        with pytest.raises(Error, match="no attribute 'levle'"):
            original.collector.set_env_attributes({"level": 9.0, "levle": 1})
        with open_kind(kind, None, ["load"], **options) as resumed:
            resumed.resume_from(original)
            for _ in range(3):
                assert_rollouts_equal(resumed.collect_rollout(), original.collect_rollout())
            metrics = [each.collector.statistics.recent_metrics for each in (resumed, original)]
            assert metrics[0] == metrics[1]


def test_instance_created_later_gets_attributes():
    with open_kind("serial") as driver:
        driver.collector.set_env_attributes({"level": 7})
        assert driver.pool.reset_envs([6], [0]).rows.tolist() == [[0, 7, 7]]


@pytest.mark.parametrize("attributes", [{"level": print}, {"action_space": None}])
def test_attribute_that_cannot_be_restored_raises(attributes):
    with open_kind("serial") as driver, pytest.raises(Error, match="cannot"):
        driver.collector.set_env_attributes(attributes)


def test_compiled_attribute_is_traced_unless_code_branches_on_it():
    trace_log = []

    class LoggingEnv(CompiledClockEnv):
        def step(self, *arguments):
            trace_log.append(None)
            return super().step(*arguments)

    with open_collector(LoggingEnv) as driver:
        trace_counts = []
        for level in 1.5, 2.5, 3.5:
            driver.collector.set_env_attributes({"level": level, "mode": 1})
            assert (driver.collect_rollout().next_obs[..., 1] == -level).all()
            trace_counts.append(len(trace_log))
    assert len(set(trace_counts)) == 1
