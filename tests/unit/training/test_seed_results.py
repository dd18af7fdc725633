"""The statistics that summarize the scores of several seeds."""

import numpy as np
import pytest
import scipy.stats

from rollick.training.seed_results import compute_confidence_interval, compute_interquartile_mean


def test_interquartile_mean_ignores_outer_quartiles():
    assert compute_interquartile_mean(np.array([-1000, 1, 2, 3, 4, 6, 7, 1000])) == 3.75


def test_confidence_interval_of_equal_scores_has_zero_width():
    assert compute_confidence_interval([5.0, 5.0, 5.0]) == (5, 5)


def test_confidence_interval_matches_asymptotic_width():
    sample_count = 400
    scores = list(np.random.default_rng(0).normal(size=sample_count))
    lower_bound, upper_bound = compute_confidence_interval(scores)
    # The interquartile mean of n standard normal samples has a variance of 1.195 / n.
    expected_width = 2 * 1.96 * (1.195 / sample_count) ** 0.5
    assert lower_bound < 0 < upper_bound
    assert upper_bound - lower_bound == pytest.approx(expected_width, rel=0.2)


def test_confidence_interval_of_three_scores_is_students():
    expected = scipy.stats.ttest_1samp([1, 2, 6], 0).confidence_interval()
    assert compute_confidence_interval([1, 2, 6]) == pytest.approx(expected)


@pytest.mark.parametrize("seed_count", [2, 3, 5, 10])
def test_confidence_interval_covers_true_mean_with_few_seeds(seed_count):
    samples = np.random.default_rng(0).normal(size=(1000, seed_count))
    intervals = np.array([compute_confidence_interval(list(scores)) for scores in samples])
    assert 0.92 < np.mean((intervals[:, 0] < 0) & (intervals[:, 1] > 0)) < 0.98
