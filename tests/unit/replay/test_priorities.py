"""Non-uniform sampling from the host buffer, against values worked by hand."""

import numpy as np
import pytest
from support.helpers import create_rollout
from support.replay import SCALAR_TASK, create_random_source, fill_buffer

from rollick.replay.buffer import ReplayConfig, SampleSpec

SAMPLE_COUNT = 40_000


def sample_indices(buffer, shape=(SAMPLE_COUNT,)):
    spec = SampleSpec(SCALAR_TASK, shape, gamma=0.5, priority_exponent=1, rarity_exponent=1)
    return buffer.sample_indices(create_random_source(), spec)


@pytest.fixture
def prioritized_buffer():
    buffer = fill_buffer([create_rollout([0] * 4)], ReplayConfig(8, has_priorities=True))
    buffer = buffer.update_priorities(np.arange(4), np.float32([0, 1, 3, 16]))
    return buffer.apply_pending_priorities()


def test_sampling_probability_is_proportional_to_offset_td_error(prioritized_buffer):
    transition_ids, _ = sample_indices(prioritized_buffer)
    expected = np.array([0.5, 1.5, 3.5, 16.5]) / 22
    assert np.bincount(transition_ids) / SAMPLE_COUNT == pytest.approx(expected, abs=1e-3)


def test_importance_weights_correct_sampling_bias(prioritized_buffer):
    weighted_counts = np.bincount(*sample_indices(prioritized_buffer))
    assert weighted_counts / SAMPLE_COUNT == pytest.approx([0.25] * 4, abs=0.01)


def test_new_transitions_get_maximum_recent_priority(prioritized_buffer):
    rollout = create_rollout([0] * 4, first=4)
    buffer = prioritized_buffer.add_rollout(SCALAR_TASK, rollout, None, None)
    assert buffer.priorities.td_errors.tolist() == [0, 1, 3, 16, 16, 16, 16, 16]


def test_priorities_apply_in_buffer_larger_than_candidate_set():
    config = ReplayConfig(200_000, has_priorities=True)
    buffer = fill_buffer([create_rollout(np.zeros(200_000))], config)
    buffer.priorities.td_errors[:] = np.arange(200_000) % 100 == 0
    transition_ids, _ = sample_indices(buffer, (4096,))
    assert np.mean(transition_ids % 100 == 0) == pytest.approx(1.001 / 1.1, abs=0.02)


def test_rarity_samples_in_inverse_proportion_to_visits():
    rollout = create_rollout([0] * 10)
    rollout.obs[:9] = 0
    buffer = fill_buffer([rollout], ReplayConfig(10, has_state_counts=True))
    transition_ids, _ = sample_indices(buffer)
    assert np.mean(transition_ids == 9) == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize(("rollout_count", "expected_id"), [(2, 1), (3, 6)])
def test_best_stored_transition_is_in_every_batch(rollout_count, expected_id):
    rewards = [[1, 9, 2, 3], [0, 0, 7, 0], [4, 0, 0, 0]]
    rollouts = [create_rollout(rewards[index], first=4 * index) for index in range(rollout_count)]
    buffer = fill_buffer(rollouts, ReplayConfig(8, keeps_best=True))
    transition_ids, _ = sample_indices(buffer, (50, 2))
    assert (transition_ids == expected_id).any(1).all()
