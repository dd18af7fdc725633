"""Detects large offsets and non-uint8 images, from an observation space and a few samples.

Samples are rows in the columns of an `ObservationCodec`, with no offset subtracted and no cast.
"""

import numpy as np
from gymnasium import spaces

from rollick.spaces.encoding import ObservationEncoding
from rollick.spaces.goals import GoalIndices
from rollick.spaces.images import ImageLayout
from rollick.spaces.layout import SpaceLeaf, get_space_leaves
from rollick.spaces.observations import ObservationCodec

# A column has an offset if most values are within this fraction of their median. The cast to
# float32 would leave them fewer than 14 bits.
MAX_RELATIVE_SPREAD = 2**-10
MIN_LARGE_MAGNITUDE = 2**14  # a value this large may have an offset even if resets never change it
MIN_RECTANGLE_SIDE = 24  # of an image with no channel axis, unless it is square
MIN_SIGNED_SQUARE_SIDE = 16  # of one that is square, unless it has the bounds of an intensity
MAX_ASPECT_RATIO = 4
MAX_SMALL_ASPECT_RATIO = 2
# In a table, adjacent features differ in magnitude by this factor, and by far more than rows do.
MIN_FEATURE_RATIO = 2
MIN_FEATURE_TO_ROW_CONTRAST = 4
MAX_IGNORED_EDGE_COUNT = (
    4  # in a small image, a few lines already make a quarter of the ratios large
)


def find_image_candidates(space: spaces.Space) -> tuple[str, ...]:
    """Return the names of the non-uint8 leaves that are images, unless samples show a table."""
    return tuple(leaf.name for leaf in get_space_leaves(space, "observation") if _find_image(leaf))


def needs_samples(codec: ObservationCodec) -> bool:
    """Return whether the result of `detect_encoding` depends on its samples."""
    return any(_is_wider_than_float32(leaf) or _find_image(leaf) for leaf, _ in codec.leaf_columns)


def may_have_offsets(codec: ObservationCodec, initial_samples: np.ndarray) -> bool:
    """Return whether observations after resets, [sample, column], call for further samples."""
    for leaf, columns in codec.leaf_columns:
        if _is_wider_than_float32(leaf):
            values = _replace_non_finite(initial_samples[:, columns])
            magnitude, spread = abs(values).max(0), np.ptp(values, axis=0)
            is_narrow = (spread > 0) & (spread < MAX_RELATIVE_SPREAD * magnitude)
            if (is_narrow | (magnitude >= MIN_LARGE_MAGNITUDE)).any():
                return True
    return False


def detect_encoding(codec: ObservationCodec, samples: np.ndarray) -> ObservationEncoding:
    """Return the encoding of `codec.space`, given any number of `samples` [sample, column]."""
    image_names, offset_by_column = [], dict[int, float]()
    for leaf, columns in codec.leaf_columns:
        values = _replace_non_finite(samples[:, columns])
        if (image := _find_image(leaf)) and (
            _has_intensity_bounds(leaf, image) or not _is_table(image, values)
        ):
            image_names.append(leaf.name)
        elif _is_wider_than_float32(leaf) and len(values):
            offsets = find_offsets(values, is_integer=np.dtype(leaf.space.dtype).kind != "f")
            offset_by_column |= {columns.start + index: offset for index, offset in offsets}
    if goals := GoalIndices.from_codec(codec):  # hindsight substitutes one goal for the other
        for pair in zip(goals.achieved, goals.desired, strict=True):
            if offset := offset_by_column.get(pair[0]) or offset_by_column.get(pair[1]):
                offset_by_column |= dict.fromkeys(pair, offset)
    return ObservationEncoding(tuple(image_names), tuple(sorted(offset_by_column.items())))


def find_offsets(values: np.ndarray, is_integer: bool) -> list[tuple[int, float]]:
    """Return (column index, offset) for each column of `values` [sample, column] that needs one.

    The offset is the median of the distinct values, which must lie close to it. A sentinel is
    therefore never an offset, however often it occurs, and neither does it hide one.
    """
    ordered = np.sort(values, axis=0)
    is_distinct = np.ones(ordered.shape, bool)
    is_distinct[1:] = ordered[1:] != ordered[:-1]
    ranks = is_distinct.cumsum(0)
    medians = ordered[(2 * ranks > ranks[-1]).argmax(0), np.arange(ordered.shape[1])]
    is_near = abs(ordered - medians) <= MAX_RELATIVE_SPREAD * abs(medians)
    has_offset = (is_near & is_distinct).sum(0) > np.maximum(ranks[-1] / 2, 1)
    convert = int if is_integer else float
    return [
        (index, convert(medians[index]) if abs(medians[index]) < 2**63 else float(medians[index]))
        for index in np.flatnonzero(has_offset).tolist()
    ]


def _is_wider_than_float32(leaf: SpaceLeaf) -> bool:
    dtype = np.dtype(leaf.space.dtype)
    is_wide = dtype.itemsize >= (8 if dtype.kind == "f" else 4)
    return isinstance(leaf.space, spaces.Box) and leaf.size > 0 and is_wide


def _replace_non_finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, 0)


def _find_image(leaf: SpaceLeaf) -> ImageLayout | None:
    """Return the layout of a non-uint8 Box whose shape and bounds are those of an image."""
    image = ImageLayout.from_leaf(leaf, 0)
    if not image or image.dtype == "uint8":
        return None
    low, high = (bound.reshape(image.shape) for bound in leaf.get_bounds())
    if not all((bound == bound[:, :1, :1]).all() for bound in (low, high)):
        return None  # the pixels of a channel have equal bounds, and the columns of a table do not
    short_side, long_side = sorted((image.height, image.width))
    is_intensity = _has_intensity_bounds(leaf, image)
    if short_side >= MIN_RECTANGLE_SIDE:
        is_image = long_side <= MAX_ASPECT_RATIO * short_side
    elif short_side == long_side:
        is_image = len(leaf.shape) > 2 or is_intensity or short_side >= MIN_SIGNED_SQUARE_SIDE
    else:
        has_channels = len(leaf.shape) > 2 and is_intensity
        is_image = has_channels and long_side <= MAX_SMALL_ASPECT_RATIO * short_side
    return image if is_image else None


def _has_intensity_bounds(leaf: SpaceLeaf, image: ImageLayout) -> bool:
    return image.is_bounded and bool(leaf.get_bounds()[0].min() >= 0)


def _is_table(image: ImageLayout, values: np.ndarray) -> bool:
    """Return whether one spatial axis of `values` [sample, pixel] indexes features with units."""
    if not len(values):
        return False
    magnitudes = abs(values).reshape(-1, *image.shape).mean((0, 1, 4))
    if not magnitudes.any():
        return False
    lesser, greater = sorted(
        _compute_neighbor_contrast(magnitudes.mean(axis)) for axis in range(magnitudes.ndim)
    )
    return bool(greater > max(np.log(MIN_FEATURE_RATIO), MIN_FEATURE_TO_ROW_CONTRAST * lesser))


def _compute_neighbor_contrast(magnitudes: np.ndarray) -> float:
    """The upper quartile of the log ratios of adjacent magnitudes. An image has few edges."""
    first, second = magnitudes[:-1], magnitudes[1:]
    is_nonzero = (first > 0) & (second > 0)
    ratios = np.where(is_nonzero, first, 1) / np.where(is_nonzero, second, 1)
    return float(np.sort(abs(np.log(ratios)))[-1 - max(len(ratios) // 4, MAX_IGNORED_EDGE_COUNT)])
