"""Detection of images in an observation space."""

import numpy as np
import pytest
from gymnasium.spaces import Box

import rollick
from rollick.spaces.observations import ObservationCodec


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((4, 84, 84), (4, 84, 84, 1)),
        ((210, 160, 3), (1, 210, 160, 3)),
        ((10, 10, 10), (1, 10, 10, 10)),
        ((4, 30, 40, 3), (4, 30, 40, 3)),
        ((8, 100), (1, 8, 100, 1)),
        ((128,), None),
        ((3, 3, 100), None),
    ],
)
def test_image_layout_is_inferred_from_shape(shape, layout):
    images = ObservationCodec(Box(0, 255, shape, np.uint8), pixels=True).images
    assert [image.shape for image in images] == ([layout] if layout else [])


def test_image_over_pixel_limit_raises_error():
    with pytest.raises(rollick.Error, match="over the limit of 262,144"):
        ObservationCodec(Box(0, 255, (1080, 1920, 3), np.uint8), pixels=True)
