"""Decodes actions from float32 rows: the continuous dimensions, then the discrete indices.

A bounded continuous dimension maps [-1, 1] onto its range. An unbounded one passes through sinh,
which is linear near zero and grows exponentially.
"""

import itertools
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.errors import Error
from rollick.spaces.layout import SpaceLeaf, assemble_sample, get_space_leaves

MAX_OUTPUTS = 2**16  # continuous dimensions + discrete dimensions * size of the largest
MAX_DISCRETE_BOX_SIZE = 16  # an integer Box with more values is continuous, and is rounded
MAX_BOUNDED_RANGE = 1e9  # bounds that are further apart are treated as infinite


class _DiscreteDecoder:
    def __init__(self, leaf: SpaceLeaf):
        self.leaf = leaf
        low, high = (bound.astype(np.int64) for bound in leaf.get_bounds())
        self.low, self.sizes = low, high - low + 1

    def decode_columns(self, indices: np.ndarray) -> np.ndarray:
        return indices.astype(int) + self.low


class _ContinuousDecoder:
    def __init__(self, leaf: SpaceLeaf):
        self.leaf = leaf
        self.is_integer = _has_integer_dtype(leaf)
        dtype: Any = np.float64 if self.is_integer else leaf.space.dtype
        max_value = np.finfo(dtype).max
        self.low, self.high = (
            bound.astype(np.float64).clip(-max_value, max_value) for bound in leaf.get_bounds()
        )
        # Halved because the range of a float64 Box can overflow.
        half_range = self.high / 2 - self.low / 2
        has_finite_bounds = np.isfinite(leaf.get_bounds()).all(0)
        self.is_bounded = (half_range < MAX_BOUNDED_RANGE / 2) & has_finite_bounds
        self.has_unbounded_dimension = not self.is_bounded.all()
        self.scale = np.where(self.is_bounded, half_range + self.is_integer / 2, 1)
        self.offset = np.clip(0, self.low + 1, self.high - 1)
        self.offset[self.is_bounded] = self.low[self.is_bounded] + half_range[self.is_bounded]

    def decode_columns(self, normalized: np.ndarray) -> np.ndarray:
        xp: Any = normalized.__array_namespace__()  # numpy, or jax.numpy while tracing
        if self.has_unbounded_dimension:
            normalized = xp.where(self.is_bounded, normalized, xp.sinh(normalized.clip(-20, 20)))
        values = xp.minimum(xp.maximum(normalized * self.scale + self.offset, self.low), self.high)
        return values.round() if self.is_integer else values


