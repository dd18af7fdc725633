"""Bitboards for the rows, columns and diagonals of a board: one integer for each line."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from rollick.types import Array


class LineTable(NamedTuple):
    """Lookup tables between cells and line bitboards.

    A window is a run of `winning_length` consecutive cells on one line.
    """

    winning_length: int
    cells: np.ndarray  # [line, position]: the cell index
    bits: np.ndarray  # [line, position]: 1 << position, or 0 off the board
    line_indices: np.ndarray  # [direction, cell]: the line through the cell
    window_masks: np.ndarray  # [offset, direction, cell]: a window with the cell, or 0 if none fits

    @classmethod
    def from_board_size(cls, size: int, winning_length: int) -> "LineTable":
        """Build the tables for a board of `size` by `size` cells."""
        cell = np.arange(size**2)
        row, column = np.divmod(cell, size)
        line_ids = np.stack([row, size + column, 3 * size + row - column, 4 * size + row + column])
        line_indices = np.unique(line_ids, return_inverse=True)[1].reshape(4, -1)
        positions = np.stack([column, row, row, row])
        cells, bits = np.zeros((2, line_indices.max() + 1, size), np.int32)
        cells[line_indices, positions] = cell
        bits[line_indices, positions] = 1 << positions
        window_starts = positions - np.arange(winning_length)[:, None, None]
        masks = ((1 << winning_length) - 1) << window_starts.clip(0)
        is_on_board = (window_starts >= 0) & (masks & ~bits.sum(1)[line_indices] == 0)
        window_masks = (masks * is_on_board).astype(np.int32)
        return cls(winning_length, cells, bits, line_indices, window_masks)

    def compute_cell_bitboards(self, mask: Array) -> Array:
        """Map `mask`, [cell], to the bitboards of each cell's four lines, [direction, cell]."""
        return self._compute_bitboards(mask)[self.line_indices]

    def has_line_through(self, mask: Array, cell: Array) -> Array:
        """Return whether `mask`, [cell], fills a window on one of the four lines through `cell`."""
        cells = jnp.asarray(self.cells[self.line_indices.T])[cell]
        bits = jnp.asarray(self.bits[self.line_indices.T])[cell]
        return self._has_winning_run((mask[cells] * bits).sum(-1))

    def has_line(self, mask: Array) -> Array:
        """Return whether `mask`, [cell], fills any window."""
        return self._has_winning_run(self._compute_bitboards(mask))

    def _compute_bitboards(self, mask: Array) -> Array:
        return (mask[self.cells] * self.bits).sum(-1)

    def _has_winning_run(self, bitboards: Array) -> Array:
        for _ in range(self.winning_length - 1):
            bitboards &= bitboards >> 1
        return bitboards.any()
