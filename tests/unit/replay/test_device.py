"""The device buffer's purity and limits."""

import pytest
from support.helpers import create_rollout
from support.replay import SCALAR_TASK

import rollick
from rollick.replay.buffer import ReplayConfig
from rollick.replay.device import DeviceReplayBuffer


def test_add_rollout_leaves_previous_buffer_unchanged():
    rollout = create_rollout([1, 2])
    empty = DeviceReplayBuffer.create_empty(SCALAR_TASK, rollout, ReplayConfig(4))
    filled = empty.add_rollout(SCALAR_TASK, rollout, None, None)
    assert empty.ring.rows.reward.ravel().tolist() == [0, 0, 0, 0]
    assert filled.ring.rows.reward.ravel().tolist() == [1, 2, 0, 0]


@pytest.mark.parametrize(
    ("task", "config", "name"),
    [
        (SCALAR_TASK, ReplayConfig(4, has_priorities=True), "priorities"),
        (SCALAR_TASK, ReplayConfig(4, has_state_counts=True), "rarity"),
        (SCALAR_TASK, ReplayConfig(4, keeps_best=True), "keep_best"),
        (SCALAR_TASK, ReplayConfig(4, has_hindsight=True), "hindsight"),
        (SCALAR_TASK._replace(images=("an image",)), ReplayConfig(4), "image observations"),
    ],
)
def test_unsupported_feature_raises_error_with_its_name(task, config, name):
    with pytest.raises(rollick.Error, match=f"does not support {name}"):
        DeviceReplayBuffer.create_empty(task, create_rollout([0]), config)
