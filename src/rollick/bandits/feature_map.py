"""The joint feature map of a context and an item, and helpers for processing rows in chunks.

With item features, one shared block of weights takes the outer product of the context vector and
the item vector. Without them, each item has its own block (the disjoint model of Li et al., 2010),
which equals the outer product with a one-hot item vector without its zero entries.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from rollick.errors import Error

MAX_BLOCK_WEIGHTS = 2048
MAX_COVARIANCE_ENTRIES = 2**25  # summed over all blocks
MAX_CHUNK_ENTRIES = 2**20  # of the largest temporary array for one chunk of rows

ContextEncoder = Callable[[np.ndarray], np.ndarray]  # row indices -> vectors [row, feature]


class FeatureMap(NamedTuple):
    """The dimensions of a reward model. Context and item vectors begin with a constant 1."""

    context_size: int
    item_vectors: np.ndarray  # [item, item feature]

    @property
    def item_count(self) -> int:
        """The number of items."""
        return len(self.item_vectors)

    @property
    def item_size(self) -> int:
        """The length of an item vector."""
        return self.item_vectors.shape[1]

    @property
    def is_shared(self) -> bool:
        """Whether all items share one block of weights."""
        return self.item_vectors.shape[1] > 1

    @property
    def block_count(self) -> int:
        """The number of independent blocks of weights."""
        return 1 if self.is_shared else self.item_count

    @property
    def block_size(self) -> int:
        """The number of weights in each block."""
        return self.context_size * self.item_size

    def validate_size(self) -> None:
        """Raise `Error` if the model exceeds MAX_BLOCK_WEIGHTS or MAX_COVARIANCE_ENTRIES."""
        entry_count = self.block_count * self.block_size**2
        if self.block_size > MAX_BLOCK_WEIGHTS or entry_count > MAX_COVARIANCE_ENTRIES:
            raise Error(
                f"The model is too large: {self.context_size - 1:,} user features and "
                f"{self.item_size - 1:,} features of {self.item_count:,} items need "
                f"{self.block_size:,} weights (limit {MAX_BLOCK_WEIGHTS:,}) and {entry_count:,} "
                f"covariance entries (limit {MAX_COVARIANCE_ENTRIES:,}). Each category counts as "
                "one feature. Select fewer with --user-columns and --item-columns."
            )

    def compute_inputs(self, contexts: np.ndarray, items: np.ndarray | int) -> np.ndarray:
        """Map `contexts` [..., feature] and item indices `items` [...] to inputs [..., weight]."""
        if not self.is_shared:
            return contexts
        product = contexts[..., None] * self.item_vectors[items][..., None, :]
        return product.reshape(*contexts.shape[:-1], -1)

    def compute_item_weights(self, weights: np.ndarray) -> np.ndarray:
        """Map `weights` [block, weight] to each item's context weights [item, feature]."""
        if not self.is_shared:
            return weights
        return self.item_vectors @ weights.reshape(self.context_size, -1).T


def iterate_chunks(rows: np.ndarray, entries_per_row: int) -> Iterator[np.ndarray]:
    """Split `rows` into chunks that need at most MAX_CHUNK_ENTRIES entries each."""
    chunk_size = max(1, MAX_CHUNK_ENTRIES // entries_per_row)
    return (rows[start : start + chunk_size] for start in range(0, len(rows), chunk_size))


def iterate_runs(sorted_keys: np.ndarray) -> Iterator[tuple[int, slice]]:
    """Yield each distinct non-negative key in `sorted_keys` with the slice that it occupies."""
    starts = np.flatnonzero(np.diff(sorted_keys, prepend=-1)).tolist()
    slices = map(slice, starts, [*starts[1:], None])
    return zip(sorted_keys[starts].tolist(), slices, strict=True)


def pad_rows(array: np.ndarray, row_count: int) -> np.ndarray:
    """Return `array` with zeros appended along its first axis, up to `row_count` rows."""
    padding = np.zeros((row_count - len(array), *array.shape[1:]), array.dtype)
    return np.concatenate([array, padding])
