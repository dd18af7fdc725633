"""Deduplicated image storage. A frame is one channel of an image, and is stored once.

A *frame ID* is the frame's row number in its ring buffer.
"""

from typing import NamedTuple

import numpy as np

from rollick.replay.ring_buffer import RingBuffer
from rollick.spaces.images import ImageLayout
from rollick.types import Array

# A rollout adds at most 2 frames for each step and channel, and may refer as far back again.
MIN_ROLLOUTS_OF_FRAMES = 6


class AddedFrames(NamedTuple):
    """The result of `add_frames`."""

    ring: RingBuffer
    frame_ids: Array  # [..., channel]
    min_frame_id: int  # a lower bound on `frame_ids`, in this call and all later ones


def create_frame_buffer(
    image: ImageLayout, transition_count: int, rollout_size: int, max_bytes: int
) -> RingBuffer:
    """Allocate frames for `transition_count` transitions, or as many as fit in `max_bytes`."""
    example = np.zeros((1, image.height, image.width), image.dtype)
    capacity = (transition_count + rollout_size) * image.channel_count
    min_capacity = MIN_ROLLOUTS_OF_FRAMES * rollout_size * image.channel_count
    return RingBuffer.create_empty(
        {"frames": example}, max(min(capacity, max_bytes // example.nbytes), min_capacity)
    )


def add_frames(
    ring: RingBuffer, image: ImageLayout, obs: Array, previous_frame_ids: Array
) -> AddedFrames:
    """Store the distinct frames of one image in a batch of observations.

    Args:
        ring: The image's frame buffer, which is written in place.
        image: The location and shape of the image within an observation.
        obs: Observations, as [..., obs_size].
        previous_frame_ids: The frames of the latest stored observations, which `obs` may repeat.
    """
    pixels = obs[..., image.columns].astype(image.dtype, copy=False).reshape(-1, *image.shape)
    frames = pixels.transpose(0, 1, 4, 2, 3).reshape(-1, image.height, image.width)
    end_id = int(ring.total_row_count)
    # Older frames are stored again, or a constant frame would be overwritten while in use.
    min_frame_id = max(0, end_id - len(frames))
    id_by_content = {
        ring.rows["frames"][frame_id % ring.capacity].tobytes(): frame_id
        for frame_id in np.unique(previous_frame_ids).tolist()
        if min_frame_id <= frame_id < end_id
    }
    frame_ids, new_frame_indices = [], list[int]()
    for index, frame in enumerate(frames):
        unused_id = end_id + len(new_frame_indices)
        frame_ids.append(id_by_content.setdefault(frame.tobytes(), unused_id))
        if frame_ids[-1] == unused_id:
            new_frame_indices.append(index)
    return AddedFrames(
        ring.add_rows({"frames": frames[new_frame_indices]}),
        np.reshape(frame_ids, (*obs.shape[:-1], image.channel_count)),
        min_frame_id,
    )


def gather_pixels(ring: RingBuffer, image: ImageLayout, frame_ids: Array) -> Array:
    """Return the flat images, [..., pixel], for `frame_ids` of shape [..., channel]."""
    frames = ring.rows["frames"].take(frame_ids % ring.capacity, axis=0)
    frames = frames.reshape(
        -1, image.leading_channels, image.trailing_channels, image.height * image.width
    )
    return frames.swapaxes(2, 3).reshape(*frame_ids.shape[:-1], -1)
