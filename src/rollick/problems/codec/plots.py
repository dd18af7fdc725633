"""Plots of rate-accuracy curves and of QP maps."""

import os
from collections.abc import Sequence

import numpy as np
from PIL import Image

from rollick.image_io import create_figure
from rollick.problems.codec.coder import Coded
from rollick.problems.codec.comparison import BASELINE_METHODS, Comparison
from rollick.problems.codec.hevc import BLOCK_SIZE, MAX_QP, MIN_QP

MAX_LABELED_BLOCKS = 120
MAX_THUMBNAIL_SIZE = 800, 800


def plot_curves(
    comparison: Comparison, path: str | os.PathLike[str], *, replace: bool = False
) -> None:
    """Plot accuracy against file size to `path`, with one panel for each evaluation model."""
    panel_count = len(comparison.judges)
    with create_figure(path, (2 + 4 * panel_count, 4), replace=replace) as figure:
        for judge_index, axes in enumerate(figure.subplots(1, panel_count, squeeze=False)[0]):
            for method, curve in comparison.curves.items():
                kilobytes = curve.bytes.mean(0) / 1000
                accuracies = curve.accuracy[..., judge_index].mean(0)
                style = ".--" if method in BASELINE_METHODS else "o-"
                axes.semilogx(kilobytes, accuracies, style, label=method)
            axes.set(xlabel="mean kB", ylabel="accuracy")
            axes.set_title(comparison.judges[judge_index], parse_math=False)
            axes.grid(alpha=0.25, which="both")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper")


def plot_qp_maps(
    coded_images: Sequence[Coded], path: str | os.PathLike[str], *, replace: bool = False
) -> None:
    """Plot each decoded image to `path`, overlaid with its QP map."""
    with create_figure(path, (1 + 3 * len(coded_images), 3), replace=replace) as figure:
        panels = figure.subplots(1, len(coded_images), squeeze=False)[0]
        for coded, axes in zip(coded_images, panels, strict=True):
            (width, height), (row_count, column_count) = coded.size, coded.qps.shape
            thumbnail = coded.decode_image()
            thumbnail.thumbnail(MAX_THUMBNAIL_SIZE, Image.Resampling.LANCZOS)
            axes.imshow(thumbnail, extent=(0, width, height, 0))
            extent = 0, column_count * BLOCK_SIZE, row_count * BLOCK_SIZE, 0
            overlay = axes.imshow(
                coded.qps, "inferno_r", vmin=MIN_QP, vmax=MAX_QP, alpha=0.4, extent=extent
            )
            if coded.qps.size <= MAX_LABELED_BLOCKS:
                for (row, column), qp in np.ndenumerate(coded.qps):
                    left, top = BLOCK_SIZE * column + 3, BLOCK_SIZE * row + 3
                    axes.text(left, top, qp, color="white", size=8, va="top", clip_on=True)
            axes.set(xlim=(0, width), ylim=(height, 0), xticks=[], yticks=[])
            axes.set_title(f"{len(coded.data):,} bytes")
        figure.colorbar(overlay, ax=panels, label="QP")