class ActionCodec:
    """Converts action rows to samples of an action space, and validates action masks.

    A flat mask has one flag per discrete action, for each discrete dimension in order. An action
    mask is boolean, of shape [batch, discrete dimension, max(discrete_action_sizes)].

    Attributes:
        space: The action space.
        is_action_bounded: For each continuous dimension, whether it is bounded.
        discrete_action_sizes: For each discrete dimension, its number of actions.

    Raises:
        Error: If the space is unsupported, or needs more than `MAX_OUTPUTS` network outputs.
    """

    def __init__(self, space: spaces.Space):
        self.space = space
        leaves = get_space_leaves(space, "action")
        _validate_output_count(sum(leaf.size for leaf in leaves))
        decoders = [
            _DiscreteDecoder(leaf) if _is_discrete(leaf) else _ContinuousDecoder(leaf)
            for leaf in leaves
        ]
        is_bounded: list[bool] = []
        sizes: list[int] = []
        for decoder in decoders:
            if isinstance(decoder, _DiscreteDecoder):
                sizes += decoder.sizes.tolist()
            else:
                is_bounded += decoder.is_bounded.tolist()
        self.is_action_bounded, self.discrete_action_sizes = tuple(is_bounded), tuple(sizes)
        _validate_output_count(len(is_bounded) + len(sizes) * max(sizes, default=0))
        next_column = {_ContinuousDecoder: 0, _DiscreteDecoder: len(is_bounded)}
        self._decoders = []
        for decoder in decoders:
            start = next_column[type(decoder)]
            next_column[type(decoder)] += decoder.leaf.size
            self._decoders.append((decoder, slice(start, start + decoder.leaf.size)))

    def decode_leaves(self, rows: np.ndarray, map_dtype: Any = np.dtype) -> list[np.ndarray]:
        """Decode `rows` into one array of shape [batch, *leaf.shape] for each leaf of the space.

        Args:
            rows: A NumPy or JAX array of shape [batch, action_size].
            map_dtype: Maps a leaf's dtype to the dtype of its result, which may be narrower.
        """
        return [
            decoder.decode_columns(rows[:, columns])
            .astype(map_dtype(decoder.leaf.space.dtype), copy=False)
            .reshape(rows.shape[0], *decoder.leaf.shape)
            for decoder, columns in self._decoders
        ]

    def decode_batch(self, rows: np.ndarray, map_dtype: Any = np.dtype) -> Any:
        """Like `decode_leaves`, but return one batch in the layout of a vector environment."""
        return assemble_sample(self.space, iter(self.decode_leaves(rows, map_dtype)))

    def decode_actions(self, rows: np.ndarray) -> list[Any]:
        """Decode `rows`, of shape [batch, action_size], into one sample of the space per row."""
        leaves = [decoder.leaf for decoder, _ in self._decoders]
        values_by_leaf = list(map(_unbatch_leaf, leaves, self.decode_leaves(rows)))
        if not leaves[0].path:
            return values_by_leaf[0]
        return [
            assemble_sample(self.space, iter(values))
            for values in zip(*values_by_leaf, strict=True)
        ]

    def encode_mask(self, mask: Any, row_count: int) -> np.ndarray:
        """Convert a user's `mask` to an action mask with `row_count` rows.

        Raises:
            Error: If `mask` is malformed, or a discrete dimension has no legal action.
        """
        action_mask = self.split_mask(self.flatten_mask(mask, row_count))
        if not action_mask.any(-1).all():
            raise Error("The mask leaves no legal action. Allow at least one.")
        return action_mask

    def flatten_mask(self, mask: Any, row_count: int) -> np.ndarray:
        """Convert a user's `mask` to a flat mask of shape [row_count, flag], broadcasting one row.

        Raises:
            Error: If `mask` has the wrong size or is not binary, or no action is discrete.
        """
        flag_count = sum(self.discrete_action_sizes)
        try:
            # Gymnasium's mask for several discrete dimensions is a tuple with an array for each.
            flags = np.hstack(mask) if isinstance(mask, tuple) else np.asarray(mask)
        except ValueError as error:
            raise Error(
                "The rows of the mask differ in length. Pass one flag per discrete action."
            ) from error
        if not flag_count:
            raise Error(f"A mask needs discrete actions, and {self.space} has none. Omit the mask.")
        # A mask can have any shape, such as that of a game board.
        has_valid_size = flags.ndim > 1 and flags.size in (flag_count, row_count * flag_count)
        if has_valid_size and flag_count in (flags.size, flags[0].size):
            flags = flags.reshape(-1, flag_count)
        valid_shapes = (flag_count,), (1, flag_count), (row_count, flag_count)
        if flags.shape not in valid_shapes or not _is_binary(flags):
            raise Error(
                "The mask must contain True or False for each discrete action, in shape "
                f"{(flag_count,)} or {(row_count, flag_count)}. It has shape {flags.shape} and "
                f"dtype {flags.dtype}."
            )
        flags = flags.reshape(-1, flag_count)
        return flags if len(flags) == row_count else np.broadcast_to(flags, (row_count, flag_count))

    def split_mask(self, flat_mask: Any) -> Any:
        """Convert a NumPy or JAX flat mask [batch, flag] to an action mask, padded with False."""
        xp, sizes = flat_mask.__array_namespace__(), self.discrete_action_sizes
        row_count, max_size = flat_mask.shape[0], max(sizes)
        flat_mask = flat_mask.astype(bool)
        if min(sizes) < max_size:
            padding = xp.zeros((row_count, max_size), bool)
            segments = []
            for start, stop in itertools.pairwise([0, *itertools.accumulate(sizes)]):
                segments += [flat_mask[:, start:stop], padding[:, stop - start :]]
            flat_mask = xp.concatenate(segments, 1)
        return flat_mask.reshape(row_count, len(sizes), max_size)

    def split_final_mask(self, flat_mask: np.ndarray) -> np.ndarray:
        """`split_mask` with any leading axes, for masks that may belong to a final observation.

        Such a mask may have no legal action in a dimension. All its actions are then allowed.
        """
        flag_count = flat_mask.shape[-1]
        action_mask = self.split_mask(flat_mask.reshape(-1, flag_count))
        is_empty = ~action_mask.any(-1, keepdims=True)
        action_mask |= is_empty & self.split_mask(np.ones((1, flag_count)))
        return action_mask.reshape(*flat_mask.shape[:-1], *action_mask.shape[1:])


def _has_integer_dtype(leaf: SpaceLeaf) -> bool:
    return np.dtype(leaf.space.dtype).kind != "f"


def _is_discrete(leaf: SpaceLeaf) -> bool:
    if not isinstance(leaf.space, spaces.Box):
        return True
    low, high = leaf.get_bounds()
    return _has_integer_dtype(leaf) and bool(
        np.all(high.astype(float) - low < MAX_DISCRETE_BOX_SIZE)
    )


def _is_binary(values: np.ndarray) -> bool:
    kind = values.dtype.kind
    return kind == "b" or (kind in "iuf" and not np.count_nonzero(values != values.astype(bool)))


def _unbatch_leaf(leaf: SpaceLeaf, batch: np.ndarray) -> list[Any]:
    if isinstance(leaf.space, spaces.Discrete):
        return batch.tolist()
    return [batch[index, ...] for index in range(len(batch))]


def _validate_output_count(output_count: int) -> None:
    if output_count > MAX_OUTPUTS:
        raise Error(
            f"The action space needs {output_count:,} network outputs, over the limit of "
            f"{MAX_OUTPUTS:,}. Split large discrete dimensions into several smaller ones."
        )
