"""Tree search, self-play and gomoku. Each time includes compilation."""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import rollick
from jobs import Job

CONNECT_FOUR = f"{Path(__file__).parents[2]}/examples/connect_four.py:ConnectFour"
SMALL_AGENT_OPTIONS = ["--set=trials=0", "--set=simulations=8", "--set=width=16", "--set=depth=2"]


def prepare_think(simulations: int) -> Callable[[], object]:
    from rollick.games.api import resolve_game

    game = resolve_game(CONNECT_FOUR)
    return partial(rollick.games.Player(game).think, game.start(), simulations=simulations)


def prepare_interactive_command(arguments: list[str], text: str) -> Callable[[], object]:
    """Run a command with `text` as stdin, in this process so that its memory is measured."""
    from rollick.cli.main import main

    def run_command() -> None:
        try:
            main(arguments)
        except SystemExit as exit_signal:
            if exit_signal.code:
                raise

    Path("stdin.txt").write_text(text)
    os.dup2(os.open("stdin.txt", os.O_RDONLY), sys.stdin.fileno())
    return run_command


def prepare_engine(moves: int) -> Callable[[], object]:
    return prepare_interactive_command(
        ["gomoku", "engine", "--seconds=0"], "START 15\n" + "BOARD\n7,7,2\nDONE\n" * moves
    )


def prepare_play(moves: int) -> Callable[[], object]:
    return prepare_interactive_command(["gomoku", "play", "--simulations=20"], "h8\nundo\n" * moves)


JOBS = [
    Job("rollick.games.Player.think", "simulations", 10_000, prepare_think),
    Job(
        "rollick self-play",
        "steps",
        1024,
        lambda n: ["self-play", CONNECT_FOUR, f"--steps={n}", *SMALL_AGENT_OPTIONS],
    ),
    Job(
        "rollick gomoku train --size 6",
        "steps",
        1024,
        lambda n: ["gomoku", "train", "--size=6", f"--steps={n}", *SMALL_AGENT_OPTIONS],
    ),
    Job(
        "rollick gomoku match --size 9",
        "games",
        2,
        lambda n: ["gomoku", "match", "--size=9", f"--games={n}", "--simulations=20"],
    ),
    Job("rollick gomoku engine", "moves", 20, prepare_engine),
    Job("rollick gomoku play", "moves", 5, prepare_play),
]
