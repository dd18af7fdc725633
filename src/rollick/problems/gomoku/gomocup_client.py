"""The manager side of the Gomocup protocol, for matches against an external engine."""

import contextlib
import itertools
import queue
import re
import shlex
import subprocess
import threading
from collections.abc import Iterator

import numpy as np

from rollick.errors import Error
from rollick.games.matches import MoveFunction
from rollick.problems.gomoku.rules import Board, Gomoku

TIMEOUT_MARGIN_SECONDS = 60.0  # added to the time per move, for the response timeout


@contextlib.contextmanager
def connect_engine(command: str, game: Gomoku, seconds: float) -> Iterator[MoveFunction]:
    """Run an external Gomocup engine for the duration of the context.

    Args:
        command: The engine's command line, which is run without a shell.
        game: Supplies the board size.
        seconds: The engine's time per move.

    Yields:
        A function that sends the engine a whole board, and returns its move.

    Raises:
        Error: If the engine cannot start, exits, times out or sends an invalid response.
    """
    try:
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        process = subprocess.Popen(
            shlex.split(command) or [""], text=True, errors="replace", **pipes
        )  # type: ignore[call-overload]
    except (OSError, ValueError) as error:
        raise Error(f"Cannot run {command!r:.200}: {error}. Pass a Gomocup engine.") from error
    responses = queue.SimpleQueue[str | None]()
    timeout = seconds + TIMEOUT_MARGIN_SECONDS

    def read_responses() -> None:
        with process.stdout:
            for line in process.stdout:
                if line.strip() and not line.upper().startswith(("MESSAGE", "DEBUG")):
                    responses.put(line.strip())
        responses.put(None)

    def send_lines(*lines: str) -> None:
        with contextlib.suppress(OSError):  # `send_request` reports an engine that has exited
            print(*lines, sep="\n", file=process.stdin, flush=True)

    def send_request(lines: list[str], response_pattern: str) -> re.Match[str]:
        send_lines(*lines)
        try:
            response = responses.get(timeout=timeout)
        except queue.Empty:
            raise Error(f"The external engine did not respond within {timeout:g} s.") from None
        if not (match := re.fullmatch(response_pattern, response or "", re.IGNORECASE)):
            failure = "exited" if response is None else f"responded {response!r:.200}"
            raise Error(f"The external engine {failure} after {lines[-1]}. Check its command.")
        return match

    def request_move(board: Board) -> int:
        match = send_request(
            ["BOARD", *_format_stones(board, game.size), "DONE"], r"(\d{1,9})\s*,\s*(\d{1,9})"
        )
        x, y = map(int, match.groups())
        if max(x, y) >= game.size or board.stones[y * game.size + x]:
            raise Error(f"The external engine played {x},{y}, which is occupied or off the board.")
        return y * game.size + x

    threading.Thread(target=read_responses, daemon=True).start()
    try:
        send_request([f"START {game.size}"], "OK")
        send_lines(
            f"INFO timeout_turn {round(1000 * seconds)}",
            "INFO timeout_match 0",
            "INFO time_left 2147483647",
            "INFO rule 0",
        )
        yield request_move
    finally:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            with process.stdin:
                print("END", file=process.stdin)
            process.wait(1)
        process.kill()
        process.wait()


def _format_stones(board: Board, size: int) -> list[str]:
    """Return the lines of a BOARD command, in alternating order with the opponent's stone last."""
    grid = board.stones.reshape(size, size)
    opponent_lines = [f"{x},{y},2" for y, x in np.argwhere(grid == -1)]
    engine_lines = [f"{x},{y},1" for y, x in np.argwhere(grid == 1)]
    interleaved = itertools.chain(*itertools.zip_longest(opponent_lines, engine_lines))
    return [line for line in interleaved if line][::-1]
