"""The image encoder's convolution, and its export to ONNX."""

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box
from support.export import assert_same_actions, create_random_policy

import rollick
from rollick.networks.encoders.image import extract_patches


def test_extract_patches_matches_xla_convolution():
    rng = np.random.default_rng(0)
    inputs, kernel = rng.normal(size=(2, 7, 8, 3)), rng.normal(size=(3, 2, 3, 5))
    layout, padding = ("NHWC", "HWIO", "NHWC"), [(0, 1), (2, 0)]
    expected = jax.lax.conv_general_dilated(
        inputs, kernel, (2, 3), padding, dimension_numbers=layout
    )
    actual = extract_patches(inputs, (3, 2), (2, 3), padding) @ kernel.reshape(-1, 5)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("space", [Box(0, 255, (2, 31, 50, 3), np.uint8), Box(0, 1, (8, 9), bool)])
@pytest.mark.extra
def test_exported_image_policy_matches_act(space):
    assert_same_actions(create_random_policy(rollick.A2C(), space, Box(-1, 1, (2,))))
