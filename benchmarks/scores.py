"""Scores of the default settings on many tasks, each as a fraction of a reference score."""

import importlib.metadata
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import click
import numpy as np
from launch import TableRows, append_result, delete_results, load_results
from score_references import EVALUATION_SEED, measure_random_return
from score_tasks import ALL_TASKS, FINAL_TASKS, GROUPS, TASKS

from rollick.cli.options import create_settings_option

FINAL_SECONDS = 900
DEFAULT_LABEL, FINAL_LABEL = "defaults", "final"
BASELINES = "score-baselines"  # the results file of random and reference scores


def measure_baselines(name: str) -> dict:
    """Return the scores of the random policy and of the reference on the task `name`."""
    task = ALL_TASKS[name]._replace(name=name)
    score, source = task.reference(task)
    return dict(random=measure_random_return(task), reference=score, source=source)


def measure_score(name: str, agent: str | None, settings: dict, **train_options: Any) -> dict:
    """Train on the task `name`, and evaluate the selected policy on held-out episodes."""
    import rollick
    from rollick.training.agent_selection import AgentOverrides

    task, start_times = ALL_TASKS[name], os.times()
    env = task.create_env or name
    run = rollick.train(env, AgentOverrides(agent, settings), **train_options)
    # The user and system time of this process and of its environment workers.
    cpu_seconds = sum(os.times()[:4]) - sum(start_times[:4])
    score = rollick.evaluate(
        run.policy, env, task.episode_count, EVALUATION_SEED, max_steps=task.max_episode_steps
    )
    return dict(
        version=importlib.metadata.version("rollick"),
        agent=type(run.agent).__name__,
        steps=run.steps,
        cpu_seconds=round(cpu_seconds, 1),
        score=round(score.mean, 4),
        standard_error=round(score.standard_error, 4),
        curve=[(row["steps"], round(row["eval_return"], 2)) for row in run.history],
    )


