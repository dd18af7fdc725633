"""`rollick check`."""

import functools
from typing import Any

import click

from rollick.cli.command import CommandResult, wrap_command
from rollick.cli.options import CountType, drop_unset_options, seed_option

PROBLEMS_FOUND_STATUS = 1


@click.command()
@click.argument("env")
@click.option("--steps", type=CountType(), help="The maximum number of steps. [default: 20000]")
@click.option("--seconds", type=float, help="The maximum duration. [default: 10]")
@seed_option
@functools.partial(wrap_command, needs_jax=False)
def check(env: str, **options: Any) -> CommandResult:
    """Run a random policy in ENV, and report what would prevent learning.

    ENV is a Gymnasium id, or my_env.py:MyEnv. The exit status is 1 if there is a problem.
    """
    import rollick

    result = rollick.check(env, **drop_unset_options(options))
    status = PROBLEMS_FOUND_STATUS if result.findings else 0
    return CommandResult(str(result), {"env": env, **result.as_dict()}, status)
