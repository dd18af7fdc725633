"""`rollick eval`."""

import inspect
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rollick.cli.command import CommandResult, wrap_command
from rollick.cli.options import (
    CountType,
    compose_decorators,
    env_arg_option,
    metric_option,
    replace_option,
    seed_option,
    task_option,
)
from rollick.cli.outputs import OutputType
from rollick.errors import Error

if TYPE_CHECKING:
    from rollick.policy import Policy

evaluation_options = compose_decorators(
    click.option(
        "--episodes",
        type=CountType(),
        default=20,
        show_default=True,
        help="The number of evaluation episodes.",
    ),
    seed_option,
    click.option(
        "--envs", type=int, help="The number of parallel environments. [default: up to 16]"
    ),
)


@click.command("eval")
@click.argument("policy")
@click.argument("env", nargs=-1, metavar="[POLICY]... [ENV]...")
@click.option(
    "--env",
    "named_envs",
    metavar="ENV",
    multiple=True,
    help="The environment. Every argument is then a POLICY.",
)
@env_arg_option
@metric_option
@task_option
@evaluation_options
@click.option(
    "--max-steps",
    type=CountType(),
    help="Truncate episodes at this length. [default: the time limit, or 10000]",
)
@click.option("--gamma", type=float, default=1, help="The discount factor of the returns.")
@click.option(
    "--video",
    type=OutputType(".mp4", ".webm"),
    metavar="FILE",
    help="Record one episode, as .mp4 or .webm.",
)
@replace_option
@wrap_command
def evaluate(
    policy: str,
    env: tuple[str, ...],
    named_envs: tuple[str, ...],
    task: str | None,
    video: str | None,
    replace: bool,
    **options: Any,
) -> CommandResult:
    """Evaluate POLICY on ENV, or compare several with the first on the same episodes.

    A POLICY is a run directory, a policy file, or a controller: file.py:name, for a function or a
    callable class from an observation to an action. ENV may be omitted if a policy was trained on
    a registered id. A multi-task policy is evaluated on each task.
    """
    from rollick.report.progress import display_evaluation_progress

    names, envs = [policy], list(named_envs)
    for argument in env:
        is_policy = named_envs or _is_policy_argument(argument, options["env_kwargs"] or {})
        (names if is_policy else envs).append(argument)
    if not envs:  # the run's own environment, with its arguments
        from rollick.training.config import complete_env_kwargs

        for name in names:
            options["env_kwargs"] = complete_env_kwargs(
                Path(name).expanduser(), options["env_kwargs"]
            )
    with display_evaluation_progress():
        if len(names) == 1 and not _split_controller_name(policy):
            return _evaluate_policy(policy, envs, task, options, video, replace)
        if video is not None:
            raise Error("--video records one trained policy. Name only that one, or leave it out.")
        return _compare_policies(names, envs, task, options)


def _split_controller_name(argument: str) -> tuple[Path, str] | None:
    path, _, name = argument.rpartition(":")
    return (Path(path).resolve(), name) if path.endswith(".py") else None


def _is_policy_argument(argument: str, env_kwargs: dict[str, Any]) -> bool:
    """Distinguish a policy or a controller from an environment."""
    from rollick.envs.protocol import AnyEnv
    from rollick.envs.source import get_registered_id, load_from_file

    if not (location := _split_controller_name(argument)):
        return (
            os.path.lexists(argument)
            and not argument.endswith(".py")
            and not get_registered_id(argument)
        )
    definition = load_from_file(*location)
    if inspect.isclass(definition):
        return not issubclass(definition, AnyEnv) and "__call__" in dir(definition)
    try:
        parameters = inspect.signature(definition).parameters.values()
    except ValueError:
        return False
    # A function that creates an environment needs no argument that --env-arg does not give.
    return any(
        each.default is each.empty
        and each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        and each.name not in env_kwargs
        for each in parameters
    )


def _compare_policies(
    names: list[str], envs: list[str], task: str | None, options: dict[str, Any]
) -> CommandResult:
    """Evaluate several policies, or a single controller."""
    import rollick
    from rollick.envs.source import get_registered_id, load_from_file
    from rollick.evaluation.comparison import create_unique_names

    def load_policy(name: str) -> Any:
        if location := _split_controller_name(name):
            return load_from_file(*location)
        policy = rollick.load(name)
        key = task or next((env for env in envs if env in policy.tasks), None)
        return policy.task(key) if policy.tasks and key else policy

    policies = list(map(load_policy, names))
    env_ids = {each.data.env_id for each in policies if isinstance(each, rollick.Policy)}
    envs = envs or list(filter(None, map(get_registered_id, env_ids)))
    if len(envs) != 1:
        raise Error(
            f"Expected one environment, but found {len(envs)}: {envs!r:.300}. Name it, as in: "
            f"rollick eval {' '.join(names)} --env my_env.py:MyEnv"
        )
    if len(policies) == 1:
        return _evaluate_task(policies[0], envs[0], "", options)
    named_policies = dict(zip(create_unique_names(names), policies, strict=True))
    comparison = rollick.compare(named_policies, envs[0], **options)
    return CommandResult(str(comparison), {"env": envs[0], **comparison.as_dict()})


def _evaluate_policy(
    policy: str,
    env: list[str],
    task: str | None,
    options: dict[str, Any],
    video: str | None,
    replace: bool,
) -> CommandResult:
    import rollick

    loaded_policy = rollick.load(policy, task)
    if len(env) == 1 and env[0] in loaded_policy.tasks:
        loaded_policy = loaded_policy.task(env[0])
    task_count = len(loaded_policy.tasks) or 1
    if len(env) not in (0, task_count):
        raise Error(
            f"The policy is for {task_count}, not {len(env)} tasks. Pass one ENV each, or --task. "
            f"These are not the paths of policies: {', '.join(env)}."
        )
    example = f"rollick eval {policy}" + " my_env.py:MyEnv" * task_count
    if video is not None or not loaded_policy.tasks:
        return _evaluate_task(
            loaded_policy, next(iter(env), None), example, options, video, replace
        )
    results = {
        name: _evaluate_task(task_policy, task_env, example, options)
        for (name, task_policy), task_env in zip(
            loaded_policy.tasks.items(), list[str | None](env) or [None] * task_count, strict=True
        )
    }
    fields = {"tasks": {name: result.fields for name, result in results.items()}}
    return CommandResult("\n".join(result.text for result in results.values()), fields)


def resolve_evaluation_env(policy: "Policy", env: str | None, example: str) -> str:
    """Return `env`, or else the registered id that `policy` was trained on.

    Raises:
        Error: If there is neither. The message shows the command line `example`.
    """
    from rollick.envs.source import get_registered_id

    if env is None and not (env := get_registered_id(policy.data.env_id)):
        raise Error(f"Name the environment too, as in: {example}")
    return env


def _evaluate_task(
    policy: "Policy",
    env: str | None,
    example: str,
    options: dict[str, Any],
    video: str | None = None,
    replace: bool = False,
) -> CommandResult:
    import rollick
    from rollick.envs.source import bind_env_kwargs

    env = resolve_evaluation_env(policy, env, example)
    if video is not None:
        source = bind_env_kwargs(env, options["env_kwargs"])
        rollick.write_video(
            policy, source, video, options["seed"], max_steps=options["max_steps"], replace=replace
        )
    score = rollick.evaluate(policy, env, **options)
    text = f"{env}: {score}." + (f"\nVideo: {video}" if video else "")
    return CommandResult(text, {"env": env, **score.as_dict(), "video": video})
