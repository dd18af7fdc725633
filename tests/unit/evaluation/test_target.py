"""The error rates and the cost of the sequential test, on returns with known distributions."""

import numpy as np
import pytest
from scipy import stats

from rollick.evaluation.objective import Objective
from rollick.evaluation.score import Score
from rollick.evaluation.statistics import compute_bound
from rollick.evaluation.target import TargetTest

TEST = TargetTest.from_costs(
    Objective(), 0, step_count=50_000, episode_length=1000, step_cost=1, concurrent_count=1
)


def simulate_tests(true_mean):
    """Return the acceptance rate and the mean episode count, at a standard deviation of 1."""
    rng, episode_counts = np.random.default_rng(0), []

    def run_episodes(indices=range(4)):
        episode_counts.append(count := len(indices))
        return Score(tuple(rng.normal(true_mean, 1, count)), (1000,) * count, stochastic=False)

    results = [TEST.run_test(run_episodes, run_episodes)[1] for _ in range(300)]
    return np.mean(results), sum(episode_counts) / len(results)


def test_policy_far_below_target_costs_one_episode():
    assert simulate_tests(-4) == (0, 1)


def test_policy_far_above_target_costs_eight_episodes():
    assert simulate_tests(4) == (1, 8)


@pytest.mark.parametrize(
    ("true_mean", "low", "high"), [(-0.3, 0, 0.02), (0, 0, 0.12), (1, 0.75, 1)]
)
def test_acceptance_rate_near_target(true_mean, low, high):
    assert low <= simulate_tests(true_mean)[0] <= high


@pytest.mark.parametrize("count", [8, 32])
def test_confidence_bound_approximates_students_t(count):
    values = np.random.default_rng(0).normal(size=count)
    half_width = stats.t.ppf(stats.norm.cdf(1.75), count - 1) * stats.sem(values)
    assert compute_bound(values, 1.75) - values.mean() == pytest.approx(half_width, rel=0.03)
