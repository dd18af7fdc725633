"""The pretrained players, and random openings for matches."""

import os
from pathlib import Path

import numpy as np

from rollick.errors import validate_number
from rollick.games.player import Player
from rollick.problems.gomoku.rules import Gomoku

WEIGHTS_DIRECTORY = Path(__file__).parent / "weights"  # docs/gomoku.md has the training commands
MAX_SMALL_BOARD_SIZE = 11
OPENING_AREA_SIZE = 5


def trained(game: Gomoku, weights: str | os.PathLike[str] | None = None) -> Player:
    """Load a trained gomoku player.

    Args:
        game: The board size and line length to play.
        weights: A run directory or a player file. The default is the pretrained 9x9 network for
            sizes up to 11, and the 15x15 network above that.

    Raises:
        Error: If `weights` is unreadable, or is not for gomoku.
    """
    size = 9 if game.size <= MAX_SMALL_BOARD_SIZE else 15
    return Player.load(weights or WEIGHTS_DIRECTORY / f"{size}x{size}.safetensors", game)


def openings(game: Gomoku, count: int, stones: int | None = None, seed: int = 0) -> list[list[int]]:
    """Sample random openings in the central 5x5 cells.

    Args:
        game: The board size and line length.
        count: The number of openings.
        stones: The moves in each. The default is 3, or 1 if `game.line` is below 5.
        seed: The random seed.

    Returns:
        A list of moves for each opening.

    Raises:
        Error: If `stones` is large enough to end the game.
    """
    area_size = min(game.size, OPENING_AREA_SIZE)
    max_stones = min(2 * game.line - 2, area_size**2 - 1)
    if stones is None:
        stones = min(3 if game.line >= 5 else 1, max_stones)
    validate_number("The number of opening stones", stones, 0, max_stones, integer=True)
    validate_number("seed", seed, 0, integer=True)
    coordinates = np.arange(area_size) + (game.size - area_size) // 2
    cells = (coordinates[:, None] * game.size + coordinates).ravel()
    rng = np.random.default_rng(seed)
    return [rng.choice(cells, stones, replace=False).tolist() for _ in range(count)]
