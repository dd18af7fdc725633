"""The engine side of the Gomocup protocol: https://plastovicka.github.io/protocl2en.htm."""

import functools
import gc
import importlib.metadata
import math
import re
import time
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from rollick.errors import Error
from rollick.games.player import DEFAULT_SECONDS, Player
from rollick.problems.gomoku.rules import MAX_SIZE, Gomoku

# A move uses this fraction of its time limit, less the margin, in case the machine is loaded.
TIME_LIMIT_FRACTION = 0.9
TIME_MARGIN_SECONDS = 0.03
EXPECTED_REMAINING_MOVES = 20  # the remaining match time is divided by this
ENGINE_STONE, OPPONENT_STONE = 1, -1


class GomocupEngine:
    """Responds to the commands of a Gomocup manager.

    Args:
        create_player: Returns the player for a board.
        winning_length: The number of consecutive stones that wins.
        max_seconds: An upper limit on the time per move, in addition to the manager's.
    """

    def __init__(
        self,
        create_player: Callable[[Gomoku], Player],
        winning_length: int,
        max_seconds: float | None,
    ):
        self._get_player = functools.lru_cache(1)(create_player)
        self._winning_length = winning_length
        self._max_seconds = max_seconds
        self._game: Gomoku | None = None
        self._stones = np.zeros(0, np.int8)
        self._info: dict[str, int] = {}
        self._match_seconds_left = math.inf
        self._command_time = 0.0

    def process_commands(self, lines: Iterable[str]) -> Iterator[str]:
        """Yield the responses to `lines`, until END. A failed command changes no state."""
        commands = _parse_commands(lines)
        for name, arguments in commands:
            self._command_time = time.monotonic()
            try:
                if (response := self._handle_command(name, arguments, commands)) is not None:
                    yield response
            except Error as error:
                yield f"ERROR {' '.join(str(error).split())}"

    def _handle_command(
        self, name: str, arguments: str, next_commands: Iterator[tuple[str, str]]
    ) -> str | None:
        match name:
            case "START":
                return self._start_game(*_parse_integers(arguments, 1))
            case "RECTSTART":
                width, height = _parse_integers(arguments, 2)
                if width != height:
                    raise Error(f"The board must be square, not {width} by {height}.")
                return self._start_game(width)
            case "RESTART":
                return self._start_game(self._get_game().size)
            case "BEGIN":
                if self._stones.any():
                    raise Error("BEGIN requires an empty board. Send RESTART first.")
                return self._play_move(self._stones)
            case "TURN":
                x, y = _parse_integers(arguments, 2)
                return self._play_move(self._add_stone(self._stones, x, y, OPPONENT_STONE))
            case "BOARD":
                return self._handle_board(next_commands)
            case "TAKEBACK":
                cell = self._get_cell_index(*_parse_integers(arguments, 2))
                if not self._stones[cell]:
                    raise Error(f"There is no stone at {arguments}.")
                self._stones[cell] = 0
                return "OK"
            case "INFO":
                key, _, value = arguments.lower().partition(" ")
                self._store_info(key, value)
                return None
            case "ABOUT":
                return f'name="rollick", version="{importlib.metadata.version("rollick")}"'
        return f"UNKNOWN {name!a:.40} is not a command."

    def _start_game(self, size: int) -> str:
        if not self._winning_length <= size <= MAX_SIZE:
            raise Error(f"The size must be from {self._winning_length} to {MAX_SIZE}, not {size}.")
        game = Gomoku(size, self._winning_length)
        self._get_player(game).prepare()  # START does not count against the turn's time limit
        gc.freeze()  # a full garbage collection would take longer than a short turn
        if self._game:  # reset the previous game's clock
            self._match_seconds_left = self._info.get("timeout_match", 0) / 1000 or math.inf
        self._game, self._stones = game, game.start().stones
        return "OK"

    def _get_game(self) -> Gomoku:
        if not self._game:
            raise Error("There is no board yet. Send START first.")
        return self._game

    def _store_info(self, key: str, value: str) -> None:
        """Ignore unknown keys and invalid values, since INFO must have no response."""
        if not re.fullmatch(r"\s*-?\d{1,18}", value):
            return
        if key in ("timeout_turn", "timeout_match", "rule"):
            self._info[key] = int(value)
        if key in ("timeout_match", "time_left"):
            is_limited = self._info.get("timeout_match") != 0
            self._match_seconds_left = int(value) / 1000 if is_limited else math.inf

    def _handle_board(self, next_commands: Iterator[tuple[str, str]]) -> str | None:
        """Consume all lines up to DONE, and only then report the first error among them."""
        stones, first_error = np.zeros_like(self._stones), None
        for first_word, remainder in next_commands:
            if first_word == "DONE":
                if first_error:
                    raise first_error
                return self._play_move(stones)
            try:
                x, y, owner = _parse_integers(f"{first_word} {remainder}", 3)
                if owner not in (1, 2):
                    raise Error(f"A stone must be 1 (engine) or 2 (opponent), not {owner}.")
                stone = ENGINE_STONE if owner == 1 else OPPONENT_STONE
                stones = self._add_stone(stones, x, y, stone)
            except Error as error:
                first_error = first_error or error
        return None

    def _get_cell_index(self, x: int, y: int) -> int:
        size = self._get_game().size
        if not (0 <= x < size and 0 <= y < size):
            raise Error(f"{x},{y} is off the board: coordinates must be from 0 to {size - 1}.")
        return y * size + x

    def _add_stone(self, stones: np.ndarray, x: int, y: int, stone: int) -> np.ndarray:
        cell = self._get_cell_index(x, y)
        if stones[cell]:
            raise Error(f"{x},{y} is occupied.")
        stones = stones.copy()
        stones[cell] = stone
        return stones

    def _play_move(self, stones: np.ndarray) -> str:
        game = self._get_game()
        if rule := self._info.get("rule"):
            raise Error(f"Only freestyle gomoku is supported, not rule {rule}. Send INFO rule 0.")
        player = self._get_player(game)
        move = player.move(game.board(stones), seconds=self._compute_search_seconds())
        y, x = divmod(move, game.size)
        self._stones = self._add_stone(stones, x, y, ENGINE_STONE)
        self._match_seconds_left -= time.monotonic() - self._command_time
        return f"{x},{y}"

    def _compute_search_seconds(self) -> float:
        turn_seconds = self._info.get("timeout_turn", math.inf) / 1000
        default_seconds = DEFAULT_SECONDS if turn_seconds == math.inf else turn_seconds
        max_seconds = default_seconds if self._max_seconds is None else self._max_seconds
        manager_seconds = min(turn_seconds, self._match_seconds_left / EXPECTED_REMAINING_MOVES)
        usable_seconds = TIME_LIMIT_FRACTION * manager_seconds - TIME_MARGIN_SECONDS
        elapsed_seconds = time.monotonic() - self._command_time
        return max(0, min(max_seconds, usable_seconds - elapsed_seconds))


def _parse_commands(lines: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield the upper-case name and the arguments of each non-blank line before END."""
    for line in lines:
        if words := line.split():
            name = words[0].upper()
            if name == "END":
                return
            yield name, " ".join(words[1:])


def _parse_integers(text: str, count: int) -> list[int]:
    fields = text.split(",")
    are_integers = all(re.fullmatch(r"\s*-?\d{1,9}\s*", field) for field in fields)
    if len(fields) != count or not are_integers:
        expected = f"{count} comma-separated integers" if count > 1 else "an integer"
        raise Error(f"Expected {expected}, not {text.strip()!a:.40}.")
    return list(map(int, fields))
