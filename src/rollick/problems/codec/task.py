"""The interface between the coder and the vision model that images are encoded for."""

import abc
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from rollick.errors import Error

ImageSize = tuple[int, int]  # width and height

DEFAULT_CERTAINTY = 4.0
MAX_IMPORTANCE = 1e30
BOX_MAP_SIDE = 512  # the resolution at which bounding boxes are rasterized
IMAGENET_MEAN = 0.485, 0.456, 0.406
IMAGENET_STD = 0.229, 0.224, 0.225


class View(NamedTuple):
    """A task's analysis of one image: its importance (saliency) map and its prediction."""

    importance: np.ndarray  # non-negative map over the whole image, at any resolution
    certainty: float  # the margin between the two highest logits
    answer: Any = None  # the prediction, as `Task.answer` returns it
    is_sharp: bool = False  # whether a block takes the maximum of its importance, not the mean

    @classmethod
    def from_regions(cls, importance: Any, answer: Any = None) -> "View":
        """Create a view from regions of interest, such as a mask or rasterized boxes.

        Args:
            importance: Non-negative values, [row, column].
            answer: The task's prediction, if there is one.

        Raises:
            Error: If `importance` is not a 2-D array of finite, non-negative numbers.
        """
        importance = np.asarray(importance)
        if importance.ndim != 2 or importance.dtype.kind not in "biuf" or not importance.size:
            raise Error(
                "regions must be a non-empty 2-D array of numbers, not "
                f"{importance.dtype} with shape {importance.shape}."
            )
        if not 0 <= importance.min() <= importance.max() < MAX_IMPORTANCE:
            raise Error(
                f"regions must contain values from 0 to {MAX_IMPORTANCE:g}, not from "
                f"{importance.min()} to {importance.max()}."
            )
        return cls(importance, DEFAULT_CERTAINTY, answer, is_sharp=True)


class Task(abc.ABC):
    """A vision model that images are encoded for. Implementations must be thread-safe."""

    @abc.abstractmethod
    def look(self, picture: Image.Image) -> View:
        """Compute the importance map and the prediction for an RGB image."""

    @abc.abstractmethod
    def answer(self, picture: Image.Image) -> Any:
        """Return the prediction for an RGB image, in any form that the other methods accept."""

    @abc.abstractmethod
    def lead(self, original: Any, answer: Any) -> float:
        """Return the margin by which a prediction still agrees with the original one.

        Args:
            original: The prediction for the uncompressed image.
            answer: The prediction for the decoded image.

        Returns:
            The margin in logits. It is negative if the prediction has changed.
        """

    @abc.abstractmethod
    def accuracy(self, original: Any, answer: Any) -> float:
        """Score a prediction, with the original prediction as the ground truth.

        Args:
            original: The prediction for the uncompressed image.
            answer: The prediction for the decoded image.

        Returns:
            A value from 0 to 1.
        """

    def loss(self, original: Any, answer: Any) -> float:
        """Return the task distortion, which training trades off against the bit rate.

        Args:
            original: The prediction for the uncompressed image.
            answer: The prediction for the decoded image.

        Returns:
            A value from 0 to 1, preferably smooth. The default is `1 - accuracy`.
        """
        return 1 - self.accuracy(original, answer)

    @abc.abstractmethod
    def seen_size(self, size: ImageSize) -> ImageSize:
        """Return the width and height to which the model resizes an image of `size`."""


def scale_size(size: ImageSize, factor: float) -> ImageSize:
    """Multiply both sides by `factor`, rounding to at least one pixel."""
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))


def rasterize_boxes(boxes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Convert bounding boxes to an importance map. Overlapping boxes take the maximum weight.

    Args:
        boxes: Left, top, right and bottom, as fractions of the image, [box, 4].
        weights: The importance of each box, [box].

    Returns:
        The map, [BOX_MAP_SIDE, BOX_MAP_SIDE].
    """
    importance = np.zeros((BOX_MAP_SIDE, BOX_MAP_SIDE), np.float32)
    edges = boxes.clip(0, 1) * BOX_MAP_SIDE
    corners = np.c_[np.floor(edges[:, :2]), np.ceil(edges[:, 2:])].astype(int)
    for (left, top, right, bottom), weight in zip(corners, weights, strict=True):
        importance[top:bottom, left:right] = importance[top:bottom, left:right].clip(min=weight)
    return importance


def normalize_pixels(
    image: Image.Image, mean: Any = IMAGENET_MEAN, std: Any = IMAGENET_STD
) -> np.ndarray:
    """Return `(pixels / 255 - mean) / std` as a float32 batch, [1, channel, row, column]."""
    mean, std = (255 * np.array(values, np.float32).reshape(-1, 1, 1) for values in (mean, std))
    channels = np.moveaxis(np.atleast_3d(np.asarray(image)), 2, 0)
    return ((channels - mean) / std)[None]
