"""`rollick tune`."""

import math
import shlex
from pathlib import Path
from typing import Any

import click

from rollick.cli.command import EXIT_INTERRUPTED, CommandResult, wrap_command
from rollick.cli.counter import create_progress_counter
from rollick.cli.options import (
    CountType,
    create_cluster_options,
    create_run_directory_option,
    create_settings_option,
    seed_option,
)
from rollick.cli.training import agent_option


@click.command()
@click.argument("env")
@click.option(
    "--seconds", type=float, required=True, help="The approximate time limit of this invocation."
)
@agent_option
@create_settings_option("Fix a hyperparameter, as in gamma=0.9.")
@click.option(
    "--steps",
    type=CountType(),
    help="Environment steps per trial. [default: derived from --seconds]",
)
@click.option("--trials", type=CountType(), help="The maximum total number of trials.")
@seed_option
@create_run_directory_option(
    "tune", "The study directory. An existing study is resumed.", is_new_run=False
)
@create_cluster_options("Run the trials on this many workers.")
@wrap_command
def tune(
    env: str, agent: str | None, settings: dict[str, Any], out: Path | None, **options: Any
) -> CommandResult:
    """Search for better hyperparameters on ENV, and print the command that trains with them."""
    import rollick
    from rollick.storage.run_directory import create_run_directory
    from rollick.training.agent_selection import AgentOverrides, get_agent_name

    with create_run_directory("tune", out) as study_directory:
        try:
            count_trial = create_progress_counter(options["trials"], "trials")
            tuned = rollick.tune(
                env,
                AgentOverrides(agent, settings),
                **options,
                out=study_directory,
                on_trial=count_trial,
            )
        except KeyboardInterrupt:
            text = f"Interrupted. To resume, repeat the command with: --out {study_directory}"
            return CommandResult(
                text, {"reason": "interrupted", "out": str(study_directory)}, EXIT_INTERRUPTED
            )
    settings |= tuned.winner if tuned.is_better else {}
    arguments = ["rollick", "train", env, "--agent", get_agent_name(tuned.agent)]
    for name, value in settings.items():
        arguments += ["--set", f"{name}={value}"]
    command = shlex.join(arguments)
    best_mean, default_mean = (sum(scores) / len(scores) for scores in tuned.scores.values())
    conclusion = "It is clearly better." if tuned.is_better else "The defaults are as good."
    if best_mean > default_mean and not tuned.is_better:
        conclusion = "That difference is not significant: on these seeds, the defaults are as good."
    lines = [
        "Trials: {complete:,} complete, {pruned:,} pruned, {fail:,} failed.".format(**tuned.trials),
        f"After {tuned.steps:,} steps on {len(tuned.scores['winner'])} held-out seeds, the best "
        f"scores {best_mean:.5g}, and the defaults {default_mean:.5g}.",
        f"{conclusion} Use:",
        command,
    ]
    json_scores = {
        name: [None if math.isnan(score) else score for score in scores]
        for name, scores in tuned.scores.items()
    }
    fields = {
        "agent": get_agent_name(tuned.agent),
        "settings": settings,
        "scores": json_scores,
        "command": command,
    }
    return CommandResult("\n".join(lines), vars(tuned) | fields | {"out": str(study_directory)})