def call_in_subprocess(function_name: str, **arguments: Any) -> dict:
    """Return the result of a function of this module, or `error` if its process fails."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "result.json"
        program = "import scores, sys; scores.write_call_result(*sys.argv[1:])"
        command = [sys.executable, "-c", program, function_name, json.dumps(arguments), path]
        process = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
        if path.exists():
            return json.loads(path.read_text())
    print(process.stderr, file=sys.stderr)
    last_lines = process.stderr.strip().splitlines() or [f"exit status {process.returncode}"]
    return {"error": last_lines[-1][:300]}


def write_call_result(function_name: str, arguments: str, path: str) -> None:
    Path(path).write_text(json.dumps(globals()[function_name](**json.loads(arguments))))


def compute_normalized_score(run: dict) -> float:
    """Return 0 for the random policy's score or a failed run, and 1 for the reference's."""
    baselines = load_results(BASELINES, task=run["task"])
    if "error" in run or not baselines:
        return 0
    random, reference = baselines[0]["random"], baselines[0]["reference"]
    return (run["score"] - random) / (reference - random)


def format_score(score: float) -> str:
    return f"{score:,.0f}" if abs(score) >= 1000 else f"{score:.4g}"


def build_label_table(label: str, names: list[str]) -> TableRows:
    """Yield a row for each of the tasks `names` that has results under `label`, and a summary."""
    from rollick.training.seed_results import compute_interquartile_mean

    yield "Task", "Agent", "Steps", "Return, by seed", "Random", "Reference", "Fraction"
    fractions_by_name = {}
    for name in names:
        runs = sorted(load_results(f"scores-{label}", task=name), key=lambda run: run["seed"])
        if not runs:
            continue
        fractions_by_name[name] = list(map(compute_normalized_score, runs))
        baselines = next(iter(load_results(BASELINES, task=name)), {})
        yield (
            name,
            runs[0].get("agent", ""),
            f"{statistics.median(run.get('steps', 0) for run in runs):,.0f}",
            ", ".join("failed" if "error" in run else format_score(run["score"]) for run in runs),
            *(format_score(baselines[key]) if baselines else "" for key in ("random", "reference")),
            f"{statistics.fmean(fractions_by_name[name]):.2f}",
        )
    if fractions_by_name:
        mean = compute_interquartile_mean(np.concatenate([*fractions_by_name.values()]))
        yield "Interquartile mean", *[""] * 5, f"{mean:.2f}"
        worst, name = min((np.mean(each), name) for name, each in fractions_by_name.items())
        yield f"Worst task: {name}", *[""] * 5, f"{worst:.2f}"


def build_scores_table() -> TableRows:
    return build_label_table(DEFAULT_LABEL, list(TASKS))


def build_final_scores_table() -> TableRows:
    return build_label_table(FINAL_LABEL, FINAL_TASKS)


def build_score_references_table() -> TableRows:
    yield "Reference", "Tasks"
    names_by_source: dict[str, list[str]] = {}
    for name in ALL_TASKS:
        for baselines in load_results(BASELINES, task=name):
            names_by_source.setdefault(baselines["source"], []).append(name)
    for source, names in names_by_source.items():
        yield source, ", ".join(names)


def print_table(rows: TableRows) -> None:
    cells = [list(map(str, row)) for row in rows]
    first_width, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    for name, *row in cells:
        print(name.ljust(first_width), *map(str.rjust, row, widths), sep="  ")


def select_tasks(selection: tuple[str, ...], available: list[str]) -> list[str]:
    """Return the names of the tasks and groups in `selection`, or all if it is empty."""
    if unknown := [name for name in selection if name not in available and name not in GROUPS]:
        choices = ", ".join([*GROUPS, *available])
        raise click.UsageError(f"There is no task or group {unknown[0]!r}. Choose from {choices}.")
    names = {name for entry in selection for name in GROUPS.get(entry, [entry])}
    return [name for name in available if name in names or not selection]


def store_missing_baselines(executor: ThreadPoolExecutor, names: list[str]) -> None:
    missing = [name for name in names if not load_results(BASELINES, task=name)]
    results = executor.map(lambda name: call_in_subprocess("measure_baselines", name=name), missing)
    for name, result in zip(missing, results, strict=True):
        if "error" in result:
            print(f"The baselines of {name} failed, so its fraction is 0: {result['error']}")
        else:
            append_result(BASELINES, {"task": name} | result)


@click.command(help=f"{__doc__}\n\nTASKS are names of tasks, or the groups {', '.join(GROUPS)}.")
@click.argument("tasks", nargs=-1)
@click.option("--fraction", type=click.FloatRange(0, min_open=True), help="Of each step budget.")
@click.option("--seeds", type=click.IntRange(1), default=1, help="The number of seeds.")
@click.option("--agent", help="An algorithm in place of the default one.")
@create_settings_option("An agent setting.")
@click.option("--effort", help="Passed to rollick.train.")
@click.option("--jobs", type=click.IntRange(1), default=1, help="The number of parallel runs.")
@click.option("--label", help="Results go to results/scores-LABEL.jsonl. [default: the options]")
@click.option("--final", is_flag=True, help="Run six MuJoCo tasks for 15 minutes each.")
@click.option("--show", is_flag=True, help="Print the stored results without running anything.")
def main(
    tasks: tuple[str, ...],
    seeds: int,
    jobs: int,
    label: str | None,
    final: bool,
    show: bool,
    **options: Any,
) -> None:
    if final and jobs > 1:
        raise click.UsageError(f"--final is timed, so --jobs must be 1, not {jobs}.")
    names = select_tasks(tasks, FINAL_TASKS if final else list(TASKS))
    changes = [f"{name}-{value}" for name, value in sorted(options.items()) if value]
    label = label or "-".join([FINAL_LABEL] * final + changes) or DEFAULT_LABEL
    label = re.sub(r"[^\w.]+", "-", label).strip("-")
    fraction, effort = options.pop("fraction") or 1, options.pop("effort")
    options |= {"effort": effort} if effort else {}

    def run_task(name: str, seed: int) -> dict:
        steps = max(1, round(fraction * ALL_TASKS[name].steps))
        budget = {"seconds": fraction * FINAL_SECONDS} if final else {"steps": steps}
        start_time = time.monotonic()
        result = call_in_subprocess("measure_score", name=name, seed=seed, **budget, **options)
        return dict(task=name, seed=seed, seconds=round(time.monotonic() - start_time, 1)) | result

    runs = []
    executor = ThreadPoolExecutor(jobs)
    try:
        store_missing_baselines(executor, [] if show else names)
        pairs = [] if show else [(name, seed) for seed in range(seeds) for name in names]
        for future in as_completed([executor.submit(run_task, *pair) for pair in pairs]):
            run = future.result()
            if all(run["task"] != earlier["task"] for earlier in runs):
                delete_results(f"scores-{label}", task=run["task"])
            append_result(f"scores-{label}", run)
            runs.append(run)
    finally:
        executor.shutdown(cancel_futures=True)
    print_table(build_label_table(label, names))
    cpu_minutes = sum(run.get("cpu_seconds", 0) for run in runs) / 60
    print(f"Label: {label}." + (f" Training took {cpu_minutes:.1f} CPU-minutes." if runs else ""))
    failed_runs = [run for run in runs if "error" in run]
    for run in failed_runs:
        print(f"{run['task']} failed with seed {run['seed']}: {run['error']}")
    sys.exit(bool(failed_runs))


if __name__ == "__main__":
    main()
