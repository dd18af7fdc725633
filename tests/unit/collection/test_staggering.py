"""Instances with long episodes move out of phase, and no others do."""

import functools

import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TimeLimit
from support.collection import ClockEnv, CompiledClockEnv, assert_rollouts_equal, open_collector

from rollick.envs import staggering


@pytest.fixture
def short_thresholds(monkeypatch):
    """Divide the time scale by 16."""
    monkeypatch.setattr(staggering, "MIN_LONG_EPISODE_STEPS", 64)
    monkeypatch.setattr(staggering, "MAX_START_INTERVAL", 128)


def open_clock(length, **options):
    return open_collector(functools.partial(ClockEnv, length), None, ["load"], **options)


def test_long_episodes_are_covered_early_and_stay_out_of_phase(short_thresholds):
    with open_clock(500) as driver:
        rollouts = [driver.collect_rollout() for _ in range(80)]
        statistics = driver.collector.statistics
    # In phase, four instances would need 63 rollouts to reach the last step.
    assert len(np.unique([rollout.next_obs[..., 0] for rollout in rollouts[:48]])) > 490
    assert np.diff(np.sort(rollouts[-1].obs[0, :, 0])).min() > 50
    assert statistics.mean_recent_metrics["load"] == 500 * 501 / 2  # no abandoned episode counts
    for rollout in rollouts:
        t, continues = rollout.next_obs[..., 0], ~(rollout.terminated | rollout.truncated)[:-1]
        assert t.shape == (8, 4) and (t == rollout.obs[..., 0] + 1).all()
        assert (rollout.next_obs[:-1] == rollout.obs[1:])[continues].all()
        np.testing.assert_array_equal(rollout.episode_costs[..., 0], t * (t + 1) / 2)


def test_short_episodes_stay_in_phase(short_thresholds):
    with open_clock(64) as driver:
        assert not any(driver.collect_rollout().truncated.any() for _ in range(20))


@pytest.mark.parametrize("memory", [False, pytest.param(True, marks=pytest.mark.extra)])
@pytest.mark.parametrize("rollout_count", [9, 14, 25])
def test_resume_during_staggering_is_exact(short_thresholds, rollout_count, memory):
    with open_clock(300, memory=memory) as original, open_clock(300, memory=memory) as resumed:
        for index in range(rollout_count):
            original.collector.set_env_attributes({"level": index})
            original.collect_rollout()
        resumed.resume_from(original)
        for _ in range(25):
            assert_rollouts_equal(resumed.collect_rollout(), original.collect_rollout())


def test_vector_instances_abandon_their_first_episodes_and_resume_exactly(short_thresholds):
    def create_env():
        return SyncVectorEnv([lambda: TimeLimit(ClockEnv(1000), 200)] * 4)

    with (
        open_collector(create_env, None, ["load"]) as original,
        open_collector(create_env, None, ["load"]) as resumed,
    ):
        assert not any(original.collect_rollout().is_episode_end.any() for _ in range(14))
        resumed.resume_from(original)
        for _ in range(12):
            assert_rollouts_equal(rollout := resumed.collect_rollout(), original.collect_rollout())
    # After 208 steps. The episodes were cut at steps 200, 98, 132 and 166.
    assert rollout.next_obs[-1, :, 0].tolist() == [8, 110, 76, 42]
    assert resumed.collector.statistics.mean_recent_metrics == {"load": 200 * 201 / 2}
    assert resumed.collector.statistics.episode_count == 1


def test_compiled_instances_abandon_their_first_episodes_at_different_steps():
    with open_collector(CompiledClockEnv(length=15_000), rollout_steps=2**16) as driver:
        rollout = driver.collect_rollout()
        assert driver.collector.statistics.episode_count == 1
    assert rollout.truncated.sum(0).tolist() == [0, 1, 1, 1]
    assert np.diff(np.sort(rollout.obs[-1, :, 0])).min() > 500


@pytest.mark.parametrize("length", [1440, 2048, 8760, 20_000])
def test_start_intervals_spread_phases_over_the_episode(length):
    phases = np.sort(np.arange(16) * staggering.compute_start_interval(0, length) % length)
    assert np.diff([*phases, length]).max() < length / 8
