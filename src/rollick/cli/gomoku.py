"""`rollick gomoku`."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from rollick.cli.command import EXIT_INTERRUPTED, CommandResult, wrap_command
from rollick.cli.options import (
    CountType,
    compose_decorators,
    seed_option,
)
from rollick.cli.self_play import run_self_play, self_play_options
from rollick.errors import Error, validate_number

if TYPE_CHECKING:
    from rollick.games.matches import Match, MoveFunction
    from rollick.problems.gomoku import Gomoku

MAX_LINE_LENGTH = 4096  # characters; the rest of an input line is discarded
DEFAULT_MATCH_SECONDS = 0.2
RESULT_MESSAGES = {
    "won": "You win.",
    "lost": "rollick wins.",
    "drawn": "It is a draw.",
    "unfinished": "The game is unfinished.",
}

board_options = compose_decorators(
    click.option("--size", type=int, default=15, show_default=True, help="The board size."),
    click.option("--line", type=int, help="Stones in a row that win. [default: 5, or the size]"),
)
weights_option = click.option(
    "--weights", metavar="RUN", help="A run directory or a player file. [default: pretrained]"
)
seconds_option = click.option(
    "--seconds", type=float, help="The time limit per move. [default: 1, or the manager's limit]"
)
simulations_option = click.option(
    "--simulations", type=CountType(), help="The simulation limit per move."
)


@click.group()
def gomoku() -> None:
    """Five in a row, on any board up to 20 by 20."""


@gomoku.command()
@board_options
@click.option("--second", is_flag=True, help="Let rollick move first.")
@weights_option
@seconds_option
@simulations_option
@functools.partial(wrap_command, is_interactive=True)
def play(
    size: int, line: int | None, second: bool, weights: str | None, **limits: Any
) -> CommandResult:
    """Play against rollick. For an easier game, reduce --simulations."""
    from rollick.problems.gomoku import terminal

    game = _create_game(size, line)
    select_move = _create_move_function(game, weights, 0, **limits)
    result, moves = terminal.play_game(game, select_move, not second, _read_input_lines())
    return CommandResult(RESULT_MESSAGES[result], {"result": result, "moves": moves})


@gomoku.command()
@board_options
@self_play_options
def train(size: int, line: int | None, **options: Any) -> CommandResult:
    """Train by self-play. Continue the run with rollick resume, and play it with --weights."""
    return run_self_play(_create_game(size, line), f"gomoku-{size}x{size}", **options)


@gomoku.command("match")
@board_options
@weights_option
@click.option(
    "--opponent", metavar="WHO", help="uct, random, default, or a run or file. [default: uct]"
)
@click.option("--engine", metavar="COMMAND", help="Play against this Gomocup engine.")
@click.option(
    "--games", type=CountType(), default=20, show_default=True, help="The number of games."
)
@click.option("--opening", type=int, metavar="STONES", help="Random opening moves. [default: 3]")
@click.option("--seconds", type=float, help="The time limit per move. [default: 0.2]")
@simulations_option
@click.option(
    "--opponent-seconds", type=float, help="The opponent's time limit. [default: --seconds]"
)
@click.option(
    "--opponent-simulations",
    type=CountType(),
    help="The opponent's simulation limit. [default: --simulations]",
)
@seed_option
@wrap_command
def play_match(
    size: int,
    line: int | None,
    weights: str | None,
    opponent: str | None,
    engine: str | None,
    games: int,
    opening: int | None,
    seed: int,
    seconds: float | None,
    simulations: int | None,
    opponent_seconds: float | None,
    opponent_simulations: int | None,
) -> CommandResult:
    """Play a match. Each opening is played twice, with the colors swapped."""
    from rollick.games.matches import MAX_GAME_COUNT, match
    from rollick.problems.gomoku import openings
    from rollick.problems.gomoku.gomocup_client import connect_engine

    game = _create_game(size, line)
    validate_number("games", games, 1, MAX_GAME_COUNT, integer=True)
    opening_moves = openings(game, math.ceil(games / 2), opening, seed)
    if seconds is None and simulations is None:
        seconds = DEFAULT_MATCH_SECONDS
    has_opponent_simulations = opponent_simulations is not None
    if opponent_seconds is None and opponent_simulations is None:
        opponent_seconds, opponent_simulations = seconds, simulations
    if engine is not None and (opponent or opponent_seconds is None or has_opponent_simulations):
        raise Error(
            "--engine requires --seconds or --opponent-seconds, and cannot be combined with "
            "--opponent or --opponent-simulations."
        )
    partial_result: Match | None = None

    def report_game(result: "Match") -> None:
        nonlocal partial_result
        partial_result = result
        click.echo(result, err=True)

    with contextlib.ExitStack() as stack:
        select_move = _create_move_function(game, weights, seed, seconds, simulations)
        if engine is None:
            select_opponent_move = _create_move_function(
                game, opponent or "uct", seed + 1, opponent_seconds, opponent_simulations
            )
        else:
            validate_number("--opponent-seconds", opponent_seconds, 0, 10**6)
            select_opponent_move = stack.enter_context(
                connect_engine(engine, game, opponent_seconds or 0)
            )
        try:
            result = match(
                game,
                select_move,
                select_opponent_move,
                games,
                openings=opening_moves,
                on_game=report_game,
            )
        except KeyboardInterrupt:
            if partial_result is None:
                raise
            return CommandResult(
                f"Interrupted. {partial_result}", partial_result.as_dict(), EXIT_INTERRUPTED
            )
    return CommandResult(str(result), result.as_dict())


@gomoku.command()
@click.option("--line", type=int, default=5, show_default=True, help="Stones in a row that win.")
@weights_option
@seconds_option
@functools.partial(wrap_command, is_interactive=True)
def engine(line: int, weights: str | None, seconds: float | None) -> CommandResult:
    """Run a Gomocup protocol engine on standard input and output."""
    from rollick.problems.gomoku import Gomoku, rules, trained
    from rollick.problems.gomoku.gomocup_engine import GomocupEngine

    if click.get_current_context().params["as_json"]:
        raise Error("The engine's standard output is reserved for the protocol. Omit --json.")
    validate_number("seconds", seconds or 0, 0)
    game = Gomoku(rules.MAX_SIZE, line)
    if weights:
        trained(game, weights)  # report an invalid path now, instead of at START
    create_player = functools.partial(trained, weights=weights)
    for response in GomocupEngine(create_player, line, seconds).process_commands(
        _read_input_lines()
    ):
        click.echo(response)
    return CommandResult("", {})


def _create_game(size: int, line: int | None) -> "Gomoku":
    from rollick.problems.gomoku import Gomoku

    return Gomoku(size, min(5, size) if line is None else line)


def _create_move_function(
    game: "Gomoku",
    player_name: str | None,
    seed: int,
    seconds: float | None,
    simulations: int | None,
) -> "MoveFunction":
    """`player_name` is "random", "uct", a path to weights, or "default" or None for pretrained."""
    import numpy as np

    from rollick.games.player import Player
    from rollick.problems.gomoku import trained

    if player_name == "random":
        rng = np.random.default_rng(seed)
        return lambda board: rng.choice(np.flatnonzero(board.stones == 0))
    weights = None if player_name == "default" else player_name
    player = Player(game) if player_name == "uct" else trained(game, weights)
    player.prepare(seconds=seconds, simulations=simulations)
    seeds = itertools.count(seed << 32)
    return lambda board: player.move(
        board, seconds=seconds, simulations=simulations, seed=next(seeds)
    )


def _read_input_lines() -> Iterator[str]:
    stdin = click.open_file("-", encoding="utf-8-sig", errors="replace")
    is_line_start = True
    for chunk in iter(lambda: stdin.readline(MAX_LINE_LENGTH), ""):
        if is_line_start:
            yield chunk
        is_line_start = chunk.endswith("\n")
