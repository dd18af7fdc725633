"""A ring buffer in host memory. The operating system allocates its pages as they are written."""

from typing import Any, NamedTuple

import jax
import numpy as np

from rollick.types import Array

MAX_BYTES = 2**31


class RingBuffer(NamedTuple):
    """Fixed-size storage in which row number `n` is at index `n % capacity`."""

    rows: Any  # a tree of arrays, each with `capacity` rows
    total_row_count: Array  # includes the rows that have been overwritten

    @classmethod
    def create_empty(cls, example: Any, capacity: int) -> "RingBuffer":
        """Allocate `capacity` rows with the dtypes and trailing shapes of the tree `example`."""
        rows = jax.tree.map(
            lambda field: np.zeros((capacity, *field.shape[1:]), field.dtype), example
        )
        return cls(rows, np.zeros((), np.int64))

    @property
    def capacity(self) -> int:
        """The number of rows that can be stored."""
        return len(jax.tree.leaves(self.rows)[0])

    @property
    def oldest_row(self) -> int:
        """The number of the oldest row that has not been overwritten."""
        return max(0, int(self.total_row_count) - self.capacity)

    def get_write_indices(self, row_count: int) -> Array:
        """Return the storage indices of the next `row_count` rows."""
        return (self.total_row_count + np.arange(row_count)) % self.capacity

    def add_rows(self, rows: Any) -> "RingBuffer":
        """Append `rows` in place. Afterwards, `self` is valid only for adding them again."""
        fields = jax.tree.leaves(rows)
        indices = self.get_write_indices(len(fields[0]))
        for storage, field in zip(jax.tree.leaves(self.rows), fields, strict=True):
            storage[indices] = field
        return RingBuffer(self.rows, self.total_row_count + len(indices))
