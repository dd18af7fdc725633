"""Matches between two players, each given as a function from a state to a move."""

import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from rollick.backend import compile_function
from rollick.errors import Error, validate_number
from rollick.games.game import Game, State, cast_state, compute_clipped_score, read_game_spec

MoveFunction = Callable[[State], int]

MAX_GAME_COUNT = 10**6
RANDOM_OPENING_LENGTH = 2


class GamePosition(NamedTuple):
    """A state on the host, with its legal moves and its move history."""

    state: State
    legal_mask: np.ndarray
    score: float  # for the player to move; valid only in a terminal position
    moves: tuple[int, ...]

    @property
    def is_terminal(self) -> bool:
        """Whether the game is over, by its rules or by its `move_limit`."""
        return not self.legal_mask.any()


class GameStepper:
    """Applies the compiled rules of `game` one move at a time, and validates each move."""

    def __init__(self, game: Game):
        def inspect_state(state: State) -> tuple[Any, ...]:
            return state, game.legal(state), compute_clipped_score(game, state)

        self.game = game
        self._spec = read_game_spec(game)
        self._inspect_state = compile_function(inspect_state)
        self._play_move = compile_function(
            lambda state, move: inspect_state(game.play(state, move))
        )

    def create_initial_position(self) -> GamePosition:
        """Return the position of `game.start()`."""
        state = cast_state(self.game.start(), self._spec)
        return self._create_position(self._inspect_state(state), ())

    def play_moves(self, position: GamePosition, *moves: Any) -> GamePosition:
        """Return the position that `moves` reach from `position`.

        Raises:
            Error: If a move is not an integer, or is illegal.
        """
        for move in moves:
            is_integer = np.shape(move) == () and np.asarray(move).dtype.kind in "iu"
            if not (is_integer and int(move) in np.flatnonzero(position.legal_mask)):
                raise Error(f"{move!r:.100} is not a legal move after {list(position.moves)}.")
            outputs = self._play_move(position.state, np.int32(move))
            position = self._create_position(outputs, (*position.moves, int(move)))
        return position

    def _create_position(self, outputs: Any, moves: tuple[int, ...]) -> GamePosition:
        state, legal_mask, score = jax.device_get(outputs)
        if legal_mask.any() and len(moves) >= self.game.move_limit:
            return GamePosition(state, np.zeros_like(legal_mask), 0, moves)
        return GamePosition(state, legal_mask, float(score), moves)


@dataclasses.dataclass(frozen=True)
class Match:
    """The results of a match for `player`, who moves first in games 0, 2, 4 and so on."""

    results: tuple[float, ...]  # of each game, from -1 to 1
    moves: tuple[tuple[int, ...], ...] = dataclasses.field(repr=False)  # of each game
    seconds: tuple[float, float]  # mean seconds per move, of the player and the opponent
    longest: tuple[float, float]  # maximum seconds per move, of the player and the opponent

    @property
    def wins(self) -> int:
        """The number of games with a positive result."""
        return sum(result > 0 for result in self.results)

    @property
    def draws(self) -> int:
        """The number of games with a result of 0."""
        return self.results.count(0)

    @property
    def losses(self) -> int:
        """The number of games with a negative result."""
        return sum(result < 0 for result in self.results)

    def as_dict(self) -> dict[str, Any]:
        """Return the fields and the three counts, for JSON output."""
        counts = {"wins": self.wins, "draws": self.draws, "losses": self.losses}
        return counts | dataclasses.asdict(self)

    def __str__(self) -> str:
        return (
            f"Won {self.wins}, drew {self.draws} and lost {self.losses} of {len(self.results)}, at "
            f"{self.seconds[0]:.3f} s per move against {self.seconds[1]:.3f} s."
        )


@dataclasses.dataclass
class _TimedPlayer:
    move_function: MoveFunction
    move_count: int = 0
    total_seconds: float = 0.0
    max_seconds: float = 0.0

    @property
    def mean_seconds(self) -> float:
        return self.total_seconds / max(self.move_count, 1)

    def select_move(self, state: State) -> int:
        start_time = time.monotonic()
        move = self.move_function(state)
        elapsed_seconds = time.monotonic() - start_time
        self.move_count += 1
        self.total_seconds += elapsed_seconds
        self.max_seconds = max(self.max_seconds, elapsed_seconds)
        return move


def match(
    game: Game | GameStepper,
    player: MoveFunction,
    opponent: MoveFunction,
    games: int = 100,
    *,
    openings: Sequence[Sequence[int]] | None = None,
    seed: int = 0,
    on_game: Callable[[Match], object] | None = None,
) -> Match:
    """Play a match, in which each opening is played twice with the sides swapped.

    Args:
        game: The rules.
        player: A function from a state to a move, such as `Player.move`.
        opponent: The same, for the other side.
        games: The number of games.
        openings: Move sequences to start from, used cyclically. The default is two random moves.
        seed: The seed of the random openings.
        on_game: Called after each game, with the results so far.

    Returns:
        The results, from the perspective of `player`.

    Raises:
        Error: If an argument is invalid, or a move is illegal.
    """
    validate_number("games", games, 1, MAX_GAME_COUNT, integer=True)
    validate_number("seed", seed, 0, integer=True)
    for name, function in ("player", player), ("opponent", opponent):
        if not callable(function):
            raise Error(
                f"{name} must be a function of a state, such as player.move, not {function!r:.100}."
            )
    if openings is not None and not (len(openings) and all(map(np.iterable, openings))):
        raise Error("openings must be lists of moves. To play from the initial state, pass [[]].")
    stepper = game if isinstance(game, GameStepper) else GameStepper(game)
    opening_positions = _iterate_opening_positions(stepper, openings, np.random.default_rng(seed))
    sides = _TimedPlayer(player), _TimedPlayer(opponent)
    results: list[float] = []
    move_histories: list[tuple[int, ...]] = []

    def summarize_match() -> Match:
        return Match(
            results=tuple(results),
            moves=tuple(move_histories),
            seconds=(sides[0].mean_seconds, sides[1].mean_seconds),
            longest=(sides[0].max_seconds, sides[1].max_seconds),
        )

    for game_index in range(games):
        if game_index % 2 == 0:
            opening_position = next(opening_positions)
        position = opening_position
        while not position.is_terminal:
            side = sides[(len(position.moves) + game_index) % 2]
            position = stepper.play_moves(position, side.select_move(position.state))
        sign = (-1) ** (len(position.moves) + game_index)
        results.append(sign * position.score + 0.0)  # adding 0.0 normalizes -0.0
        move_histories.append(position.moves)
        if on_game:
            on_game(summarize_match())
    return summarize_match()


def _iterate_opening_positions(
    stepper: GameStepper, openings: Sequence[Sequence[int]] | None, rng: np.random.Generator
) -> Iterator[GamePosition]:
    initial_position = stepper.create_initial_position()
    if openings is not None:
        yield from itertools.cycle(
            [stepper.play_moves(initial_position, *moves) for moves in openings]
        )
    while True:
        position = initial_position
        for _ in range(0 if initial_position.is_terminal else RANDOM_OPENING_LENGTH):
            move = rng.choice(np.flatnonzero(position.legal_mask))
            next_position = stepper.play_moves(position, move)
            if not next_position.is_terminal:
                position = next_position
        yield position
