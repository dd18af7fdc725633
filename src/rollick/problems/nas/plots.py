"""Plots of search results."""

import os

import numpy as np

from rollick.image_io import create_figure
from rollick.problems.nas.black_box_search import Found
from rollick.problems.nas.network_design import Network


def plot_trials(
    found: Found | Network, path: str | os.PathLike[str], *, replace: bool = False
) -> None:
    """Plot the score of each trial, with horizontal lines for the result and the baselines.

    Args:
        found: The result of `search` or `design`.
        path: A .png, .svg or .pdf file.
        replace: Whether to replace an existing file.

    Raises:
        Error: If `path` has another suffix, or cannot be written.
    """
    levels = {"result": found.best if isinstance(found, Found) else found.score} | found.baselines
    with create_figure(path, (7, 3.5), replace=replace) as figure:
        axes = figure.subplots()
        axes.plot(1 + np.arange(len(found.scores)), found.scores, ".", color="gray")
        for index, (name, score) in enumerate(levels.items()):
            style = "--" if index else "-"
            axes.axhline(score, color=f"C{index}", linestyle=style, label=f"{name}: {score:.4g}")
        axes.set(xlabel="trial", ylabel="score")
        axes.legend()
