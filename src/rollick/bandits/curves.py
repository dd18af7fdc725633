"""The reward rate and the catalog coverage over time, and their plot."""

import itertools
import os
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rollick.image_io import create_figure

BIN_COUNT = 20
PANEL_TITLES = {
    "rate": "Reward rate",
    "rate_so_far": "Cumulative reward rate",
    "catalogue": "Catalogue coverage",
}


class Curve(NamedTuple):
    """The performance of a policy, with one entry for each time bin."""

    impressions: list[int]  # the cumulative count at the end of the bin
    rate: list[float | None]  # the mean reward within the bin
    rate_so_far: list[float | None]  # the cumulative mean reward
    catalogue: list[float]  # coverage: the fraction of items chosen by the end of the bin


def compute_curve(rewards: np.ndarray, weights: np.ndarray, first_rows: np.ndarray) -> Curve:
    """Aggregate impressions into at most BIN_COUNT equal bins.

    Args:
        rewards: Rewards in chronological order, shape [row].
        weights: Importance weights, shape [row]. A bin with zero weight has the rate None.
        first_rows: The result of `find_first_rows`, shape [item].
    """
    edges = np.unique(np.linspace(0, len(rewards), BIN_COUNT + 1).astype(int)).tolist()
    bins = list(itertools.starmap(slice, itertools.pairwise(edges)))
    reward_sums = np.array([(weights[rows] * rewards[rows]).sum(dtype=float) for rows in bins])
    weight_sums = np.array([weights[rows].sum(dtype=float) for rows in bins])
    return Curve(
        impressions=edges[1:],
        rate=_divide_sums(reward_sums, weight_sums),
        rate_so_far=_divide_sums(reward_sums.cumsum(), weight_sums.cumsum()),
        catalogue=[float((first_rows < edge).mean()) for edge in edges[1:]],
    )


def find_first_rows(items: np.ndarray, item_count: int) -> np.ndarray:
    """Return the first row of `items` [row, ...] that contains each item, or infinity."""
    first_rows = np.full(item_count, np.inf)
    rows = np.arange(len(items), dtype=float).repeat(items.size // len(items))
    np.minimum.at(first_rows, items.ravel(), rows)
    return first_rows


def plot(
    curves: Mapping[str, Curve], path: str | os.PathLike[str], *, replace: bool = False
) -> None:
    """Plot the reward rate, cumulative reward rate and catalog coverage of several policies.

    Args:
        curves: Curves by legend label, such as `Evaluation.curves`.
        path: A .png, .svg or .pdf file.
        replace: Whether to replace an existing file.

    Raises:
        Error: If the file cannot be written.
    """
    with create_figure(path, (12, 3.6), replace=replace) as figure:
        from matplotlib import ticker

        for axes, (field, title) in zip(figure.subplots(1, 3), PANEL_TITLES.items(), strict=True):
            for name, curve in curves.items():
                values = np.array(getattr(curve, field), float)
                axes.plot(curve.impressions, values, ".-", label=name)
            axes.set(title=title, xlabel="impressions, in chronological order")
            axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
            axes.grid(alpha=0.25)
        axes.set_ylim(0, 1.03)
        axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
        for text in figure.legend(handles=axes.lines, loc="outside right upper").get_texts():
            text.set_parse_math(False)


def _divide_sums(numerators: np.ndarray, denominators: np.ndarray) -> list[float | None]:
    pairs = zip(numerators.tolist(), denominators.tolist(), strict=True)
    return [numerator / denominator if denominator else None for numerator, denominator in pairs]
