"""The tables of the multi-task paper's experiments."""

from statistics import median

import numpy as np
import scipy.stats
from launch import TableRows, load_results

# Single task and multi-task, as the means of the last epoch in carloderamo/shared (`results/`).
PUBLISHED_SCORES = {
    "Mean of four": (0.193, 0.172),
    "Cart-pole": (63.0, 83.5),
    "Acrobot": (-58.3, -56.2),
    "Mountain car": (-81.0, -66.0),
    "Car on the hill": (0.383, 0.383),
    "Inverted pendulum": (-0.006, -0.007),
    "Single pendulum": (95.1, 96.0),
    "Double pendulum": (205, 693),
    "Swing-up": (-38.0, -7.9),
}
PUBLISHED_TRANSFER_SCORES = {
    "single": -58.3,
    "transfer": -55.8,
    "transfer, never frozen": -58.6,
    "transfer, kept frozen": -65.6,
}


def load_scores(
    experiment: str, variant: str, task: str, policy_name: str = "policy"
) -> np.ndarray:
    """Return one score per seed. For FQI, it is the mean over the tasks."""
    runs = load_results("paper", experiment=experiment, way=variant)
    return np.mean(
        [run[policy_name] for run in runs if experiment == "fqi" or run["task"] == task], 0
    )


def format_confidence_interval(values: np.ndarray) -> str:
    half_width = scipy.stats.t.ppf(0.975, len(values) - 1) * scipy.stats.sem(values)
    digits = 3 if abs(values.mean()) < 1 else 1 if abs(values.mean()) < 100 else 0
    return f"{values.mean():.{digits}f} ± {half_width:.{digits}f}"


def classify_effect(scores: np.ndarray, baseline_scores: np.ndarray) -> str:
    """Compare by Welch's t-test at the 5% level."""
    is_significant = (
        np.ptp(np.r_[scores, baseline_scores])
        and scipy.stats.ttest_ind(scores, baseline_scores, equal_var=False)[1] < 0.05
    )
    if not is_significant:
        return "not significant"
    return "better" if scores.mean() > baseline_scores.mean() else "worse"


def build_sharing_table() -> TableRows:
    yield (
        "Agent", "Task", "Paper, single-task", "Paper, multi-task", "rollick, single-task",
        "rollick, multi-task", "Multi-task, last policy", "Effect of sharing",
    )  # fmt: skip
    experiments = ["fqi"] + ["dqn"] * 5 + ["ddpg"] * 3
    for experiment, (task, published) in zip(experiments, PUBLISHED_SCORES.items(), strict=True):
        single, shared = (
            load_scores(experiment, variant, task) for variant in ("single", "multi-task")
        )
        cells = map(
            format_confidence_interval,
            (single, shared, load_scores(experiment, "multi-task", task, "last")),
        )
        sign = -1 if experiment == "fqi" else 1
        yield (
            experiment.upper(),
            task,
            *published,
            *cells,
            classify_effect(sign * shared, sign * single),
        )


def build_transfer_table() -> TableRows:
    yield "Acrobot", "Paper", "rollick", "rollick, last policy", "Effect of transfer"
    single_task_scores = load_scores("dqn", "single", "Acrobot")
    names = "From scratch", "Frozen for 10,000 steps", "Never frozen", "Always frozen"
    for name, (variant, published) in zip(names, PUBLISHED_TRANSFER_SCORES.items(), strict=True):
        key = "dqn" if variant == "single" else "transfer", variant, "Acrobot"
        cells = (
            format_confidence_interval(load_scores(*key, policy_name))
            for policy_name in ("policy", "last")
        )
        yield (
            name,
            published,
            *cells,
            "" if variant == "single" else classify_effect(load_scores(*key), single_task_scores),
        )


def build_sharing_speed_table() -> TableRows:
    yield "The five DQN tasks", "Seconds per seed", "Speedup"
    baseline_seconds = sum(run["seconds"] for run in load_results("paper-peers"))
    yield "MushroomRL, sequentially", f"{baseline_seconds:.0f}", ""
    runs = load_results("paper", experiment="speed")
    for seeds in sorted({run["seeds"] for run in runs}):
        seconds = median(run["seconds"] for run in runs if run["seeds"] == seeds) / seeds
        name = "one seed" if seeds == 1 else f"{seeds} seeds together"
        yield f"rollick, multi-task, {name}", f"{seconds:.1f}", f"{baseline_seconds / seconds:.0f}x"
