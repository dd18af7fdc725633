"""The features of each block of an image, which are the agent's observations."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops

from rollick.problems.codec.hevc import BLOCK_SIZE, get_block_grid_shape
from rollick.problems.codec.task import ImageSize, View

CELL_SIZE = 8  # the resolution of the importance map, in pixels
IMPORTANCE_OFFSET = 0.15  # added to the importance (mean 1), so that no block has zero weight
# The range of each observation that training covers. Values outside it are clipped.
OBS_RANGES = {
    "log_importance": (-3, 2.5),
    "log_neighborhood_importance": (-3, 2),
    "luma": (0, 1),
    "contrast": (0, 7),
    "detail": (0, 6),
    "image_detail": (1, 5),
    "importance_concentration": (0, 2),
    "certainty": (0, 12),
    "log_zoom": (0, 1.2),
    "quality": (0, 100),
}
OBS_LOW, OBS_HIGH = np.array(list(OBS_RANGES.values()), np.float32).T


class BlockFeatures(NamedTuple):
    """The importance and the features of all blocks of one image."""

    importance: np.ndarray  # [block_row, block_column], with mean 1
    features: np.ndarray  # [block_row, block_column, feature]; OBS_RANGES without the quality

    @classmethod
    def from_image(cls, image: Image.Image, view: View, zoom: float) -> "BlockFeatures":
        """Compute the features.

        Args:
            image: An RGB image, at the size at which it will be encoded.
            view: The task's importance map and certainty.
            zoom: The width of `image` divided by the width to which the model resizes it.
        """
        importance = _compute_block_importance(view, image.size)
        luma = image.convert("L")
        diagonal_differences = ImageChops.difference(luma, ImageChops.offset(luma, 1, 1))
        detail = np.log2(1 + compute_block_means(diagonal_differences))
        mean = compute_block_means(luma)
        mean_square = compute_block_means(np.square(np.asarray(luma), dtype=np.uint16))
        std = np.sqrt((mean_square - mean**2).clip(min=0))
        neighborhoods = np.lib.stride_tricks.sliding_window_view(
            np.pad(importance, 1, "edge"), (3, 3)
        )
        features = (
            compute_log_importance(importance),
            compute_log_importance(neighborhoods.mean((2, 3))),
            mean / 255,
            np.log2(1 + std),
            detail,
            np.average(detail, weights=importance),
            np.log2(np.mean(importance**2)),
            view.certainty,
            math.log2(zoom),
        )
        return cls(importance, np.stack(np.broadcast_arrays(*features), -1))


def create_observations(features: np.ndarray, quality: np.ndarray | float) -> np.ndarray:
    """Append the quality to each block's features, and clip to the observation space.

    Args:
        features: [..., feature].
        quality: A scalar, or one value for each block.

    Returns:
        Observations, [block, feature + 1].
    """
    rows = features.reshape(-1, features.shape[-1])
    observations = np.c_[rows, np.broadcast_to(quality, len(rows))]
    return observations.clip(OBS_LOW, OBS_HIGH).astype(np.float32)


def compute_log_importance(importance: np.ndarray) -> np.ndarray:
    """Return the base-2 logarithm of the offset importance. It is 0 for average importance."""
    return np.log2((importance + IMPORTANCE_OFFSET) / (1 + IMPORTANCE_OFFSET))


def compute_block_means(
    plane: Image.Image | np.ndarray, block_size: int = BLOCK_SIZE
) -> np.ndarray:
    """Average a plane over each block. Partial blocks at the edges are not padded.

    Args:
        plane: [row, column].
        block_size: The side of a block.

    Returns:
        Means, [block_row, block_column].
    """
    pixels = np.asarray(plane)
    # Converting one strip at a time avoids a float32 copy of the whole plane.
    strips = np.split(pixels, range(block_size, len(pixels), block_size))
    rows = (Image.fromarray(strip.astype(np.float32)).reduce(block_size) for strip in strips)
    return np.vstack(list(map(np.asarray, rows)))


def _compute_block_importance(view: View, size: ImageSize) -> np.ndarray:
    row_count, column_count = get_block_grid_shape(size)
    cells_per_block = BLOCK_SIZE // CELL_SIZE
    map_width, map_height = (math.ceil(side / CELL_SIZE) for side in size)
    resampling = Image.Resampling.BOX if view.is_sharp else Image.Resampling.BILINEAR
    importance_map = Image.fromarray(view.importance.astype(np.float32))
    cells = np.asarray(importance_map.resize((map_width, map_height), resampling))
    if view.is_sharp:
        padding = (0, -map_height % cells_per_block), (0, -map_width % cells_per_block)
        blocks = np.pad(cells, padding).reshape(
            row_count, cells_per_block, column_count, cells_per_block
        )
        importance = blocks.max((1, 3))
    else:
        importance = compute_block_means(cells, cells_per_block)
    return importance / importance.mean() if importance.any() else np.ones_like(importance)
