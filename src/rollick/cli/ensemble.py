"""`rollick ensemble`."""

from pathlib import Path
from typing import Any

import click

from rollick.cli.command import CommandResult, wrap_command
from rollick.cli.evaluate import evaluation_options, resolve_evaluation_env
from rollick.cli.options import replace_option
from rollick.cli.outputs import OutputType


@click.command()
@click.argument("policies", nargs=-1, required=True, metavar="POLICY...")
@click.option(
    "--out",
    type=OutputType(model_kind="policy"),
    required=True,
    metavar="FILE",
    help="The policy file to write.",
)
@replace_option
@click.option("--env", help="The environment to evaluate on, if it is not a registered id.")
@evaluation_options
@wrap_command
def ensemble(
    policies: tuple[str, ...], out: str, replace: bool, env: str | None, **options: Any
) -> CommandResult:
    """Combine policies into an ensemble, and evaluate it and each member on the same episodes.

    A multi-seed directory expands to its runs, except for discarded seeds.
    """
    import rollick
    from rollick.files import to_path
    from rollick.policy import resolve_policy_path
    from rollick.storage.model_file import validate_model_output
    from rollick.training.multi_seed import list_kept_runs

    paths: list[Path] = [run for path in policies for run in list_kept_runs(to_path(path))]
    member_files = map(resolve_policy_path, paths)
    validate_model_output(to_path(out), "policy", replace=replace, inputs=member_files)
    members = [rollick.load(path) for path in paths]
    ensemble_policy = rollick.ensemble(members)
    env = resolve_evaluation_env(ensemble_policy, env, "--env my_env.py:MyEnv")
    *member_scores, ensemble_score = (
        rollick.evaluate(policy, env, **options) for policy in (*members, ensemble_policy)
    )
    ensemble_policy.save(out, replace=replace)
    named_scores = list(zip(map(str, paths), member_scores, strict=True))
    lines = [f"{name}: {score}." for name, score in (*named_scores, ("Ensemble", ensemble_score))]
    fields = {
        "env": env,
        "members": [{"policy": name, **score.as_dict()} for name, score in named_scores],
        "ensemble": ensemble_score.as_dict(),
        "policy": out,
    }
    return CommandResult("\n".join([*lines, f"Policy: {out}"]), fields)
