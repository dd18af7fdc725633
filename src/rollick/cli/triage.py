"""`rollick triage`."""

import functools
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rollick.cli.command import CommandResult, limit_blas_threads, wrap_command
from rollick.cli.options import (
    create_image_option,
    create_run_directory_option,
    create_table_option,
    drop_unset_options,
    replace_option,
    seed_option,
)
from rollick.cli.training import budget_options
from rollick.errors import Error

if TYPE_CHECKING:
    from rollick.tables.labeled import FeatureColumn

MAX_PRINTED_VERDICTS = 20
MAX_PRINTED_CLASSES = 5


@click.group()
def triage() -> None:
    """Classify a case by asking few questions (active feature acquisition)."""
    limit_blas_threads()


@triage.command()
@click.argument("table")
@click.option("--label", required=True, metavar="COLUMN", help="The column to predict.")
@click.option(
    "--budget", default=5.0, show_default=True, help="The maximum question count, or total price."
)
@click.option("--prices", metavar="TABLE", help="A table with the columns question and price.")
@click.option(
    "--ignore",
    multiple=True,
    metavar="COLUMN",
    help="A column that is never asked. May be repeated.",
)
@click.option("--folds", type=int, help="Cross-validate, and then fit to all rows.")
@budget_options
@seed_option
@create_run_directory_option("TABLE")
@create_image_option("--plot", "Plot the accuracies")
@replace_option
@wrap_command
def train(
    table: str,
    label: str,
    budget: float,
    out: Path | None,
    plot: str | None,
    replace: bool,
    **options: Any,
) -> CommandResult:
    """Learn from the labeled TABLE which question to ask next. 20% of its rows are held out."""
    from rollick.problems import triage
    from rollick.problems.triage.interviewer import INTERVIEWER_FILE
    from rollick.problems.triage.plots import TITLE_BY_METHOD
    from rollick.report.progress import display_progress
    from rollick.storage.run_directory import create_run_directory
    from rollick.tables.databases import DatabaseLocation

    name = "triage" if DatabaseLocation.from_source(table) else Path(table).stem
    with (
        create_run_directory(name, out) as run_directory,
        display_progress(name, options["steps"], None) as show_progress,
    ):
        trained = triage.train(
            table,
            label,
            budget,
            **drop_unset_options(options),
            out=run_directory,
            on_progress=show_progress,
        )
    method, path = trained.interviewer.method, str(run_directory / INTERVIEWER_FILE)
    lines = [
        *trained.notes,
        f"{trained.accuracy:.1%} accuracy on {trained.rows:,} held-out rows, spending "
        f"{trained.spent:.3g} of {budget:g} on average.",
        *(
            f"  {title:<38}{trained.baselines[baseline]:>7.1%}{'  <-' * (baseline == method)}"
            for baseline, title in TITLE_BY_METHOD.items()
            if baseline in trained.baselines
        ),
        f"The marked method was selected without the held-out rows. Interviewer: {path}",
    ]
    if plot:
        triage.plot_accuracies(trained, plot, replace=replace)
    fields = {"method": method, "out": str(run_directory), "interviewer": path}
    return CommandResult("\n".join(lines), vars(trained) | fields)


@triage.command()
@click.argument("run")
@functools.partial(wrap_command, is_interactive=True)
def ask(run: str) -> CommandResult:
    """Run one interview in the terminal. Answer ? for an unknown value."""
    from rollick.problems import triage

    interviewer = triage.load(run)
    verdict = interviewer.ask(
        lambda column: _prompt_for_answer(column, interviewer.format_valid_answers(column))
    )
    top_classes = list(verdict.probabilities.items())[:MAX_PRINTED_CLASSES]
    lines = [f"Verdict: {verdict.label}"]
    lines += [f"{probability:>8.1%}  {name}" for name, probability in top_classes]
    return CommandResult("\n".join(lines), verdict._asdict())


def _prompt_for_answer(column: "FeatureColumn", valid_answers: str) -> str:
    while True:
        click.echo(f"{column.name} ({valid_answers})? ", nl=False)
        if not (text := sys.stdin.readline()):
            raise Error(f"The input ended before {column.name} was answered.")
        try:
            column.parse_value(text)
            return text
        except ValueError:
            click.echo(f"{text.strip()!r:.50} is not a valid answer. Answer ? if it is unknown.")


@triage.command()
@click.argument("run")
@click.argument("table")
@create_table_option("Write each row's verdict, probabilities and key.")
@replace_option
@wrap_command
def predict(run: str, table: str, out: str | None, replace: bool) -> CommandResult:
    """Interview each row of TABLE, reading only the cells that are asked for."""
    from rollick import tables
    from rollick.problems import triage

    interviewer = triage.load(run)
    cases = interviewer.read_cases(table)
    verdicts, accuracy, notes = interviewer.interview_table(cases)
    keys = interviewer.read_row_keys(cases)
    lines = [*notes]
    fields: dict[str, Any] = dict(rows=len(verdicts), accuracy=accuracy, notes=notes, out=out)
    if out:
        columns: dict[str, Any] = {
            "verdict": [verdict.label for verdict in verdicts],
            "asked": ["; ".join(verdict.asked) for verdict in verdicts],
            "spent": [verdict.spent for verdict in verdicts],
        }
        for name in interviewer.label.categories or ():
            columns[f"p({name})"] = [verdict.probabilities[name] for verdict in verdicts]
        columns["row"] = list(range(1, len(verdicts) + 1))
        for title, cells in keys.items():
            while title.casefold() in map(str.casefold, columns):
                title = f"input {title}"
            columns[title] = cells
        tables.write(out, columns, replace=replace)
        lines.append(f"Wrote {len(verdicts):,} verdicts to {out}.")
    else:
        fields["predictions"] = [
            verdict._asdict()
            | {"row": index + 1, "key": {title: cells[index] for title, cells in keys.items()}}
            for index, verdict in enumerate(verdicts)
        ]
        lines += [
            f"Row {number}: {verdict.label} ({verdict.probabilities[verdict.label]:.0%}), "
            f"by {', '.join(verdict.asked)}"
            for number, verdict in enumerate(verdicts[:MAX_PRINTED_VERDICTS], 1)
        ]
        if len(verdicts) > MAX_PRINTED_VERDICTS:
            lines.append(f"--out and --json include all {len(verdicts):,} rows.")
    if accuracy is not None:
        lines.append(f"{accuracy:.1%} accuracy against the column {interviewer.label.name}.")
    return CommandResult("\n".join(lines), fields)
