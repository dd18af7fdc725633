"""Deduplicated image storage in the host buffer."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from support.helpers import create_rollout
from support.replay import fill_buffer, gather_transitions

from rollick.replay.buffer import ReplayConfig
from rollick.spaces.actions import ActionCodec
from rollick.spaces.observations import ObservationCodec
from rollick.spaces.task_spec import TaskSpec


def create_stacked_frame_rollouts(shape, stack_axis, rollout_count, repeats_frames=False):
    """Return a task, 5-step rollouts, and all observations: the last four frames and a scalar."""
    space = Dict(a=Box(0, 1, (1,)), b=Box(0, 255, shape, np.uint8))
    codec, step_count = ObservationCodec(space, pixels=True), 5 * rollout_count
    frames = np.random.default_rng(0).integers(256, size=(step_count + 4, 8, 9), dtype=np.uint8)
    if repeats_frames:
        frames[::2] = 7
    observations = [
        {"a": [step], "b": np.moveaxis(frames[step : step + 4], 0, stack_axis)}
        for step in range(step_count + 1)
    ]
    obs = codec.encode_list(observations)[:, None]
    rollouts = [
        create_rollout([0] * 5)._replace(obs=obs[start:][:5], next_obs=obs[start + 1 :][:5])
        for start in range(0, step_count, 5)
    ]
    return TaskSpec.from_codecs(codec, ActionCodec(Discrete(2))), rollouts, obs[:, 0]


@pytest.mark.parametrize(("shape", "stack_axis"), [((4, 8, 9), 0), ((8, 9, 4), 2)])
def test_each_frame_is_stored_once_as_uint8(shape, stack_axis):
    task, rollouts, obs = create_stacked_frame_rollouts(shape, stack_axis, 6)
    buffer = fill_buffer(rollouts, ReplayConfig(1000), task)
    (ring,) = buffer.frames
    assert (ring.total_row_count, ring.rows["frames"].dtype) == (30 + 4, np.uint8)
    assert buffer.ring.rows.obs.shape[2] == 1
    transitions = gather_transitions(buffer, np.arange(30), task)
    assert np.array_equal(transitions.obs, obs[:-1])
    assert np.array_equal(transitions.next_obs, obs[1:])


@pytest.mark.parametrize("repeats_frames", [False, True])
def test_transitions_with_overwritten_frames_are_dropped(repeats_frames, monkeypatch):
    monkeypatch.setattr("rollick.replay.host.MAX_BYTES", 0)  # limits only the frames
    task, rollouts, obs = create_stacked_frame_rollouts((4, 8, 9), 0, 120, repeats_frames)
    buffer = fill_buffer(rollouts, ReplayConfig(1000), task)
    stored_ids = np.array(buffer.transition_ids)
    assert 40 < len(stored_ids) < 300
    assert np.array_equal(gather_transitions(buffer, stored_ids, task).obs, obs[stored_ids])
