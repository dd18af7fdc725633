"""`rollick self-play`, and the parts that `rollick gomoku train` shares."""

import functools
from pathlib import Path
from typing import Any

import click

from rollick.cli.command import CommandResult, wrap_command
from rollick.cli.options import (
    compose_decorators,
    create_run_directory_option,
    seed_option,
)
from rollick.cli.training import run_training, training_options

self_play_options = compose_decorators(
    create_run_directory_option("GAME"),
    seed_option,
    click.option(
        "--warm-start", metavar="RUN", help="Initialize the weights from this run or file."
    ),
    training_options,
    wrap_command,
)


@click.command("self-play")
@click.argument("game")
@self_play_options
def self_play(game: str, **options: Any) -> CommandResult:
    """Train a player for GAME, such as my_game.py:MyGame, by AlphaZero self-play.

    With no --steps, --seconds or --target, training ends when the score against UCT plateaus.
    """
    return run_self_play(game, game, **options)


def run_self_play(
    game: Any, name: str, settings: dict[str, Any], out: Path | None, **options: Any
) -> CommandResult:
    """Train on `game` with the `AlphaZero` `settings`, in `out` or else in runs/NAME-N."""
    from rollick import games
    from rollick.storage.run_directory import create_run_directory

    with create_run_directory(name, out) as run_directory:
        agent = games.AlphaZero(**settings)
        train_player = functools.partial(games.train, game, agent, out=run_directory)
        return run_training(train_player, name, run_directory, options, envs=[name])
