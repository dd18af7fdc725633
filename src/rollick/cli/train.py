"""`rollick train`."""

import functools
from typing import Any

import click

from rollick.cli.command import CommandResult, wrap_command
from rollick.cli.config import config_option, merge_config_file
from rollick.cli.options import (
    CountType,
    create_run_directory_option,
    drop_unset_options,
    seed_option,
)
from rollick.cli.training import (
    agent_option,
    execution_options,
    objective_options,
    run_training,
    training_options,
)


@click.command()
@click.argument("env", nargs=-1)
@config_option
@agent_option
@create_run_directory_option("ENV")
@seed_option
@click.option(
    "--seeds", type=int, help="Train this many seeds, and report their interquartile mean."
)
@click.option(
    "--retries", type=int, help="Retry a run that scores below --floor with this many new seeds."
)
@click.option("--floor", type=float, help="The minimum acceptable score. [default: --target]")
@click.option(
    "--envs", type=int, help="The number of parallel environments. Use 1 if only one can exist."
)
@click.option(
    "--log",
    metavar="FILE",
    multiple=True,
    help="Train offline on this table or .npz file, and use ENV only for evaluation.",
)
@click.option(
    "--transfer", metavar="RUN", help="Initialize the shared layers from this run or policy."
)
@click.option(
    "--warm-start",
    metavar="RUN",
    help="Initialize all weights from this run or policy. The spaces must match.",
)
@click.option(
    "--freeze",
    type=CountType(),
    default=0,
    help="Freeze the pretrained shared layers for this many steps.",
)
@click.option("--learners", type=int, help="The number of devices for data-parallel updates.")
@training_options
@objective_options
@execution_options
@wrap_command
def train(config: str | None, **options: Any) -> CommandResult:
    """Train a policy on ENV: a Gymnasium id, my_env.py:MyEnv, or an offline dataset.

    A dataset is a table or an .npz file. compiled/CartPole and gymnax/CartPole-v1 name JAX
    environments. Several ENVs train one multi-task agent.

    With no --steps, --seconds or --target, training ends at the environment's reward threshold,
    or when evaluation stops improving.
    """
    import rollick
    from rollick.storage.run_directory import create_run_directory
    from rollick.training.agent_selection import AgentOverrides
    from rollick.training.task_sources import is_dataset_path

    if config is not None:
        options = merge_config_file(config, options)
    env, agent, settings, out = map(options.pop, ("env", "agent", "settings", "out"))
    if not env:
        raise click.UsageError("Missing argument 'ENV...'. Give it, or `env` in the --config file.")
    settings |= drop_unset_options({"learners": options.pop("learners")})
    seed_options = drop_unset_options(
        {name: options.pop(name) for name in ("seeds", "retries", "floor")}
    )
    options["log"] = list(options["log"]) or None
    api_function: Any = rollick.train_seeds if seed_options else rollick.train
    name = f"{len(env)} tasks" if len(env) > 1 else env[0]
    with create_run_directory(name, out) as run_directory:
        train_function = functools.partial(
            api_function, list(env), AgentOverrides(agent, settings), out=run_directory
        )
        is_offline = options["log"] or is_dataset_path(env[0])
        hint = "An offline run cannot be resumed." if is_offline else None
        return run_training(train_function, name, run_directory, options | seed_options, hint, env)
