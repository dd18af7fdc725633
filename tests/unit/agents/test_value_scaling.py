"""The unit, offset and tail of off-policy values, against values worked by hand."""

import math

import jax
import numpy as np
import pytest

from rollick.agents.common.td_learning import compute_td_errors
from rollick.agents.common.value_scaling import RewardProfile, RobustRewardStatistics
from rollick.networks.normalization import Normalizer, RunningMeanVariance

NORMALIZER = Normalizer(np.float32(10), np.float32(3), tail_start=np.float32(2))
ORDINARY_REWARDS = np.random.default_rng(0).normal(0, 1, 4000)


def create_profile(rewards, termination_count=0):
    moments = RunningMeanVariance.create_empty().add_samples(rewards)
    robust = RobustRewardStatistics.create_empty().add_rewards(rewards)
    return RewardProfile.from_statistics(moments, robust, np.array(termination_count))


def test_values_are_linear_up_to_tail_start_and_then_exponential():
    values = NORMALIZER.denormalize_values(np.float32([1, -2, 4, -6]))
    assert values == pytest.approx([13, 4, 10 + 6 * math.e, 10 - 6 * math.e**2])


def test_td_gradient_in_tail_is_zero_at_mean_of_targets():
    targets = np.float32([0] * 9 + [-1000])

    def compute_loss(output):
        return (compute_td_errors(NORMALIZER, output * np.ones(10), targets) ** 2).mean()

    output_for_mean = -2 * (1 + math.log(100 / 2))
    assert jax.jit(jax.grad(compute_loss))(output_for_mean) == pytest.approx(0, abs=1e-4)


def test_ordinary_rewards_are_scaled_by_their_rms():
    profile = create_profile(ORDINARY_REWARDS + 1)
    assert profile.scale == pytest.approx(math.sqrt(2), rel=0.03)
    assert not (profile.offset or profile.has_rare_penalties)


@pytest.mark.parametrize("outlier", [-1e6, 1e6])
def test_outlier_leaves_scale_near_that_of_other_rewards(outlier):
    profile = create_profile(np.append(ORDINARY_REWARDS, outlier))
    assert 0.5 < profile.scale < 2
    assert profile.has_rare_penalties == (outlier < 0)


@pytest.mark.parametrize(("termination_count", "expected_value"), [(0, 1000), (4000, 100)])
def test_offset_is_moved_from_scale_to_value(termination_count, expected_value):
    profile = create_profile(ORDINARY_REWARDS + 100, termination_count)
    assert profile.scale == pytest.approx(1, rel=0.03)
    assert profile.compute_offset_value(0.9) == pytest.approx(expected_value, rel=1e-3)


def test_constant_reward_is_its_own_scale():
    profile = create_profile(np.full(100, -3.0))
    assert (profile.scale, profile.offset) == (3, 0)
