"""`rollick refer`."""

import collections
import functools
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rollick.cli.command import EXIT_INTERRUPTED, CommandResult, limit_blas_threads, wrap_command
from rollick.cli.counter import create_progress_counter
from rollick.cli.options import (
    create_image_option,
    create_run_directory_option,
    replace_option,
    seed_option,
)
from rollick.cli.training import budget_options, train_problem
from rollick.errors import Error

if TYPE_CHECKING:
    from rollick.problems.refer import Description, Scene

MAX_PRINTED_DESCRIPTIONS = 40
MAX_BASELINE_OBJECTS = 1000  # the greedy baseline runs until it has described this many
UNKNOWN_EXIT_STATUS = 1

_scene_option = click.option(
    "--scene", "scene_name", help="The scene's index in the file, or its key."
)


@click.group()
def refer() -> None:
    """Generate referring expressions: descriptions that identify one object in a scene."""
    limit_blas_threads()


@refer.command()
@click.argument("scenes")
@_scene_option
@click.option("--object", "object_id", help="Describe only the object with this id or index.")
@click.option("--exact", is_flag=True, help="Search until each description is proven shortest.")
@click.option("--width", type=int, help="The beam width; 1 follows the policy greedily.")
@click.option(
    "--seconds",
    default=10.0,
    show_default=True,
    help="The time limit for wider searches, per scene.",
)
@click.option("--agent", metavar="RUN", help="A run of `rollick refer train`.")
@create_image_option("--plot", "Plot the first scene")
@replace_option
@wrap_command
def describe(
    scenes: str,
    scene_name: str | None,
    object_id: str | None,
    exact: bool,
    width: int | None,
    seconds: float,
    agent: str | None,
    plot: str | None,
    replace: bool,
) -> CommandResult:
    """Print a program and a phrase for each object in SCENES, or prove that there is none.

    The exit status is 1 if the search timed out for any object.
    """
    from rollick.problems import refer
    from rollick.problems.refer.search import rank_by_distractors

    if exact and width:
        raise Error("--exact uses an infinite width, so it cannot be combined with --width.")
    selected_scenes = _select_scenes(scenes, scene_name, requires_single=object_id is not None)
    guide = refer.Agent(agent)
    results: list[tuple[Scene, list[Description]]] = []
    length_pairs: list[tuple[int, int]] = []  # of the search and of the greedy baseline
    exit_status, report_progress = 0, create_progress_counter(len(selected_scenes), "scenes")
    try:
        for scene in selected_scenes:
            targets = None if object_id is None else [_get_object_index(scene, object_id)]
            descriptions = refer.describe(
                scene, targets, width=math.inf if exact else width, guide=guide, seconds=seconds
            )
            results.append((scene, descriptions))
            if len(length_pairs) < MAX_BASELINE_OBJECTS:
                baselines = refer.describe(
                    scene, targets, width=1, guide=rank_by_distractors, seconds=0
                )
                length_pairs += [
                    (description.length, baseline.length)
                    for description, baseline in zip(descriptions, baselines, strict=True)
                    if description.length and baseline.length
                ]
            report_progress()
    except KeyboardInterrupt:
        if not results:
            raise
        exit_status = EXIT_INTERRUPTED

    rows = [
        {"scene": scene.name, **vars(description)}
        for scene, descriptions in results
        for description in descriptions
    ]
    summary = _summarize_rows(rows)
    lines = [_format_row(row) for row in rows[:MAX_PRINTED_DESCRIPTIONS]]
    if len(rows) > MAX_PRINTED_DESCRIPTIONS:
        lines.append("--json prints the rest.")
    lines.append(
        "{described:,} described in {mean_length:.3f} clauses on average, {shortest:,} proven "
        "shortest; {impossible:,} proven impossible; {unknown:,} unknown.".format(**summary)
    )
    if summary["impossible"] and not any(scene.relations for scene in selected_scenes):
        lines.append('No relations were read. List them under "relations", as [0, "on", 2].')
    if length_pairs:
        count = len(length_pairs)
        search_mean, greedy_mean = (
            sum(column) / count for column in zip(*length_pairs, strict=True)
        )
        summary["baselines"] = {"objects": count, "search": search_mean, "greedy": greedy_mean}
        lines.append(
            f"On {count:,} of them, the greedy baseline takes {greedy_mean:.3f} clauses against "
            f"{search_mean:.3f}."
        )
    if plot:
        refer.plot_scene(*results[0], plot, replace=replace)
    if not exit_status and summary["unknown"]:
        exit_status = UNKNOWN_EXIT_STATUS
    return CommandResult("\n".join(lines), summary | {"descriptions": rows}, exit_status)


