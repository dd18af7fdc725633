"""`rollick resume`."""

import functools
from pathlib import Path
from typing import Any

import click

from rollick.cli.command import CommandResult, wrap_command
from rollick.cli.training import (
    execution_options,
    objective_options,
    run_training,
    training_options,
)
from rollick.errors import Error


@click.command()
@click.argument("run", type=Path)
@click.argument("env", nargs=-1)
@training_options
@objective_options
@execution_options
@wrap_command
def resume(
    run: Path, env: tuple[str, ...], settings: dict[str, Any], **options: Any
) -> CommandResult:
    """Resume the run in the directory RUN, exactly as if it had never stopped.

    ENV may be omitted if it is a registered id or gomoku. Otherwise name each task, or the game.
    The run keeps its stop conditions, unless you pass any: those then replace all of them.
    """
    import rollick
    from rollick.storage.records import SELF_PLAY_AGENT_NAME
    from rollick.storage.run_directory import list_run_directories
    from rollick.training.config import create_stored_agent, read_run_config

    run = run.expanduser()
    first_run_directory = list_run_directories(run)[0]
    config = read_run_config(first_run_directory)
    if config.agent == SELF_PLAY_AGENT_NAME:
        return _resume_self_play(run, env, config, settings, options)
    api_function: Any = rollick.resume if first_run_directory == run else rollick.resume_seeds
    train_function = functools.partial(
        api_function, run, list(env) or None, agent=create_stored_agent(config, settings)
    )
    name = env[0] if env else repr(config.name)[1:-1]
    name = f"{len(config.tasks)} tasks" if config.additional_tasks else name
    return run_training(train_function, name, run, options, envs=env)


def _resume_self_play(
    run: Path,
    game_names: tuple[str, ...],
    config: Any,
    settings: dict[str, Any],
    options: dict[str, Any],
) -> CommandResult:
    from rollick import games
    from rollick.problems.gomoku import Gomoku

    execution_values = [
        options.pop(name) for name in ("processes", "workers", "cluster", "timeout")
    ]
    if any(value is not None for value in execution_values) or len(game_names) > 1:
        raise Error(
            "Self-play takes one game, and --set threads=N in place of processes or workers."
        )
    supported = {"steps", "seconds", "target", "patience", "tensorboard"}
    for name in options.keys() - supported:
        if options.pop(name) is not None:
            raise Error(f"Self-play cannot use {name}. Leave it out.")
    game = game_names[0] if game_names else Gomoku.from_name(config.name)
    agent = games.AlphaZero(**(config.settings | settings))
    train_function = functools.partial(games.resume, run, game, agent=agent)
    return run_training(train_function, repr(config.name)[1:-1], run, options, envs=game_names)
