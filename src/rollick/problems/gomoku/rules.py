"""The rules of freestyle gomoku: a line of at least the winning length wins."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from rollick.errors import Error, validate_number
from rollick.games.game import Game
from rollick.problems.gomoku import threats
from rollick.problems.gomoku.lines import LineTable
from rollick.types import Array

MAX_SIZE = 20


class Board(NamedTuple):
    """A gomoku state. Create one with `Gomoku.board`."""

    stones: Array  # row-major: 1 for the player to move, -1 for the opponent, 0 if empty
    is_lost: Array  # whether the opponent's last move completed a line


@dataclasses.dataclass(frozen=True)
class Gomoku(Game):
    """Freestyle gomoku. A move is `row * size + column`. `Gomoku(3, 3)` is tic-tac-toe."""

    size: int = 15  # the side of the board, up to 20
    line: int = 5  # the number of consecutive stones that wins

    def __post_init__(self) -> None:
        validate_number("size", self.size, 1, MAX_SIZE, integer=True)
        validate_number(f"With size={self.size}, line", self.line, 1, self.size, integer=True)

    @classmethod
    def from_name(cls, name: str) -> "Gomoku | None":
        """Return the gomoku variant whose `name` this is, or None."""
        games = (cls(size, line) for size in range(1, MAX_SIZE + 1) for line in range(1, size + 1))
        return next((game for game in games if game.name == name), None)

    @functools.cached_property
    def _line_table(self) -> LineTable:
        return LineTable.from_board_size(self.size, self.line)

    def board(self, stones: Any) -> Board:
        """Create a state from an array of stones.

        Args:
            stones: [size, size] or [size * size]: 1 for the player to move, -1 for the opponent,
                and 0 for an empty cell.

        Raises:
            Error: If `stones` is invalid, or the player to move already has a line.
        """
        stones = np.asarray(stones).ravel()
        if stones.size != self.size**2 or not np.isin(stones, (-1, 0, 1)).all():
            raise Error(
                f"stones must be {self.size} by {self.size} values, each -1, 0 or 1, not "
                f"{stones.size} values that include {stones[:20].tolist()}."
            )
        if self._line_table.has_line(stones == 1):
            raise Error("The player to move already has a line, so the game is over.")
        return Board(stones.astype(np.int8), self._line_table.has_line(stones == -1))

    def start(self) -> Board:
        """Return the empty board."""
        return Board(np.zeros(self.size**2, np.int8), np.False_)

    def legal(self, state: Board) -> Array:
        """Return the mask of empty cells, which is all false after a win."""
        return (state.stones == 0) & ~state.is_lost

    def play(self, state: Board, move: Array) -> Board:
        """Place a stone at `move`, and return the board from the opponent's perspective."""
        stones = jnp.where(np.arange(self.size**2) == move, 1, state.stones)
        return Board(-stones, self._line_table.has_line_through(stones == 1, move))

    def score(self, state: Board) -> Array:
        """Return -1 if the opponent has completed a line, and otherwise 0."""
        return jnp.where(state.is_lost, -1.0, 0.0)

    def observe(self, state: Board) -> Array:
        """Return the stones and the threat features of both players, [size, size, 32]."""
        planes = threats.compute_feature_planes(self._line_table, state.stones)
        return planes.reshape(self.size, self.size, -1)

    def insight(self, state: Board) -> tuple[Array, Array]:
        """Return the moves that immediate threats leave, and the result if they prove one."""
        move_mask, result = threats.analyze_tactics(self._line_table, state.stones)
        return move_mask & ~state.is_lost, jnp.where(state.is_lost, -1.0, result)

    def symmetries(self, state: Board, by_move: Array) -> list[tuple[Board, Array]]:
        """Return the eight rotations and reflections of `state` and `by_move`."""
        cells = np.arange(self.size**2).reshape(self.size, -1)
        permutations = [np.rot90(grid, k).ravel() for grid in (cells, cells.T) for k in range(4)]
        return [
            (state._replace(stones=state.stones[permutation]), by_move[permutation])
            for permutation in permutations
        ]
