"""The `rollick nas` commands."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rollick.cli.command import EXIT_INTERRUPTED, CommandResult, wrap_command
from rollick.cli.counter import create_progress_counter
from rollick.cli.options import (
    CountType,
    create_cluster_options,
    create_image_option,
    create_run_directory_option,
    drop_unset_options,
    replace_option,
    seed_option,
)
from rollick.errors import Error

if TYPE_CHECKING:
    from rollick.problems.nas import Found, Network

# The options that have no meaning in each mode.
_UNSUPPORTED_OPTIONS = {
    "DATA": ("minimise", "workers", "cluster", "metric"),
    "--table": ("label", "classes", "max_parameters"),
    "--choices": ("label", "classes", "max_parameters", "metric", "ignore"),
}
_PAIRED_FLAGS = {"minimise": "--minimise/--maximise", "classes": "--classes/--number"}


@click.group()
def nas() -> None:
    """Search for a network architecture, or optimize your own discrete choices."""


@nas.command()
@click.argument("data", required=False)
@click.option("--label", help="DATA's column to predict, or a file of labels for its images.")
@click.option("--ignore", multiple=True, metavar="COLUMN", help="Exclude it. May be repeated.")
@click.option(
    "--classes/--number",
    default=None,
    help="Classification or regression. [default: inferred from the labels]",
)
@click.option("--max-parameters", type=CountType(), help="Limit on the network's size.")
@click.option("--table", metavar="FILE", help="Search a table of precomputed scores.")
@click.option("--metric", help="The table's score column. [default: mean_acc or score]")
@click.option("--choices", metavar="FILE", help="Search this JSON object of options by name.")
@click.option("--score", metavar="FILE.py:NAME", help="The objective function for --choices.")
@click.option(
    "--minimise/--maximise",
    "--minimize/--maximize",
    default=None,
    help="Whether a lower or a higher score is better. [default: inferred from --metric]",
)
@create_cluster_options("Call the objective function on this many workers.")
@click.option("--trials", type=CountType(), help="Total trials. [default: 100; for DATA, by time]")
@click.option("--seconds", type=float, help="Time limit. [default: none; for DATA, 300]")
@click.option("--minutes", type=float, help="Time limit in minutes.")
@click.option("--method", help="guided, controller or random. DATA supports the last two.")
@seed_option
@create_run_directory_option("nas", is_new_run=False)
@click.option("--resume", is_flag=True, help="Continue the search in --out.")
@create_image_option("--plot", "Plot the trials")
@replace_option
@wrap_command
def search(
    data: str | None,
    table: str | None,
    choices: str | None,
    score: str | None,
    minutes: float | None,
    out: Path | None,
    plot: str | None,
    replace: bool,
    **options: Any,
) -> CommandResult:
    """Design a network for DATA, a table or images, and export it to ONNX.

    Alternatively, search a --table of precomputed scores, or optimize --score over --choices.
    """
    from rollick.problems import nas
    from rollick.problems.nas.trial_log import TRIALS_FILE
    from rollick.storage.run_directory import create_run_directory

    options = drop_unset_options(options | {"ignore": options["ignore"] or None})
    if minutes is not None and options.setdefault("seconds", 60 * minutes) != 60 * minutes:
        raise Error("Pass only one of --seconds and --minutes.")
    if sum(map(bool, (data, table, choices))) != 1 or bool(choices) != bool(score):
        raise Error("Pass exactly one of DATA, --table, and --choices with --score.")
    _validate_mode_options("DATA" if data else "--table" if table else "--choices", options)
    if options["resume"] and not out:
        raise Error("--resume needs --out, the output directory of the search.")
    options["on_trial"] = create_progress_counter(options.get("trials"), "trials")

    result: nas.Network | nas.Found
    with create_run_directory("nas", out) as directory:
        try:
            if data:
                on_check = create_progress_counter(None, "validations during retraining")
                result = nas.design(
                    data, **options, out=directory, on_check=on_check, replace=replace
                )
            elif table:
                lookup = nas.Lookup(table, options.pop("metric", None), options.pop("ignore", ()))
                result = nas.search(lookup, **options, out=directory)
            else:
                assert choices and score
                result = nas.search(choices, _load_objective(score), **options, out=directory)
        except KeyboardInterrupt:
            if not (directory / TRIALS_FILE).exists():
                raise
            return _format_interrupted_result(directory)
    if plot:
        nas.plot_trials(result, plot, replace=replace)
    return _format_result(result, directory)


def _validate_mode_options(mode: str, options: dict[str, Any]) -> None:
    for name in _UNSUPPORTED_OPTIONS[mode]:
        if name in options:
            hint = "" if mode == "DATA" else " To train a network on a table, pass it as DATA."
            flag = _PAIRED_FLAGS.get(name, f"--{name.replace('_', '-')}")
            raise Error(f"{flag} does not apply to {mode}.{hint}")


def _load_objective(reference: str) -> Any:
    from rollick.envs.source import load_from_file

    path, _, name = reference.rpartition(":")
    if not path.endswith(".py"):
        raise Error(
            f"--score must name a file and a function, as in score.py:score, not {reference!r}."
        )
    return load_from_file(Path(path).resolve(), name)


def _format_interrupted_result(directory: Path) -> CommandResult:
    from rollick.problems.nas.trial_log import read_trial_records

    header, records = read_trial_records(directory)
    fields = {"reason": "interrupted", "out": str(directory), "trials": len(records)}
    lines = [f"Interrupted after {len(records):,} trials."]
    if successful := [record for record in records if record["score"] is not None]:
        best = max(successful, key=lambda record: header["sign"] * record["score"])
        fields |= {"best": best["score"], "choices": best["choices"]}
        lines.append(f"The best trial so far scores {best['score']:.6g}:")
        lines += [f"  {name}: {option}" for name, option in best["choices"].items()]
    lines.append(f"To continue, repeat the command with: --out {directory} --resume")
    return CommandResult("\n".join(lines), fields, EXIT_INTERRUPTED)


def _format_result(result: "Network | Found", directory: Path) -> CommandResult:
    from rollick.problems import nas
    from rollick.problems.nas.network_design import NETWORK_FILE
    from rollick.problems.nas.trial_log import TRIALS_FILE

    failed_count = sum(map(math.isnan, result.scores))
    fields = {
        "choices": result.choices,
        "baselines": result.baselines,
        "trials": len(result.scores),
        "failed": failed_count,
        "out": str(directory),
    }
    if isinstance(result, nas.Network):
        fields |= {
            "best": result.score,
            "measure": result.measure,
            "parameters": result.parameters,
            "notes": result.notes,
            "onnx": str(directory / NETWORK_FILE),
        }
        subject = "The network" if result.choices else "A linear model, which validated better,"
        lines = [
            *result.notes,
            f"{subject} has {result.measure} {result.score:.4f} on {len(result.test_rows):,} test "
            f"rows, with {result.parameters:,} parameters.",
        ]
    else:
        fields |= {"best": result.best, "direction": result.direction}
        extreme = "lowest" if result.direction == "minimize" else "highest"
        failures = f" {failed_count:,} failed." if failed_count else ""
        lines = [
            f"The {extreme} score of {len(result.scores):,} trials is {result.best:.6g}.{failures}"
        ]
    lines += [f"  {name}: {option}" for name, option in result.choices.items()]
    baselines = "; ".join(f"{name} {score:.6g}" for name, score in result.baselines.items())
    lines += [f"Baselines: {baselines}", f"Trials: {directory / TRIALS_FILE}"]
    if "onnx" in fields:
        lines.append(f"ONNX: {fields['onnx']}")
    return CommandResult("\n".join(lines), fields)
