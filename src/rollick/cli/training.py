"""The options and the implementation that training commands share."""

import functools
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from rollick.cli.command import EXIT_INFEASIBLE, EXIT_INTERRUPTED, CommandResult
from rollick.cli.options import (
    CountType,
    compose_decorators,
    constraint_option,
    create_cluster_options,
    create_settings_option,
    env_arg_option,
    eval_env_arg_option,
    metric_option,
)
from rollick.errors import Error

agent_option = click.option(
    "--agent",
    metavar="NAME",
    help="ppo, a2c, sac, td3, ddpg, dqn or fqi. [default: selected from the spaces]",
)
budget_options = compose_decorators(
    click.option("--steps", type=CountType(), help="The maximum total of environment steps."),
    click.option("--seconds", type=float, help="The maximum total training time."),
)


def _parse_targets(
    context: click.Context, parameter: click.Parameter, values: tuple[float, ...]
) -> tuple[float, ...] | float | None:
    return values if len(values) > 1 else next(iter(values), None)


training_options = compose_decorators(
    budget_options,
    click.option(
        "--target",
        type=float,
        multiple=True,
        callback=_parse_targets,
        help="Stop at this mean score. May be repeated, once for each task.",
    ),
    click.option(
        "--patience", type=int, help="Stop after this many evaluations without improvement."
    ),
    create_settings_option(
        "Override a hyperparameter: gamma=0.9; per task, gamma=0.9,0.99; or by step, "
        "learning_rate=0:1e-3,1e5:1e-4."
    ),
    click.option(
        "--tensorboard", is_flag=True, help="Also write TensorBoard events to the run directory."
    ),
)
objective_options = compose_decorators(
    env_arg_option,
    click.option(
        "--eval-env",
        metavar="ENV",
        multiple=True,
        callback=lambda context, parameter, envs: list(envs) or None,
        help="Score and select policies on this environment. May be repeated, once for each task.",
    ),
    eval_env_arg_option,
    metric_option,
    click.option(
        "--select-by",
        metavar="KEY",
        help="Rank policies by this info key; -KEY minimizes it. [default: return]",
    ),
    constraint_option,
    click.option(
        "--effort",
        type=click.Choice(["normal", "high"]),
        help="With high, spend more computation to save environment steps. [default: normal]",
    ),
    click.option("--name", help="The run's name. [default: ENV-AGENT-seedN]"),
    click.option(
        "--mlflow", metavar="DIR|URI", help="Also track the run in this MLflow store or server."
    ),
)
execution_options = compose_decorators(
    click.option(
        "--processes",
        type=int,
        help="The number of processes that step the environments. [default: the fastest]",
    ),
    create_cluster_options("Step the environments, or train the seeds, on this many Ray workers."),
    click.option(
        "--timeout", type=float, help="Seconds until a worker is considered hung. [default: 600]"
    ),
)


def run_training(
    train_function: Callable[..., Any],
    name: str,
    run_directory: Path,
    options: dict[str, Any],
    non_resumable_hint: str | None = None,
    envs: Sequence[str] = (),
) -> CommandResult:
    """Call `train_function(**options)` with a progress display, and format its result.

    Args:
        train_function: Takes `on_progress`, and returns a `Run` or `Seeds`.
        name: The environment's name, for the display and the JSON output.
        run_directory: The directory that `train_function` writes.
        options: Keyword arguments, including `steps` and `seconds`.
        non_resumable_hint: Printed instead of the `rollick resume` command, if that does not apply.
        envs: The ENV arguments. `rollick resume` needs them again if any names a Python file.
    """
    from rollick.report.progress import display_progress
    from rollick.storage.run_directory import POLICY_FILE

    resume_envs = envs if any(":" in env for env in envs) else ()
    arguments = ["rollick", "resume", str(run_directory), *resume_envs]
    if any(":" in env for env in options.get("eval_env") or ()):
        arguments += [f"--eval-env={env}" for env in options["eval_env"]]
    if options.get("mlflow"):
        arguments.append(f"--mlflow={options['mlflow']}")
    resume_command = shlex.join(arguments)
    resume_hint = f"Resume with: {resume_command}"
    if non_resumable_hint:
        resume_hint = f"{run_directory} contains the latest policy. {non_resumable_hint}"
    try:
        with display_progress(name, options["steps"], options["seconds"]) as on_progress:
            vars(on_progress)["is_display"] = True  # so it is never sent to a Ray worker
            run = train_function(on_progress=on_progress, **options)
    except KeyboardInterrupt as interruption:
        if not hasattr(interruption, "run"):
            raise
        run = interruption.run
    except Error as error:
        if error.run and error.run.out:
            raise Error(f"{error}\nThe run is saved. {resume_hint}") from error
        raise
    policy_path = run.out and str(run.out / POLICY_FILE)
    fields = {"env": name, **run.as_dict(), "policy": policy_path}
    lines = [str(run), *fields.get("notes", ()), f"Policy: {policy_path or 'could not be saved'}"]
    if fields.get("reason") == "interrupted":
        return CommandResult("\n".join([*lines, resume_hint]), fields, EXIT_INTERRUPTED)
    return CommandResult(
        "\n".join(lines), fields, EXIT_INFEASIBLE if run.is_feasible is False else 0
    )


def train_problem(
    name: str,
    create_env: Callable[[], Any],
    agent: Any,
    default_steps: int,
    out: Path | None,
    options: dict[str, Any],
) -> CommandResult:
    """Train a problem's `agent`, for `default_steps` unless `options` sets a budget."""
    import rollick
    from rollick.storage.run_directory import create_run_directory

    if options["steps"] is None and options["seconds"] is None:
        options = options | {"steps": default_steps}
    with create_run_directory(name, out) as run_directory:
        train_function = functools.partial(rollick.train, create_env, agent, out=run_directory)
        return run_training(train_function, name, run_directory, options, "Use it with --agent.")
