"""The scales of values and advantages, against values worked by hand."""

import math

import jax
import numpy as np
import pytest

import rollick
from rollick.agents.common import reward_scaling
from rollick.networks.normalization import Normalizer, RunningMeanVariance
from rollick.spaces.task_spec import TaskSpec
from rollick.types import Transition

update_value_normalizer = jax.jit(reward_scaling.update_value_normalizer)


def test_value_normalizer_moves_toward_targets_at_rate():
    normalizer, targets, variance = update_value_normalizer(
        Normalizer(0.0, 2.0), np.float32([1, 3]), 0.5
    )
    # The new mean is 1, and the targets' mean square deviation from it is 2.
    assert (normalizer.mean, targets.tolist(), variance) == (1, [0, 2], 1)
    assert normalizer.std == pytest.approx(math.sqrt((4 + 2) / 2), abs=1e-5)


def test_value_normalizer_is_reset_by_far_narrower_targets():
    normalizer, _, _ = update_value_normalizer(Normalizer(-50.0, 1e4), np.float32([59, 61]), 0.05)
    assert (normalizer.mean, normalizer.std) == pytest.approx((10, 1), abs=1e-5)


def test_advantage_peak_outweighs_later_rollouts_until_it_expires():
    update_scale, peak, weights = jax.jit(reward_scaling.update_advantage_scale), np.zeros(2), []
    for std in 1.0, 100.0, 1.0, 2.0, 1.0, 0.5:
        peak, weight = update_scale(peak, std, reward_scaling.ADVANTAGE_PEAK_STEPS // 2)
        weights.append(float(weight))
    assert weights == pytest.approx([1, 1, 0.01, 0.02, 1, 1])


@pytest.mark.parametrize(
    ("terminated_row", "variance", "expected_offset"),
    [([1, 1, 1, 1], 1, 100), ([1, 1, 1, 0], 1, 0), ([1], 1, 0), ([1, 1, 1, 1], 900, 0)],
)
def test_offset_is_removed_only_if_large_and_episode_length_is_fixed(
    terminated_row, variance, expected_offset
):
    agent, terminated = rollick.PPO(), np.array([[0] * len(terminated_row), terminated_row], bool)
    state = agent.init(agent.model((TaskSpec(1, (), (), (2,)),)), (), 0)
    rollout = Transition(**dict.fromkeys(Transition._fields) | {"terminated": terminated})
    state = state._replace(
        reward_statistics=(RunningMeanVariance(*np.float64([terminated.size, 100, variance])),),
        termination_counts=terminated.sum()[None],
        reward_scaling=(state.reward_scaling[0].count_terminations(rollout),),
    )
    assert reward_scaling.compute_reward_offset(state, 0) == expected_offset
    # The two steps of an episode have discounted sums of 1.5 and 1 times the offset.
    weights = reward_scaling.restore_reward_offset(state, [0.5])
    assert weights.value_scaling[0].mean == 1.25 * expected_offset