def _summarize_rows(rows: list[dict[str, Any]]) -> dict[str, Any]:
    counts = collections.Counter(row["status"] for row in rows)
    lengths = [row["length"] for row in rows if row["program"] is not None]
    return {
        **{status: counts[status] for status in ("described", "impossible", "unknown")},
        "shortest": sum(row["shortest"] for row in rows),
        "mean_length": sum(lengths) / (len(lengths) or 1),
    }


def _format_row(row: dict[str, Any]) -> str:
    text = (
        f"none, as {row['reason']}" if row["reason"] else f"{row['phrase']}    [{row['program']}]"
    )
    return f"Scene {row['scene']}, object {row['object']}: {text}"


@refer.command()
@click.argument("scenes")
@click.argument("program")
@_scene_option
@functools.partial(wrap_command, needs_jax=False)
def resolve(scenes: str, program: str, scene_name: str | None) -> CommandResult:
    """Run PROGRAM, such as "color(x) = red & left(x, y)", and print the matches of each step."""
    from rollick.problems.refer import programs

    clauses = programs.parse_program(program)
    (scene,) = _select_scenes(scenes, scene_name, requires_single=True)
    vocabulary = ", ".join(sorted({key for key, _ in scene.attributes} | scene.relations.keys()))
    steps, lines = [], []
    all_bindings = programs.iterate_bindings(scene, clauses)
    for clause, bindings in zip([None, *clauses], all_bindings, strict=True):
        domains = {
            variable: [scene.ids[index] for index in indices]
            for variable, indices in programs.get_variable_domains(bindings).items()
        }
        if clause:
            steps.append({"clause": str(clause), "bindings": int(bindings.sum()), **domains})
            line = f"{clause!s:<30} x: {domains['x']}"
            if not programs.evaluate_clause(scene, clause).any():
                line += f"  (true of no object; the scene has {vocabulary:.200})"
            lines.append(line)
    lines.append(f"Objects: {domains['x']}")
    return CommandResult("\n".join(lines), {"objects": domains["x"], "steps": steps})


@refer.command()
@click.argument("scenes", required=False)
@budget_options
@seed_option
@create_run_directory_option("refer")
@wrap_command
def train(scenes: str | None, out: Path | None, **options: Any) -> CommandResult:
    """Train an agent on SCENES, or on random scenes with CLEVR's vocabulary."""
    from rollick.problems.refer import ReferEnv, read_scenes
    from rollick.problems.refer.training import AGENT, DEFAULT_STEPS

    create_env = functools.partial(ReferEnv, read_scenes(scenes) if scenes else ())
    return train_problem("refer", create_env, AGENT, DEFAULT_STEPS, out, options)


def _select_scenes(path: str, scene_name: str | None, requires_single: bool) -> list["Scene"]:
    from rollick.problems.refer import read_scenes

    scenes = read_scenes(path)
    first_name, last_name = scenes[0].name, scenes[-1].name
    if scene_name is None and requires_single and len(scenes) > 1:
        raise Error(f"{path} has {len(scenes):,} scenes. Select one, as in --scene {first_name}.")
    selected_scenes = [scene for scene in scenes if scene_name in (None, scene.name)]
    if not selected_scenes:
        raise Error(
            f"{path} has no scene {scene_name!r}. Its scenes are {first_name} to {last_name}."
        )
    return selected_scenes


def _get_object_index(scene: "Scene", object_id: str) -> int:
    ids = list(map(str, scene.ids))
    if object_id not in ids:
        raise Error(f"Scene {scene.name} has no object {object_id!r}, only {', '.join(ids):.300}.")
    return ids.index(object_id)
