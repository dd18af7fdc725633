"""The plots of a report, as SVG. They have no legend: the page lists each run with its color."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, colors, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rollick.evaluation.objective import RETURN_KEY
from rollick.report.findings import read_objective
from rollick.storage.records import HistoryRow, RunSummary
from rollick.training.history import EVALUATION_PREFIX, TRAINING_PREFIX

METRIC_TITLES = {
    "value_loss": "Value loss",
    "explained_variance": "Explained variance",
    "entropy": "Entropy",
}
MAX_PLOTTED_VALUE = 1e100
MAX_METRIC_PLOTS, PLOTS_PER_ROW = 24, 3
_TRAINING_STYLE: dict[str, Any] = {"linestyle": "--", "linewidth": 1}


def get_color(run_index: int) -> str:
    """Cycle through tab20's ten dark colors, and then its ten light ones."""
    return colors.to_hex(colormaps["tab20"](2 * run_index % 20 + run_index // 10 % 2))


def plot_returns(summaries: Mapping[int, RunSummary]) -> bytes:
    """Plot the returns of `summaries`, which are keyed by run index, by steps and by seconds."""
    figure = Figure((11, 3.8), layout="constrained")
    subplots = figure.subplots(1, 2, sharey=True)
    for column, (axes, unit) in enumerate(zip(subplots, ("steps", "seconds"), strict=True)):
        for run_index, summary in summaries.items():
            color, episodes = get_color(run_index), np.array(summary.episodes, float).reshape(-1, 3)
            style = dict(color=color, alpha=0.3, markeredgewidth=0, rasterized=True)
            axes.plot(episodes[:, column], episodes[:, 2], "o", markersize=3, zorder=1, **style)
            _plot_curve(axes, summary.history, unit, "eval_return", color=color, marker="o")
            _plot_curve(axes, summary.history, unit, "train_return", color=color, **_TRAINING_STYLE)
        for target in _get_limits(summaries, RETURN_KEY):
            axes.axhline(target, color="black", linestyle=":", linewidth=1)
        _format_axes(axes, unit, f"Return by {unit}")
    return _render_svg(figure)


def plot_metrics(summaries: Mapping[int, RunSummary], names: Sequence[str]) -> bytes:
    """Plot each of `names`, which is a key of `info` or a metric that a callback recorded."""
    names = names[:MAX_METRIC_PLOTS]
    row_count = math.ceil(len(names) / PLOTS_PER_ROW)
    figure = Figure((11, 2.8 * row_count), layout="constrained")
    for index, name in enumerate(names, 1):
        axes = figure.add_subplot(row_count, PLOTS_PER_ROW, index)
        for run_index, summary in summaries.items():
            rows, color = summary.history, get_color(run_index)
            is_info_key = any(EVALUATION_PREFIX + name in row for row in rows)
            column = EVALUATION_PREFIX + name if is_info_key else name
            _plot_curve(axes, rows, "steps", column, color=color, marker="o")
            _plot_curve(axes, rows, "steps", TRAINING_PREFIX + name, color=color, **_TRAINING_STYLE)
        for limit in _get_limits(summaries, name):
            axes.axhline(limit, color="black", linestyle=":", linewidth=1)
        _format_axes(axes, "steps", name[:60])
    return _render_svg(figure)


def plot_losses(summaries: Mapping[int, RunSummary]) -> bytes:
    figure = Figure((11, 2.8), layout="constrained")
    for axes, (name, title) in zip(figure.subplots(1, 3), METRIC_TITLES.items(), strict=True):
        for run_index, summary in summaries.items():
            _plot_curve(
                axes, summary.losses, "steps", name, color=get_color(run_index), linewidth=1
            )
        _format_axes(axes, "steps", title)
    if any(row.get("value_loss", 0) > 0 for each in summaries.values() for row in each.losses):
        figure.axes[0].set_yscale("log")
    return _render_svg(figure)


def _get_limits(summaries: Mapping[int, RunSummary], key: str) -> set[float]:
    """Return the targets and the constraints' limits that apply to `key`."""
    limits = set()
    for summary in summaries.values():
        objective = read_objective(summary)
        limits |= {objective.constraints.get(key), summary.target if objective.key == key else None}
    return {limit for limit in limits if limit is not None and abs(limit) <= MAX_PLOTTED_VALUE}


def _plot_curve(axes: Axes, rows: list[HistoryRow], x_key: str, y_key: str, **style: Any) -> None:
    points = np.array([(row[x_key], row[y_key]) for row in rows if y_key in row], float)
    axes.plot(*points.reshape(-1, 2).T, markersize=3.5, **style)


def _format_axes(axes: Axes, unit: str, title: str) -> None:
    axes.set_title(title, loc="left", fontsize=11, parse_math=False)
    axes.set_xlabel(unit)
    axes.set_xlim(left=0)
    if unit == "steps":
        axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def _render_svg(figure: Figure) -> bytes:
    output = io.BytesIO()
    figure.savefig(output, format="svg", dpi=150)
    return output.getvalue()
