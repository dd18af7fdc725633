"""Flattens a nested space into its leaves, in a deterministic order."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rollick.errors import Error

MAX_DEPTH = 32
MAX_LEAVES = 4096

LeafSpace = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


class SpaceLeaf(NamedTuple):
    """A subspace that is neither a Dict nor a Tuple, with its path from the root."""

    path: tuple[Any, ...]
    name: str  # for error messages and ONNX names, such as observation['arm'][0]
    space: LeafSpace
    shape: tuple[int, ...]
    tuple_lengths: tuple[int | None, ...]  # for each container on the path; None for a Dict

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def get_element_name(self, flat_index: Any) -> str:
        """Return the name of the element at `flat_index`, such as observation[1][0]."""
        indices = np.unravel_index(flat_index, self.shape)
        return self.name + "".join(f"[{index}]" for index in indices)

    def extract_value(self, sample: Any) -> Any:
        """Return this leaf's value within a `sample` of the root space.

        Raises:
            Error: If the value is missing, or a tuple on its path has the wrong length.
        """
        try:
            for key, expected_length in zip(self.path, self.tuple_lengths, strict=True):
                if expected_length is not None and len(sample) != expected_length:
                    raise Error(
                        f"The tuple that contains {self.name} has {len(sample)} elements, "
                        f"where {expected_length} are expected."
                    )
                sample = sample[key]
        except (KeyError, IndexError, TypeError):
            raise Error(f"{self.name} is missing. Pass a value for every subspace.") from None
        return sample

    def get_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the inclusive minimum and maximum of each element, both of shape [size]."""
        space = self.space
        if isinstance(space, spaces.Box):
            return space.low.ravel(), space.high.ravel()
        if isinstance(space, spaces.MultiBinary):
            return np.zeros(self.size, int), np.ones(self.size, int)
        low = np.ravel(space.start).astype(np.int64)
        value_counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        return low, low + (value_counts.astype(np.int64) - 1)


def get_space_leaves(space: spaces.Space, root_name: str) -> list[SpaceLeaf]:
    """Return the leaves of `space` depth first, with Dict keys sorted.

    Args:
        space: Any Gymnasium space.
        root_name: "observation" or "action": the prefix of the leaves' names.

    Raises:
        Error: If `space` is empty, has no fixed size, or exceeds `MAX_DEPTH` or `MAX_LEAVES`.
    """
    leaves = []
    for leaf in _iterate_leaves(space, (), root_name, ()):
        leaves.append(leaf)
        if len(leaves) > MAX_LEAVES:
            raise Error(
                f"The {root_name} space has over {MAX_LEAVES:,} subspaces. Merge them into Boxes."
            )
    if not sum(leaf.size for leaf in leaves):
        raise Error(f"The {root_name} space {space} is empty. It needs at least one element.")
    return leaves


def _iterate_leaves(
    space: spaces.Space, path: tuple[Any, ...], name: str, tuple_lengths: tuple[int | None, ...]
) -> Iterator[SpaceLeaf]:
    if len(path) > MAX_DEPTH:
        raise Error(f"The space of {name} is nested over {MAX_DEPTH} levels deep. Flatten it.")
    if isinstance(space, LeafSpace):
        yield SpaceLeaf(path, name, space, tuple(map(int, space.shape or ())), tuple_lengths)
    elif isinstance(space, spaces.Dict | spaces.Tuple):
        length = len(space) if isinstance(space, spaces.Tuple) else None
        for key, subspace in get_subspaces(space, name):
            yield from _iterate_leaves(
                subspace, (*path, key), f"{name}[{key!r}]", (*tuple_lengths, length)
            )
    else:
        message = (
            f"The space of {name} is {type(space).__name__}, which rollick does not support. "
            "Use Box, Discrete, MultiDiscrete or MultiBinary, nested in Tuple and Dict as needed."
        )
        if path and name.startswith("observation"):
            message += " To omit it, wrap the environment in gym.wrappers.FilterObservation."
        raise Error(message)


def get_subspaces(space: spaces.Dict | spaces.Tuple, name: str = "a Dict") -> list[tuple[Any, Any]]:
    """Return (key, subspace) pairs. Dict keys are sorted, so insertion order has no effect.

    Raises:
        Error: If a key is neither a string nor an integer. The message calls the space `name`.
    """
    if isinstance(space, spaces.Tuple):
        return list(enumerate(space.spaces))
    for key in space.spaces:
        if not isinstance(key, str | int):
            raise Error(f"The space of {name} has the key {key!r}. Use strings or integers.")
    return sorted(space.spaces.items(), key=lambda item: (isinstance(item[0], str), item[0]))


def assemble_sample(space: spaces.Space, leaf_values: Iterator[Any]) -> Any:
    """Build a sample of `space` from `leaf_values`, in the order of `get_space_leaves`."""
    if isinstance(space, spaces.Tuple):
        return tuple(assemble_sample(subspace, leaf_values) for subspace in space.spaces)
    if isinstance(space, spaces.Dict):
        values = {
            key: assemble_sample(subspace, leaf_values) for key, subspace in get_subspaces(space)
        }
        return {key: values[key] for key in space.spaces}
    return next(leaf_values)
