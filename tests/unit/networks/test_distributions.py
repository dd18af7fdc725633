"""The action distribution, against SciPy."""

import numpy as np
import pytest
import scipy.special
import scipy.stats

from rollick.networks.distributions import ActionDistribution
from rollick.spaces.task_spec import TaskSpec

TASK = TaskSpec(1, (), (True,), (2, 3))
ROW_COUNT = 40_000
PROBABILITIES = scipy.special.softmax([1, 0]), scipy.special.softmax([0, 1, 2])

pytestmark = pytest.mark.xdist_group("action_distribution")


@pytest.fixture(scope="module")
def distribution():
    outputs = np.tile(np.float32([0.3, -1, 1, 0, 99, 0, 1, 2]), (ROW_COUNT, 1))  # 99 is padding
    return ActionDistribution.from_outputs(TASK, outputs, None)


@pytest.fixture(scope="module")
def normal(distribution):
    return scipy.stats.norm(0.3, np.exp(distribution.log_std[0, 0]))


@pytest.fixture(scope="module")
def actions(distribution):
    noise = TASK.draw_action_noise(np.random.default_rng(0), ROW_COUNT)
    return np.asarray(distribution.sample_actions(noise))


def test_sampled_actions_follow_distribution(actions, normal):
    assert scipy.stats.kstest(actions[:, 0], normal.cdf).pvalue > 0.001
    for indices, expected in zip(actions[:, 1:].astype(int).T, PROBABILITIES, strict=True):
        assert np.bincount(indices) / ROW_COUNT == pytest.approx(expected, abs=0.01)


def test_log_prob_matches_scipy(distribution, actions, normal):
    first, second = actions[:, 1:].astype(int).T
    discrete_probability = PROBABILITIES[0][first] * PROBABILITIES[1][second]
    expected = normal.logpdf(actions[:, 0]) + np.log(discrete_probability)
    np.testing.assert_allclose(distribution.log_prob(actions), expected, atol=1e-4)


def test_entropy_matches_scipy(distribution, normal):
    assert distribution.compute_continuous_entropy()[0] == pytest.approx(normal.entropy(), abs=1e-5)
    expected = sum(map(scipy.stats.entropy, PROBABILITIES))
    assert distribution.compute_discrete_entropy()[0] == pytest.approx(expected)


def test_log_barrier_is_mean_log_probability(distribution):
    expected = sum(np.log(probabilities).mean() for probabilities in PROBABILITIES)
    assert distribution.compute_log_barrier()[0] == pytest.approx(expected)


def test_zero_noise_gives_mode(distribution):
    mode = distribution.sample_actions(np.zeros((ROW_COUNT, 7)))[0]
    assert mode.tolist() == pytest.approx([0.3, 0, 2])
