"""User-supplied regions of interest: masks or bounding boxes, matched to images by name."""

import collections
import functools
import itertools
import os
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path, PurePath, PureWindowsPath
from typing import Any, Generic, TypeVar

import numpy as np
from PIL import ImageChops

from rollick import tables
from rollick.errors import Error
from rollick.files import to_path
from rollick.problems.codec.images import (
    apply_orientation,
    list_images,
    load_pixels,
    open_image,
    read_orientation,
)
from rollick.problems.codec.task import ImageSize, rasterize_boxes

# Maps an image's path within its directory, and its size, to an importance map.
RegionLookup = Callable[[PurePath, ImageSize], np.ndarray]
Value = TypeVar("Value")

FILE_COLUMNS = (
    "file", "file_name", "image_name", "image_path", "file_path", "image", "img", "photo", "path",
    "image_id",
)  # fmt: skip
CORNER_LAYOUTS = (
    ("left", "top", "right", "bottom"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
)
SIZE_LAYOUTS = (
    ("left", "top", "width", "height"),
    ("x", "y", "width", "height"),
    ("x", "y", "w", "h"),
    ("left", "top", "w", "h"),
)
MAX_NORMALIZED_COORDINATE = 1.5  # boxes with no larger coordinate are not in pixels
JPEG_BLACK_LEVEL = 32  # compression artifacts raise black pixels up to this value
MASK_ASPECT_TOLERANCE = 0.02


def read_masks(source: str | os.PathLike[str]) -> RegionLookup:
    """Read masks. Every pixel that is neither black nor transparent is important.

    Args:
        source: One mask for all images, or a directory with a mask of the same name for each.

    Returns:
        A function from an image's path within its directory, and its size, to the `regions` for
        `Coder.encode`. It raises `Error` if the mask is missing or has another aspect ratio.

    Raises:
        Error: If `source` cannot be read.
    """
    source = to_path(source)
    if not source.is_dir():
        return functools.partial(_validate_mask_shape, source, _read_mask(source))
    mask_paths = _PathIndex(
        (path.relative_to(source).with_suffix(""), path) for path in list_images(source)
    )

    def find_regions(name: PurePath, size: ImageSize) -> np.ndarray:
        path = mask_paths.find_value(name, f"mask in {source}")
        return _validate_mask_shape(path, _read_mask(path), name, size)

    return find_regions


def read_boxes(source: Any) -> RegionLookup:
    """Read bounding boxes from a table.

    Args:
        source: A table with `left`, `top`, and either `right`, `bottom` or `width`, `height`, in
            pixels; and optionally `weight` and `file`. Without `file`, every image gets all boxes.

    Returns:
        A function like that of `read_masks`.

    Raises:
        Error: If a column is missing, or a box is invalid.
    """
    layouts = *CORNER_LAYOUTS, *SIZE_LAYOUTS
    table = tables.read(source, [], maybe=[*FILE_COLUMNS, *{*itertools.chain(*layouts)}])
    layout = next((names for names in layouts if all(name in table for name in names)), None)
    if not layout:
        table.raise_error(
            "boxes need the columns left and top, and either right and bottom or width and height."
        )
    boxes = np.array(table.numbers(*layout)).T
    if layout in SIZE_LAYOUTS:
        boxes[:, 2:] += boxes[:, :2]
    has_weights = "weight" in table
    weights = table.numbers("weight")[0] if has_weights else np.ones(len(table))
    is_invalid = (boxes[:, 2:] <= boxes[:, :2]).any(1) | (weights < 0)
    if is_invalid.any():
        location = table.where(int(is_invalid.argmax()))
        table.raise_error(f"the box on {location} has no area, or a negative weight.")
    if boxes.max() <= MAX_NORMALIZED_COORDINATE:
        table.raise_error(
            f"its largest coordinate is {boxes.max():g}, so the boxes appear to be normalized. "
            "Give them in pixels."
        )

    file_column = next((name for name in FILE_COLUMNS if name in table), None)
    if not file_column:
        if sum(map(bool, table.names)) > len(layout) + has_weights:
            table.raise_error(
                "it has further columns, but none that names the image. Rename that column to file."
            )
        return lambda _, size: _rasterize_pixel_boxes(boxes, weights, size)
    row_index = _index_rows_by_path(table.text(file_column))

    def find_regions(name: PurePath, size: ImageSize) -> np.ndarray:
        rows = row_index.find_value(name, f"box in {table.title}")
        return _rasterize_pixel_boxes(boxes[rows], weights[rows], size)

    return find_regions


class _PathIndex(Generic[Value]):
    """A case-insensitive mapping from relative paths, which may omit the image's suffix."""

    def __init__(self, items: Iterable[tuple[PurePath, Value]]):
        self._values = collections.defaultdict(list)
        for path, value in items:
            self._values[_normalize_path(path)].append(value)

    def find_value(self, path: PurePath, description: str) -> Value:
        matches = self._values.get(_normalize_path(path))
        matches = matches or self._values.get(_normalize_path(path.with_suffix("")), [])
        if len(matches) != 1:
            raise Error(
                f"There is {'more than one' if matches else 'no'} {description} for {path}."
            )
        return matches[0]


def _normalize_path(path: PurePath) -> str:
    return unicodedata.normalize("NFC", path.as_posix()).casefold()


def _index_rows_by_path(filenames: list[str]) -> _PathIndex[list[int]]:
    rows_by_path = collections.defaultdict(list)
    for row, filename in enumerate(filenames):
        rows_by_path[PureWindowsPath(filename)].append(row)  # accepts both kinds of slash
    # A directory prefix that all paths share may be the input directory, so it is optional.
    levels = zip(*(path.parts[:-1] for path in rows_by_path), strict=False)
    prefix_length = len(list(itertools.takewhile(lambda level: len(set(level)) == 1, levels)))
    return _PathIndex(
        (PurePath(*path.parts[start:]), rows)
        for path, rows in rows_by_path.items()
        for start in range(prefix_length + 1)
    )


def _rasterize_pixel_boxes(boxes: np.ndarray, weights: np.ndarray, size: ImageSize) -> np.ndarray:
    if ((boxes[:, :2] >= size) | (boxes[:, 2:] <= 0)).any():
        raise Error(f"A box lies outside the image, which is {size[0]} by {size[1]} when upright.")
    return rasterize_boxes(boxes / np.tile(size, 2), weights)


def _validate_mask_shape(path: Path, mask: np.ndarray, _: PurePath, size: ImageSize) -> np.ndarray:
    """Return `mask` if its aspect ratio is that of `size`, allowing for rounding."""
    (mask_height, mask_width), (width, height) = mask.shape, size
    tolerance = max(size) + MASK_ASPECT_TOLERANCE * mask_width * height
    if abs(mask_width * height - mask_height * width) > tolerance:
        raise Error(
            f"The mask {path} is {mask_width} by {mask_height}, but the image is {width} by "
            f"{height}. They must have the same aspect ratio."
        )
    return mask


def _read_mask(path: Path) -> np.ndarray:
    """Select every pixel that is neither black nor transparent, so that label maps work too."""
    with open_image(path) as image:
        if image.mode[0] in "IF":  # scaling to 8 bits could round a small label to 0
            image.load()
            return np.asarray(apply_orientation(image, read_orientation(image))) > 0
        mask = apply_orientation(load_pixels(image), read_orientation(image))
        channels = [mask] if mask.mode == "L" else mask.convert("RGBA").split()[:3]
        brightness = np.asarray(functools.reduce(ImageChops.lighter, channels))
        is_nonblack = brightness > (JPEG_BLACK_LEVEL if image.format == "JPEG" else 0)
        if not mask.has_transparency_data:
            return is_nonblack
        is_visible = np.asarray(mask.convert("RGBA").getchannel("A")) > 0
        is_alpha_only = not (is_nonblack & is_visible).any() and not is_visible.all()
        return is_visible if is_alpha_only else is_nonblack & is_visible
