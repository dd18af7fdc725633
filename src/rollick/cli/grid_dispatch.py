"""`rollick grid dispatch`, and the implementation of `rollick grid train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rollick.cli.command import EXIT_INTERRUPTED, EXIT_USER_ERROR, CommandResult, wrap_command
from rollick.cli.counter import create_progress_counter
from rollick.cli.options import drop_unset_options, replace_option
from rollick.cli.outputs import TABLE_SUFFIXES, OutputType
from rollick.errors import Error

if TYPE_CHECKING:
    from rollick.problems.grid import Dispatch, Loads, Problem
    from rollick.problems.grid.evaluation import SurveyResult

EXIT_UNSOLVED = 1
MAX_PRINTED_ROWS = 20  # violations or patterns
METHOD_TITLES = {"agent": "Agent only", "dispatch": "Agent and search", "search": "Search only"}


def train_and_evaluate(
    problem: "Problem",
    agent: str | None,
    settings: dict[str, Any],
    steps: int | None,
    minutes: float | None,
    seed: int,
    out: Path | None,
) -> CommandResult:
    """Train a dispatcher with the options of `rollick grid train`, and evaluate it."""
    from rollick.problems import grid
    from rollick.problems.grid.dispatcher import DISPATCHER_FILE
    from rollick.problems.grid.training import resolve_budget
    from rollick.report.progress import display_progress
    from rollick.storage.run_directory import create_run_directory
    from rollick.training.agent_selection import AgentOverrides

    name = Path(problem.case.name).stem
    budget = resolve_budget(steps, None if minutes is None else 60 * minutes)
    with create_run_directory(name, out) as run_directory:
        path = run_directory / DISPATCHER_FILE
        path_fields = {"out": str(run_directory), "dispatcher": str(path)}
        try:
            with display_progress(name, **budget) as on_progress:
                dispatcher, run = grid.train(
                    problem,
                    AgentOverrides(agent, settings),
                    **budget,
                    seed=seed,
                    out=run_directory,
                    on_progress=on_progress,
                )
            survey = grid.survey(dispatcher, seconds=max(3, run.seconds / 5), seed=seed)
        except KeyboardInterrupt:
            if not path.exists():
                raise
            text = f"Interrupted. {path} contains the latest dispatcher."
            return CommandResult(text, path_fields | {"reason": "interrupted"}, EXIT_INTERRUPTED)
    lines = [f"Trained on {run.steps:,} patterns in {run.seconds:.0f} s.", *_format_survey(survey)]
    status = 0 if survey.secure["dispatch"] else EXIT_UNSOLVED
    if status:
        lines.append("No pattern was made secure. `rollick grid dispatch` lists the violations.")
    fields = run.as_dict() | path_fields | {"survey": survey._asdict()}
    return CommandResult("\n".join([*lines, f"Dispatcher: {path}"]), fields, status)


def _format_survey(survey: "SurveyResult") -> list[str]:
    lines = [f"{f'{survey.patterns} held-out patterns':<22}{'secure':>8}{'mean cost':>14}{'ms':>8}"]
    for method, title in METHOD_TITLES.items():
        cost = "" if survey.cost[method] is None else f"{survey.cost[method]:,.2f}"
        milliseconds = survey.milliseconds[method]
        lines.append(f"{title:<22}{survey.secure[method]:>8}{cost:>14}{milliseconds:>8.0f}")
    return [*lines, "Mean costs are over the patterns that all three methods made secure."]


@click.command("dispatch")
@click.argument("run")
@click.argument("loads")
@click.option(
    "--out",
    type=OutputType(*TABLE_SUFFIXES, ".m"),
    metavar="FILE",
    help="Write a table, or a MATPOWER .m case.",
)
@replace_option
@click.option("--polish", type=int, help="Search iterations that reduce the cost. [default: 2]")
@wrap_command
def dispatch_command(
    run: str, loads: str, out: str | None, replace: bool, **options: Any
) -> CommandResult:
    """Compute verified set-points for LOADS: a MATPOWER case, or a table of bus, pd and qd.

    RUN is the directory from `rollick grid train`. Exits with 1 if any dispatch is not secure.
    """
    from rollick.problems import grid
    from rollick.problems.grid.case import is_case_path
    from rollick.problems.grid.dispatch import validate_destination

    dispatcher = grid.load(run)
    patterns, notes = grid.read_loads(dispatcher.problem.case, loads)
    if out:
        validate_destination(out, len(patterns), replace)
    dispatches, status = dict[str, "Dispatch"](), 0
    count_pattern = create_progress_counter(len(patterns), "patterns")
    try:
        for name, pattern in patterns.items():
            dispatches[name] = dispatcher.dispatch(pattern, **drop_unset_options(options))
            count_pattern()
    except KeyboardInterrupt:
        if not dispatches:
            raise
        status = EXIT_INTERRUPTED
        notes.append(f"Interrupted after {len(dispatches):,} of {len(patterns):,} patterns.")
    notes += _check_load_range(dispatcher.problem, patterns)

    is_secure = not status and all(dispatch.secure for dispatch in dispatches.values())
    if len(patterns) == 1:
        (dispatch,) = dispatches.values()
        lines, fields = [*notes, *_format_dispatch(dispatch)], dispatch.as_dict()
    else:
        lines, fields = [*notes, *_format_summary(dispatches)], {"secure": is_secure}
    written_path = None
    if out and is_case_path(out) and not is_secure:
        lines.append(f"{out} was not written. Any file of that name is from an earlier run.")
    elif out:
        try:
            grid.write_dispatches(out, dispatches, replace=replace)
            written_path = out
            lines.append(f"Written to {out}.")
        except Error as error:  # the results are still printed
            click.echo(f"Error: {error}", err=True)
            fields["error"], status = str(error), EXIT_USER_ERROR
    fields["patterns"] = {name: dispatch.as_dict() for name, dispatch in dispatches.items()}
    fields |= {"notes": notes, "out": written_path}
    return CommandResult("\n".join(lines), fields, status or (0 if is_secure else EXIT_UNSOLVED))


def _check_load_range(problem: "Problem", patterns: dict[str, "Loads"]) -> list[str]:
    """Return a note if a total load is outside the training range, as with a wrong unit."""
    low = problem.compute_total_load(problem.scale_loads(problem.lightest))
    high = problem.compute_total_load(problem.scale_loads(problem.heaviest))
    for total in map(problem.compute_total_load, patterns.values()):
        if not low - 1e-6 <= total <= high + 1e-6:
            training_range = f"the training range of {low:,.0f} to {high:,.0f} MW"
            return [f"A total load of {total:,.6g} MW is outside {training_range}."]
    return []


def _format_dispatch(dispatch: "Dispatch") -> list[str]:
    if dispatch.cost is None:
        return ["NOT SECURE.", *dispatch.broken]
    heading = "Secure" if dispatch.secure else "NOT SECURE. The best dispatch found"
    lines = [f"{heading}, at a cost of {dispatch.cost:,.2f} per hour."]
    lines += dispatch.broken[:MAX_PRINTED_ROWS]
    if dispatch.secure and not dispatch.sturdy:
        lines.append("It has no stability margin: a 2% longer clearing time is unstable.")
    lines.append(f"{'generator':>9}{'bus':>8}{'MW':>12}{'MVAr':>12}{'voltage':>10}")
    lines += ["{:9}{:8}{:12.3f}{:12.3f}{:10.5f}".format(*x.values()) for x in dispatch.generators]
    margins = (f"{key} {x:.4g}" for key, x in dispatch.margins.items() if x is not None)
    return [*lines, f"Minimum margins: {', '.join(margins)}."]


def _format_summary(dispatches: dict[str, "Dispatch"]) -> list[str]:
    insecure_first = sorted(dispatches.items(), key=lambda item: item[1].secure)
    lines = [
        f"{name!r:.50}: secure, at a cost of {dispatch.cost:,.2f}."
        if dispatch.secure
        else f"{name!r:.50}: NOT SECURE. {dispatch.broken[0]}"
        for name, dispatch in insecure_first[:MAX_PRINTED_ROWS]
    ]
    secure_count = sum(dispatch.secure for dispatch in dispatches.values())
    total = f"{secure_count:,} of {len(dispatches):,} are secure. --out and --json list them all."
    return [*lines, total]
