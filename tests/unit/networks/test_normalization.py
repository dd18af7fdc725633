"""Running statistics against NumPy's, and scaled observations against values worked by hand."""

import numpy as np

from rollick.networks.normalization import Normalizer, RunningMeanVariance
from rollick.spaces.images import ImageLayout
from rollick.spaces.task_spec import TaskSpec


def test_running_statistics_merge_exactly():
    rows = np.random.default_rng(0).normal(1000, 0.01, (100, 3))
    statistics = RunningMeanVariance.create_empty(3)
    for chunk in np.split(rows, [1, 30]):
        statistics = statistics.add_samples(chunk)
    np.testing.assert_allclose(statistics.mean, rows.mean(0))
    np.testing.assert_allclose(statistics.variance, rows.var(0))


def test_tail_is_logarithmic_beyond_three_standard_deviations():
    task = TaskSpec(1, (), (), (2,))
    obs = np.float32([[-2], [3], [3.5], [-7.5], [1e30]])
    expected = [-2, 3, 3 + np.log(2) / 2, -3 - np.log(10) / 2, 8]
    scaled = Normalizer.create_for_observations(task).scale_observations(task, obs)
    np.testing.assert_allclose(scaled[:, 0], expected, rtol=1e-6)


def test_normalizer_without_tail_start_clips():
    task, obs = TaskSpec(1, (), (), (2,)), np.float32([[7.5], [-9]])
    scaled = Normalizer.create_constant((1,), std=1).scale_observations(task, obs)
    assert scaled.tolist() == [[7.5], [-8]]


def test_pixels_are_clipped_and_other_columns_are_compressed():
    task = TaskSpec(66, (), (), (2,), images=(ImageLayout(1, 1, 8, 8, 1),))
    obs = np.full((1, 66), 7.5, np.float32)
    (scaled,) = Normalizer.create_for_observations(task).scale_observations(task, obs)
    tail_value = 3 + np.log(10) / 2
    np.testing.assert_allclose(scaled, [tail_value, *[7.5] * 64, tail_value], rtol=1e-6)
