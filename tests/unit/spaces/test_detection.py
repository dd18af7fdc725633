"""Detection of offsets and float images, and the encoding of observations with them."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

from rollick.spaces.detection import detect_encoding
from rollick.spaces.encoding import ObservationEncoding
from rollick.spaces.observations import ObservationCodec

TIMESTAMPS = 1.75e9 + np.arange(20) / 4


def create_codec(space, samples=()):
    codec = ObservationCodec(space)
    samples = np.array(samples, np.longdouble).reshape(-1, codec.size)
    return ObservationCodec(space, True, detect_encoding(codec, samples))


@pytest.mark.parametrize(
    ("low", "high", "shape", "dtype", "layout"),
    [
        (0, 255, (40, 40), np.float32, (1, 40, 40, 1)),
        (-1, 1, (3, 48, 64), np.float64, (3, 48, 64, 1)),
        (-np.inf, np.inf, (24, 32), np.float32, (1, 24, 32, 1)),
        (-np.inf, np.inf, (10, 10, 4), np.float32, (1, 10, 10, 4)),
        (0, 1, (12, 16, 3), np.float16, (1, 12, 16, 3)),
        (0, 1, (10, 10), np.float32, (1, 10, 10, 1)),
        (0, 4095, (32, 32), np.uint16, (1, 32, 32, 1)),
        (0, 1, (10, 20), bool, (1, 10, 20, 1)),
        (-np.inf, np.inf, (30, 10), np.float32, None),  # a window of features
        (-np.inf, np.inf, (8, 8), np.float32, None),
        (-1, 1, (8, 17), np.float64, None),  # stacked vectors
        (0, 1, (24, 348), np.float32, None),
        (0, np.tile(np.arange(1, 33), (32, 1)), (32, 32), np.float32, None),
    ],
)
def test_image_is_detected_from_shape_and_bounds(low, high, shape, dtype, layout):
    codec = create_codec(Dict(image=Box(low, high, shape, dtype), speed=Box(0, 1)))
    assert [image.shape for image in codec.images] == ([layout] if layout else [])


@pytest.mark.parametrize("is_transposed", [False, True])
def test_square_table_of_features_with_units_is_not_an_image(is_transposed):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(32, 32)) * 10 ** rng.uniform(-2, 2, 32)
    codec = create_codec(Box(-np.inf, np.inf, (32, 32)), table.T if is_transposed else table)
    assert not codec.images


def test_smooth_sparse_and_constant_samples_are_images():
    row, column = np.indices((32, 32))
    blob = np.exp(-((row - 9) ** 2 + (column - 20) ** 2) / 8)
    for sample in blob, 0.01 + (column == 5), row * 10, np.zeros((32, 32)):
        assert create_codec(Box(-np.inf, np.inf, (32, 32)), sample).images


@pytest.mark.parametrize(
    ("values", "dtype"),
    [(TIMESTAMPS, np.float64), (-TIMESTAMPS, np.float64), (1_750_000_000 + np.arange(20), np.int32)]
    + [
        (1_750_000_000_000_000_000 + 1024 * np.arange(20), dtype) for dtype in (np.int64, np.uint64)
    ],
)
def test_encoding_preserves_differences_beside_large_offset(values, dtype):
    codec = create_codec(Box(0, 1, (1,), dtype), values)
    values = values.astype(dtype)[:, None]
    for rows in codec.encode_list(list(values)), codec.encode_observations(values)[0]:
        assert rows.dtype == np.float32
        np.testing.assert_array_equal(np.diff(rows, axis=0), np.diff(values, axis=0))


def test_sentinel_is_not_an_offset_and_does_not_hide_one():
    samples = np.stack([np.r_[[1e9] * 30, np.linspace(-1, 1, 20)], np.r_[[0] * 30, TIMESTAMPS]], 1)
    ((column, offset),) = create_codec(Box(0, 1, (2,), np.float64), samples).encoding.offsets
    assert column == 1 and offset in TIMESTAMPS


def test_goals_share_their_offset():
    goal_space = Box(0, np.inf, (1,), np.float64)
    space = Dict(achieved_goal=goal_space, desired_goal=goal_space)
    codec = create_codec(space, np.stack([TIMESTAMPS, np.full(20, TIMESTAMPS[3])], 1))
    (row,) = codec.encode_list([dict.fromkeys(space.spaces, TIMESTAMPS[:1])])
    assert row[0] == row[1] and abs(row[0]) < 5


@pytest.mark.parametrize(
    "fields",
    [
        {"offsets": value}
        for value in (1, [1], [[0]], [[-1, 1]], [[0, "1"]], [[0, np.inf]], [[0, 2**70]])
    ]
    + [{"float_images": "observation"}, {"float_images": [0]}],
)
def test_invalid_stored_encoding_raises_error(fields):
    with pytest.raises(ValueError, match="must be a list"):
        ObservationEncoding.from_json(fields)
