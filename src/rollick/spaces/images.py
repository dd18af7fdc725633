"""Detects the images in an observation space, and their axis layout."""

import math
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from rollick.spaces.layout import SpaceLeaf

MIN_IMAGE_SIDE = 8
MAX_CHANNEL_COUNT = 64
MAX_PIXEL_BOUND = 2**16  # a greater bound usually stands for infinity


class ImageLayout(NamedTuple):
    """Color and frame-stack channels can precede the two spatial axes, follow them, or both."""

    start: int  # the index of its first column in an encoded observation
    leading_channels: int
    height: int
    width: int
    trailing_channels: int
    dtype: str = "uint8"  # of a stored pixel: "float32" unless the Box is uint8 or bool
    is_bounded: bool = True  # if false, a pixel may be an outlier, such as a depth sentinel

    @classmethod
    def from_leaf(cls, leaf: SpaceLeaf, start: int) -> "ImageLayout | None":
        """Return the layout of `leaf` at column `start`, or None if it has no image's shape.

        The spatial axes are the adjacent pair whose shorter axis is longest. Ties prefer a square.
        """
        shape = leaf.shape
        if not isinstance(leaf.space, spaces.Box) or not 2 <= len(shape) <= 4:
            return None
        height_axis = max(
            range(len(shape) - 1),
            key=lambda axis: (min(shape[axis : axis + 2]), shape[axis] == shape[axis + 1]),
        )
        image = cls(
            start,
            leading_channels=math.prod(shape[:height_axis]),
            height=shape[height_axis],
            width=shape[height_axis + 1],
            trailing_channels=math.prod(shape[height_axis + 2 :]),
            dtype="uint8" if leaf.space.dtype in (np.uint8, bool) else "float32",
            is_bounded=all(
                (abs(np.float64(bound)) < MAX_PIXEL_BOUND).all() for bound in leaf.get_bounds()
            ),
        )
        is_large_enough = min(image.height, image.width) >= MIN_IMAGE_SIDE
        return image if is_large_enough and 0 < image.channel_count <= MAX_CHANNEL_COUNT else None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.leading_channels, self.height, self.width, self.trailing_channels

    @property
    def channel_count(self) -> int:
        return self.leading_channels * self.trailing_channels

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape))


def get_non_image_slices(images: tuple[ImageLayout, ...], column_count: int) -> list[slice]:
    """Return the slices of `column_count` columns that lie before, between and after `images`."""
    starts = [0, *(image.columns.stop for image in images)]
    stops = [*(image.start for image in images), column_count]
    return [slice(start, stop) for start, stop in zip(starts, stops, strict=True)]
