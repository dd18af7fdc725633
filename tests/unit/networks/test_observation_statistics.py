"""Robust observation statistics, against the moments of the uncontaminated data."""

import tracemalloc

import jax
import numpy as np
import pytest
from support.helpers import create_rollout

from rollick.networks.normalization import Normalizer
from rollick.networks.observation_statistics import ObservationStatistics
from rollick.spaces.images import ImageLayout
from rollick.spaces.task_spec import TaskSpec

ROW_COUNT, ROLLOUT_SIZE = 12_800, 128


def to_rollout(rows, is_episode_end=False):
    rollout = create_rollout([0] * len(rows))
    return rollout._replace(obs=rows[:, None], truncated=np.full((len(rows), 1), is_episode_end))


def fit_normalizer(rows, rollout_size=ROLLOUT_SIZE, images=(), episode_length=np.inf):
    rows = np.asarray(rows, np.float32).reshape(len(rows), -1)
    task = TaskSpec(rows.shape[1], (), (), (2,), images=images)
    statistics = ObservationStatistics.create_empty(task)
    for start in range(0, len(rows), rollout_size):
        is_episode_end = (1 + start + np.arange(rollout_size)[:, None]) % episode_length == 0
        rollout = to_rollout(rows[start : start + rollout_size], is_episode_end)
        statistics = statistics.add_rollout(task, rollout)
    return statistics.update_normalizer(task, Normalizer.create_for_observations(task))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("rollout_size", [8, ROLLOUT_SIZE, ROW_COUNT])
def test_well_behaved_features_get_plain_moments(rng, rollout_size):
    steps = np.arange(ROW_COUNT)
    columns = [
        rng.normal(1000, 50, ROW_COUNT),
        rng.uniform(-1e-4, 1e-4, ROW_COUNT),
        100 * rng.integers(2, size=ROW_COUNT),
        steps,  # the clock of one long episode
        steps // 8 % 1000,  # the episode step of eight instances in phase
        steps // 512 % 7,  # constant within each rollout
        np.cumsum(rng.normal(size=ROW_COUNT)),
    ]
    rows = np.stack(columns, 1)
    normalizer = fit_normalizer(rows, rollout_size)
    np.testing.assert_allclose(normalizer.std, rows.std(0), rtol=0.05)
    assert (abs(normalizer.mean - rows.mean(0)) < 0.05 * rows.std(0)).all()


@pytest.mark.parametrize("sentinel", [1e6, -9999, 3e38])
@pytest.mark.parametrize("signal_std", [1e-4, 1, 50])
@pytest.mark.parametrize(("probability", "max_ratio"), [(0.001, 1.1), (0.2, 5)])
def test_sentinels_barely_change_scale(rng, sentinel, signal_std, probability, max_ratio):
    values = rng.normal(0, signal_std, ROW_COUNT)
    values[rng.random(ROW_COUNT) < probability] = values[0] = sentinel
    normalizer = fit_normalizer(values)
    assert 0.9 < normalizer.std[0] / signal_std < max_ratio
    assert abs(normalizer.mean[0]) < normalizer.std[0]


def test_burst_of_sentinels_longer_than_rollout_barely_changes_scale(rng):
    values = rng.normal(size=ROW_COUNT)
    values[5000:5200] = 1e6
    assert fit_normalizer(values).std[0] < 3


def test_scale_follows_permanent_shift(rng):
    values = rng.normal(size=ROW_COUNT) + 1000 * (np.arange(ROW_COUNT) > 2000)
    assert fit_normalizer(values).std[0] == pytest.approx(values.std(), rel=0.3)


def test_heavy_tails_keep_interquartile_range_near_one(rng):
    rows = np.stack([rng.standard_cauchy(ROW_COUNT), rng.lognormal(0, 4, ROW_COUNT)], 1)
    interquartile_ranges = np.subtract(*np.percentile(rows, [75, 25], axis=0))
    ratios = interquartile_ranges / fit_normalizer(rows).std
    assert ((ratios > 0.4) & (ratios < 5)).all()


@pytest.mark.parametrize("probability", [0.001, 0.02, 0.1])
@pytest.mark.parametrize(("size", "noise_std"), [(1, 0), (500, 0), (0.3, 1e-9)])
def test_rare_nonzero_value_is_scaled_to_about_two(rng, probability, size, noise_std):
    values = size * (rng.random(ROW_COUNT) < probability) + rng.normal(0, noise_std, ROW_COUNT)
    assert 1 < size / fit_normalizer(values).std[0] < 3


@pytest.mark.parametrize("row_count", [1024, ROW_COUNT])
def test_only_counters_that_outlast_episodes_are_ignored(rng, row_count):
    steps = np.arange(row_count)
    counters = [steps, 1e6 - steps, steps // 100, steps + rng.normal(0, 20, row_count)]
    others = [
        steps % 100,
        steps % (row_count // 2),
        steps > row_count // 2,
        rng.normal(2 * steps / row_count),  # it shifts as the policy improves
    ]
    rows = np.stack(counters + others, 1)
    ratios = fit_normalizer(rows, episode_length=100).std / rows.std(0)
    assert (ratios[:4] > 1e5).all() and (ratios[4:] < 1.5).all()


def test_constant_feature_keeps_its_units():
    normalizer = fit_normalizer(np.full(ROLLOUT_SIZE, 0.1))
    assert (normalizer.mean[0], normalizer.std[0]) == (np.float32(0.1), 1)


def test_float_image_has_one_scale_for_each_channel(rng):
    rows = rng.normal(size=(1024, 8, 8, 2)) * [1e-3, 100]
    std = fit_normalizer(rows, images=(ImageLayout(0, 1, 8, 8, 2, "float32"),)).std
    np.testing.assert_allclose(std.reshape(-1, 2), np.tile([1e-3, 100], (64, 1)), rtol=0.05)


def test_sentinel_pixels_barely_change_scale_of_unbounded_image(rng):
    rows = np.where(rng.random((1024, 64)) < 0.01, 1e6, rng.normal(size=(1024, 64)))
    image = ImageLayout(0, 1, 8, 8, 1, "float32", is_bounded=False)
    assert 0.9 < fit_normalizer(rows, images=(image,)).std[0] < 1.5


def test_traced_statistics_equal_those_on_host(rng):
    task = TaskSpec(3, (), (), (2,))
    rows = np.float32(rng.normal(size=(4, ROLLOUT_SIZE, 3)))
    rows[:, ::50, 0], rows[..., 1] = 3e38, rows[..., 1] > 2
    on_host = traced = ObservationStatistics.create_empty(task)
    add_traced = jax.jit(lambda statistics, rollout: statistics.add_rollout(task, rollout))
    for rollout in map(to_rollout, rows):
        on_host, traced = on_host.add_rollout(task, rollout), add_traced(traced, rollout)
    for expected, actual in zip(on_host, traced, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_statistics_of_large_observation_take_less_memory_than_rollout(rng):
    rows = rng.random((128, 50_000), np.float32)
    tracemalloc.start()
    normalizer = fit_normalizer(rows, len(rows))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < rows.nbytes
    np.testing.assert_allclose(normalizer.mean, rows.mean(0), atol=1e-5)
