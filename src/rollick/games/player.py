"""A player that selects moves by tree search, and its file format."""

import copy
import functools
import math
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rollick.errors import Error, validate_number
from rollick.files import to_path, wrap_read_errors
from rollick.games.game import Game, State, cast_state, read_game_spec
from rollick.games.network import MAX_DEPTH, MAX_WIDTH, NetworkLayout, PolicyValueNetwork
from rollick.games.search import MAX_SIMULATIONS, CompiledSearch, Thought
from rollick.storage import model_file, tensor_file
from rollick.storage.run_directory import POLICY_FILE
from rollick.storage.stored_keys import from_stored_fields, to_stored_fields

DEFAULT_SECONDS = 1.0


class Player:
    """Selects moves by Monte Carlo tree search.

    `Player(game)` uses UCT with random playouts. The players from `train` and `load` use PUCT,
    guided by a policy-value network.

    Args:
        game: The rules.
        network: The weights, or None for UCT.
        insight: Whether UCT uses `game.insight`. With a network it is always used.

    Raises:
        Error: If `game` does not implement `Game` correctly.
    """

    def __init__(
        self, game: Game, network: PolicyValueNetwork | None = None, *, insight: bool = False
    ):
        self.game = game
        self.network = network
        self._spec = read_game_spec(game)
        self._get_search: Callable[[], CompiledSearch] = functools.cache(
            functools.partial(CompiledSearch, game, self._spec, network, insight)
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str], game: Game) -> "Player":
        """Load a trained player.

        Args:
            path: A self-play run directory, or a file from `save`.
            game: The rules, which are code and so are never stored in the file.

        Raises:
            Error: If the file is unreadable, or its network does not fit `game`.
        """
        path, spec = to_path(path), read_game_spec(game)
        if path.is_dir():
            path /= POLICY_FILE
        with wrap_read_errors(path, "Pass a self-play run directory or a player file."):
            header, arrays = model_file.read_model_file(path, "player")
            layout = from_stored_fields(NetworkLayout, header["layout"])
            layout = layout._replace(board_shape=layout.board_shape and (*layout.board_shape,))
            validate_number("width", layout.width, 1, MAX_WIDTH, integer=True)
            validate_number("depth", layout.depth, 1, MAX_DEPTH, integer=True)
            if layout != NetworkLayout.from_spec(spec, layout.width, layout.depth):
                raise Error(
                    f"it was trained on {header['game']!r:.100}, whose observation shape or move "
                    f"count differs from that of {game.name!r:.100}. Pass the original game."
                )
            network = tensor_file.restore_tree(PolicyValueNetwork.create_template(layout), arrays)
            tensor_file.verify_checksum(header, arrays)
        return cls(game, network)

    def save(self, path: str | os.PathLike[str], *, replace: bool = False) -> None:
        """Write the weights to `path`, as one file that contains no code.

        Args:
            path: The file to write. An existing player file is replaced.
            replace: Whether to replace an existing file that is not a player.

        Raises:
            Error: If the player has no network, or `path` cannot be written.
        """
        self.write_file(model_file.validate_save_path(path, "player", replace))

    def write_file(self, path: Path) -> None:
        """Write the weights without validating `path`. Only a run's own writer may do that."""
        if not self.network:
            raise Error("A UCT player has no weights to save. Recreate it with Player(game).")
        layout = NetworkLayout.from_spec(self._spec, self.network.width, self.network.depth)
        header = {"game": self.game.name, "layout": to_stored_fields(layout)}
        model_file.write_model_file(path, "player", header, tensor_file.flatten_tree(self.network))

    def replace_weights(self, network: PolicyValueNetwork) -> "Player":
        """Return a copy that uses `network`, of the same shapes, and shares the compiled search."""
        player = copy.copy(self)
        player.network = network
        return player

    def prepare(self, *, seconds: float | None = None, simulations: int | None = None) -> None:
        """Compile the search and validate its limits now, instead of at the first move.

        Args:
            seconds: As for `think`.
            simulations: As for `think`.

        Raises:
            Error: If a limit is invalid.
        """
        _resolve_limits(seconds, simulations)
        self.think(self.game.start(), simulations=1)

    def think(
        self,
        state: State,
        *,
        seconds: float | None = None,
        simulations: int | None = None,
        seed: int = 0,
    ) -> Thought:
        """Search `state` until a limit is reached, or the move can no longer change.

        Args:
            state: A non-terminal state of the game.
            seconds: The time limit. It defaults to 1 unless `simulations` is given.
            simulations: The maximum number of simulations.
            seed: The seed of the playouts. Without a time limit, it determines the result.

        Returns:
            The selected move, its value and the root's visit counts.

        Raises:
            Error: If `state` is terminal or has the wrong shapes, or a limit is invalid.
        """
        max_seconds, max_simulations = _resolve_limits(seconds, simulations)
        validate_number("seed", seed, 0, integer=True)
        state = cast_state(state, self._spec)
        search = self._get_search()  # compilation does not count against the time limit
        playout_seed = int(np.random.default_rng(seed).integers(2**32))
        deadline = time.monotonic() + max_seconds
        thought = search.search_state(self.network, state, playout_seed, deadline, max_simulations)
        if thought is None:
            raise Error("The game is over: state has no legal move. Pass a non-terminal state.")
        return thought

    def move(self, state: State, **limits: Any) -> int:
        """Return the move that `think` selects, given the same arguments."""
        return self.think(state, **limits).move


def _resolve_limits(seconds: float | None, simulations: int | None) -> tuple[float, float]:
    """Validate the limits, and replace each missing one by its default or by infinity."""
    if seconds is not None:
        validate_number("seconds", seconds, 0)
    if simulations is None:
        return DEFAULT_SECONDS if seconds is None else seconds, math.inf
    validate_number("simulations", simulations, 1, MAX_SIMULATIONS, integer=True)
    return math.inf if seconds is None else seconds, simulations
