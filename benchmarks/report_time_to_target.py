"""The tables and the plot of the results of `headline.py`."""

import math
from statistics import geometric_mean, median
from typing import NamedTuple

from launch import DOCS_DIRECTORY, TableRows, load_results
from tasks import TASKS, TUNING_TASKS, VALIDATION_TASKS

MAX_SPEEDUP = 40  # no task counts for more
COLOR_BY_LIBRARY = {"rollick": "tab:red", "sb3": "tab:blue", "sbx": "tab:green"}
BASELINE_LIBRARIES = "sb3", "sbx"


class Speedup(NamedTuple):
    ratio: float
    is_lower_bound: bool

    def __str__(self) -> str:
        return f"{'over ' * self.is_lower_bound}{self.ratio:.1f}x"


def load_runs_by_name(env_id: str) -> dict[str, list[dict]]:
    """Return one task's runs by library and algorithm, on the processor of rollick's latest run."""
    results = load_results("headline") or load_results("headline-peers")
    key = dict(env_id=env_id, processor=results[-1]["processor"]) if results else {}
    runs_by_name = {"rollick": load_results("headline", **key)}
    for run in load_results("headline-peers", **key):
        runs_by_name.setdefault(f"{run['library']} {run['algorithm']}".upper(), []).append(run)
    return {name: runs for name, runs in runs_by_name.items() if runs}


def has_finished(run: dict) -> bool:
    """Return whether the run stopped itself at the target, before its timeout or step budget."""
    return "steps" in run and run.get("stopped", True)


def compute_median_seconds(runs: list[dict]) -> tuple[float, bool]:
    """Return the median time, and whether unfinished runs make it a lower bound."""
    seconds = median(run["seconds"] for run in runs)
    upper_bound = median(run["seconds"] if has_finished(run) else math.inf for run in runs)
    return seconds, upper_bound > seconds


def select_baseline(runs_by_name: dict[str, list[dict]]) -> str | None:
    """Return the fastest peer. One that timed out is selected only if all did."""
    times = {
        name: compute_median_seconds(runs)[::-1]
        for name, runs in runs_by_name.items()
        if runs[0]["library"] in BASELINE_LIBRARIES
    }
    return min(times, key=times.__getitem__, default=None)


def compute_speedup(runs: list[dict], baseline_runs: list[dict]) -> Speedup | None:
    """Return the capped ratio of median times, or None if most of `runs` missed the target."""
    seconds, is_lower_bound = compute_median_seconds(runs)
    if is_lower_bound or 2 * sum(run["reached"] for run in runs) <= len(runs):
        return None
    baseline_seconds, is_baseline_lower_bound = compute_median_seconds(baseline_runs)
    ratio = baseline_seconds / seconds
    return Speedup(min(ratio, MAX_SPEEDUP), is_baseline_lower_bound or ratio > MAX_SPEEDUP)


def format_seconds(runs: list[dict]) -> str:
    seconds, is_lower_bound = compute_median_seconds(runs)
    return f"{'over ' * is_lower_bound}{seconds:.1f}"


def format_success_count(runs: list[dict]) -> str:
    return f"{sum(run['reached'] for run in runs)} of {len(runs)}"


def build_speedup_table(tasks: dict) -> TableRows:
    yield (
        "Task", "Target return", "rollick, s", "Seeds at target", "Fastest baseline",
        "Baseline, s", "Seeds at target", "Speedup",
    )  # fmt: skip
    speedups = []
    for env_id, task in tasks.items():
        runs_by_name = load_runs_by_name(env_id)
        runs, baseline = runs_by_name.get("rollick"), select_baseline(runs_by_name)
        cells = [format_seconds(runs), format_success_count(runs)] if runs else ["not run", ""]
        if not baseline:
            yield env_id, task.target, *cells, "none run on this processor", "", "", ""
            continue
        baseline_runs = runs_by_name[baseline]
        cells += [baseline, format_seconds(baseline_runs), format_success_count(baseline_runs)]
        if speedup := runs and compute_speedup(runs, baseline_runs):
            speedups.append(speedup)
        yield env_id, task.target, *cells, speedup or ("target missed" if runs else "")
    if speedups:
        ratios, bound_flags = zip(*speedups, strict=True)
        title = "Geometric mean" + f", {len(ratios)} of {len(tasks)} tasks" * (
            len(ratios) < len(tasks)
        )
        yield f"**{title}**", *[""] * 6, f"**{Speedup(geometric_mean(ratios), any(bound_flags))}**"


def build_headline_table() -> TableRows:
    return build_speedup_table(TUNING_TASKS)


def build_validation_table() -> TableRows:
    return build_speedup_table(VALIDATION_TASKS)


def build_headline_details_table() -> TableRows:
    yield "Task", "Library", "Seeds at target", "Seconds", "Range", "Steps", "Peak MB"
    for env_id in TASKS:
        for name, runs in load_runs_by_name(env_id).items():
            times = sorted(run["seconds"] for run in runs)
            step_counts = [run["steps"] for run in runs if "steps" in run]
            yield (
                env_id,
                name,
                format_success_count(runs),
                format_seconds(runs),
                f"{times[0]:.1f} to {times[-1]:.1f}" if len(times) > 1 else "",
                f"{median(step_counts):,.0f}" if step_counts else "",
                f"{median(run['peak_mb'] for run in runs):,.0f}",
            )


def plot_times_to_target() -> None:
    """Draw each run's time: a dot if it reached the target, and otherwise a cross."""
    import matplotlib.pyplot as plt
    from matplotlib.lines import Line2D

    figure, axes = plt.subplots(figsize=(9, 5.5), layout="constrained")
    for row_index, env_id in enumerate(TASKS):
        for runs in load_runs_by_name(env_id).values():
            for run in runs:
                marker, color = "o" if run["reached"] else "x", COLOR_BY_LIBRARY[run["library"]]
                axes.plot(run["seconds"], row_index, marker, color=color, alpha=0.6)
    labels = [env_id + " (validation)" * (env_id in VALIDATION_TASKS) for env_id in TASKS]
    axes.set_yticks(range(len(TASKS)), labels)
    axes.set(xscale="log", xlabel="seconds from process start to exit", ylim=(len(TASKS), -1))
    axes.grid(alpha=0.3)
    styles = {name: ("o", color) for name, color in COLOR_BY_LIBRARY.items()}
    handles = [
        Line2D([], [], linestyle="", marker=marker, color=color, label=label)
        for label, (marker, color) in (styles | {"missed or timed out": ("x", "gray")}).items()
    ]
    figure.legend(handles=handles, loc="outside upper center", ncols=len(handles))
    figure.savefig(DOCS_DIRECTORY / "time-to-target.png", dpi=90)
