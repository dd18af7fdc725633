"""A plot of the accuracy of each acquisition method."""

import os

import numpy as np

from rollick.image_io import create_figure
from rollick.problems.triage.training import Trained

TITLE_BY_METHOD = {
    "agent": "Recurrent PPO agent",
    "greedy": "Greedy information gain",
    "fixed": "Best fixed question set",
    "tree": "Decision tree",
    "all": "All questions, over the budget",
}


def plot_accuracies(
    trained: Trained, path: str | os.PathLike[str], *, replace: bool = False
) -> None:
    """Plot the held-out accuracy of each method, with its standard error.

    Args:
        trained: The result of `train`.
        path: A .png, .svg or .pdf file.
        replace: Whether to replace an existing file.

    Raises:
        Error: If `path` cannot be written.
    """
    methods = [method for method in reversed(TITLE_BY_METHOD) if method in trained.baselines]
    titles = [TITLE_BY_METHOD[method] for method in methods]
    accuracies = np.array([trained.baselines[method] for method in methods])
    standard_errors = (accuracies * (1 - accuracies) / trained.rows) ** 0.5
    with create_figure(path, (7, 2.6), replace=replace) as figure:
        axes = figure.subplots()
        axes.errorbar(100 * accuracies, titles, xerr=100 * standard_errors, fmt="o")
        axes.set_xlabel(f"Accuracy (%) on {trained.rows:,} held-out rows, ± 1 standard error")
        axes.set_ymargin(0.15)
        axes.grid(axis="x", alpha=0.3)
