"""Encodes observations as rows: continuous values and pixels, then zero-based discrete indices.

Rows are float32, or uint8 if the observation consists only of uint8 and bool images.
"""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rollick.errors import Error
from rollick.spaces.encoding import ObservationEncoding
from rollick.spaces.images import ImageLayout
from rollick.spaces.layout import SpaceLeaf, get_space_leaves

MAX_INPUTS = 2**17  # continuous dimensions plus the one-hot size of the discrete ones
MAX_PIXELS = 2**18  # counting each channel


class _EncodedLeaf(NamedTuple):
    leaf: SpaceLeaf
    columns: slice
    offset: np.ndarray | None  # subtracted before the cast; of a discrete leaf, its minimum


class ObservationCodec:
    """Converts samples of an observation space to rows.

    Args:
        space: The observation space.
        pixels: Whether to detect uint8 and bool images. If false, their pixels are ordinary
            continuous dimensions.
        encoding: The other images, and the offsets. Entries that `space` lacks are ignored.

    Attributes:
        size: The number of columns in a row.
        dtype: The dtype of a row.
        continuous_obs_size: The number of continuous columns, including pixels.
        discrete_obs_sizes: For each discrete column, its number of values.
        box_shapes: The shape of each Box leaf.
        images: The layout of each image.
        byte_image_names: The names of the leaves that are uint8 or bool images.

    Raises:
        Error: If the space is unsupported, or exceeds `MAX_INPUTS` or `MAX_PIXELS`.
    """

    def __init__(
        self, space: spaces.Space, pixels: bool = False, encoding: ObservationEncoding | None = None
    ):
        self.space, self.encoding = space, encoding or ObservationEncoding()
        leaves = sorted(get_space_leaves(space, "observation"), key=_is_discrete)
        self.size = sum(leaf.size for leaf in leaves)
        self.continuous_obs_size = sum(leaf.size for leaf in leaves if not _is_discrete(leaf))
        self.box_shapes = tuple(leaf.shape for leaf in leaves if isinstance(leaf.space, spaces.Box))
        start_columns = list(itertools.accumulate((leaf.size for leaf in leaves[:-1]), initial=0))
        image_by_name = {
            leaf.name: image
            for leaf, start in zip(leaves, start_columns, strict=True)
            if (image := ImageLayout.from_leaf(leaf, start))
            and (leaf.name in self.encoding.float_images or (pixels and image.dtype == "uint8"))
        }
        self.images = tuple(image_by_name.values())
        self.byte_image_names = {
            name for name, image in image_by_name.items() if image.dtype == "uint8"
        }
        self.dtype: Any = np.uint8 if len(self.byte_image_names) == len(leaves) else np.float32
        pixel_count = sum(leaf.size for leaf in leaves if leaf.name in image_by_name)
        if pixel_count > MAX_PIXELS:
            raise Error(
                f"The observation's images contain {pixel_count:,} values, over the limit of "
                f"{MAX_PIXELS:,}. Downscale them, as with gymnasium.wrappers.ResizeObservation."
            )
        _validate_input_count(self.size - pixel_count)  # before allocating any bounds
        self._leaves: list[_EncodedLeaf] = []
        discrete_sizes: list[int] = []
        offset_by_column = dict(self.encoding.offsets)
        for leaf, start in zip(leaves, start_columns, strict=True):
            offset = None
            if _is_discrete(leaf):
                offset, high = leaf.get_bounds()
                discrete_sizes += (high - offset + 1).tolist()
            elif offset_by_column:
                offsets = [offset_by_column.get(start + index, 0) for index in range(leaf.size)]
                offset = np.array(offsets) if any(offsets) else None  # int64 or float64
            self._leaves.append(_EncodedLeaf(leaf, slice(start, start + leaf.size), offset))
        _validate_input_count(self.continuous_obs_size - pixel_count + sum(discrete_sizes))
        self.discrete_obs_sizes = tuple(discrete_sizes)
        self._discrete_size_array = np.array(discrete_sizes, np.float32)

    @property
    def leaf_columns(self) -> list[tuple[SpaceLeaf, slice]]:
        """Each leaf and its columns, in the order of the columns."""
        return [(leaf, columns) for leaf, columns, _ in self._leaves]

    def get_column_offsets(self, columns: slice) -> np.ndarray:
        """Return what encoding subtracts from each of `columns`, which are those of one leaf."""
        offset = next(entry.offset for entry in self._leaves if entry.columns == columns)
        return np.zeros(columns.stop - columns.start, np.float32) if offset is None else offset

    def find_leaf(self, path: tuple[Any, ...]) -> tuple[SpaceLeaf, slice] | None:
        """Return the leaf at `path` and its columns, or None if there is no such leaf."""
        matches = ((leaf, columns) for leaf, columns, _ in self._leaves if leaf.path == path)
        return next(matches, None)

    def get_key_columns(self, key: str) -> slice:
        """Return the columns of a Dict entry whose leaves are all discrete or all continuous."""
        slices = [columns for leaf, columns, _ in self._leaves if leaf.path[:1] == (key,)]
        return slice(slices[0].start, slices[-1].stop) if slices else slice(0, 0)

    def encode_into(self, row: np.ndarray, obs: Any) -> None:
        """Encode one observation into `row`, of shape [size].

        Raises:
            Error: If a leaf of `obs` is missing, is not numeric or has the wrong shape.
        """
        for leaf, columns, offset in self._leaves:
            value = self._extract_array(leaf, obs)
            if value.shape != leaf.shape:
                raise _create_shape_error(leaf, value, leaf.shape)
            row[columns] = value.ravel() if offset is None else value.ravel() - offset

    def encode_observations(self, obs: Any) -> tuple[np.ndarray, bool]:
        """Encode one observation, a list of observations, or a vector environment's batch.

        Returns:
            Rows of shape [batch, size], and whether `obs` was a batch.

        Raises:
            Error: If a leaf of `obs` is missing, is not numeric or has the wrong shape.
        """
        first_leaf = self._leaves[0].leaf
        if isinstance(obs, np.ndarray) and first_leaf.path:
            obs = obs.tolist()  # for a Tuple space, each row of an array is one observation
        if self._is_observation_list(obs):
            return self.encode_list(obs), True
        value = self._extract_array(first_leaf, obs)
        if value.ndim != len(first_leaf.shape) + 1 or value.shape[1:] != first_leaf.shape:
            rows = np.empty((1, self.size), self.dtype)
            self.encode_into(rows[0], obs)
            return rows, False
        batch_size, batches = len(value), {}
        for leaf, _, _ in self._leaves:
            value = batches[leaf.name] = self._extract_array(leaf, obs)
            if value.shape != (batch_size, *leaf.shape):
                raise _create_shape_error(leaf, value, (batch_size, *leaf.shape))
        return self.encode_leaf_batches(batches, np), True

    def encode_list(self, observations: list[Any]) -> np.ndarray:
        """Apply `encode_into` to each observation, and return rows of shape [batch, size]."""
        rows = np.empty((len(observations), self.size), self.dtype)
        for row, obs in zip(rows, observations, strict=True):
            self.encode_into(row, obs)
        return rows

    def encode_leaf_batches(self, batches: Mapping[str, Any], xp: Any) -> Any:
        """Return rows of shape [batch, size], without validation.

        Args:
            batches: For each leaf's name, an array of shape [batch, *leaf.shape].
            xp: The array namespace: `numpy` or `jax.numpy`.
        """
        columns = []
        for leaf, _, offset in self._leaves:
            value = batches[leaf.name].reshape(batches[leaf.name].shape[0], leaf.size)
            columns.append((value if offset is None else value - offset).astype(self.dtype))
        return xp.concatenate(columns, 1)

    def find_invalid_row(self, rows: np.ndarray) -> tuple[int, str] | None:
        """Find the first NaN, infinity or out-of-range discrete value in `rows`.

        Returns:
            The row index and a description of the value, or None if all rows are valid.
        """
        if self.dtype is np.uint8:
            return None
        rows = rows[:, : self.size]
        is_valid = np.isfinite(rows)
        if self.discrete_obs_sizes:
            indices = rows[:, self.continuous_obs_size :]
            is_valid[:, self.continuous_obs_size :] &= (
                (indices >= 0)
                & (indices < self._discrete_size_array)
                & (indices == indices.round())
            )
        if np.count_nonzero(is_valid) == is_valid.size:
            return None
        row_index, column = np.argwhere(~is_valid)[0]
        leaf, columns, offset = next(entry for entry in self._leaves if column < entry.columns.stop)
        element_index, value = column - columns.start, float(rows[row_index, column])
        name = leaf.get_element_name(element_index)
        if offset is None or not _is_discrete(leaf):
            return int(row_index), f"{name} is {str(value).replace('nan', 'NaN')}"
        value += offset[element_index]
        return int(row_index), f"{name} is {value:g}, which is not in {leaf.space}"

    def _extract_array(self, leaf: SpaceLeaf, obs: Any) -> np.ndarray:
        raw_value = leaf.extract_value(obs) if leaf.path else obs
        try:
            value = np.asarray(raw_value)
        except ValueError:  # a ragged list
            value = None
        if value is None or value.dtype.kind not in "fiub":
            raise Error(
                f"{leaf.name} should be numbers of shape {leaf.shape}, but is {raw_value!r:.200}."
            )
        if leaf.name in self.byte_image_names and value.dtype not in (np.uint8, bool):
            invalid_pixels = value[value != value.clip(0, 255).round()]
            if len(invalid_pixels):
                raise Error(
                    f"{leaf.name} is an image of {leaf.space.dtype}, but contains "
                    f"{invalid_pixels[0]}. Pass integers from 0 to 255, without scaling them."
                )
        return value

    def _is_observation_list(self, obs: Any) -> bool:
        """Distinguish a list of dicts or tuples from one observation written as a list."""
        if not (isinstance(obs, list) and obs):
            return False
        if isinstance(self.space, spaces.Dict):
            return isinstance(obs[0], Mapping)
        if not (isinstance(self.space, spaces.Tuple) and isinstance(obs[0], tuple | list)):
            return False
        try:
            self.encode_into(np.empty(self.size, np.float32), obs)
        except Error:
            return True
        return False


def _is_discrete(leaf: SpaceLeaf) -> bool:
    return isinstance(leaf.space, spaces.Discrete | spaces.MultiDiscrete)


def _validate_input_count(input_count: int) -> None:
    if input_count > MAX_INPUTS:
        raise Error(
            f"The observation space needs {input_count:,} network inputs, over the limit of "
            f"{MAX_INPUTS:,}. Make the observation smaller."
        )


def _create_shape_error(leaf: SpaceLeaf, value: np.ndarray, expected: tuple[int, ...]) -> Error:
    return Error(
        f"{leaf.name} has shape {value.shape}, where {expected} is expected. "
        "Make it match the observation space."
    )
