"""A top view of a scene, with the description of each object."""

import os
import textwrap
from collections.abc import Sequence

import numpy as np

from rollick.image_io import create_figure
from rollick.problems.refer.descriptions import Description
from rollick.problems.refer.scenes import Scene

MARKER_BY_SHAPE = {"cube": "s", "sphere": "o", "cylinder": "H"}


def plot_scene(
    scene: Scene,
    descriptions: Sequence[Description],
    path: str | os.PathLike[str],
    *,
    replace: bool = False,
) -> None:
    """Plot a top view of a scene beside its descriptions.

    Objects are positioned by the relations `right` and `behind`, or else on a circle.

    Args:
        scene: The scene to draw.
        descriptions: The result of `describe`.
        path: A .png, .svg or .pdf file.
        replace: Whether to replace an existing file.

    Raises:
        Error: If `path` cannot be written.
    """
    from matplotlib.colors import is_color_like

    if {"right", "behind"} <= scene.relations.keys():
        x, y = scene.relations["right"].sum(1), scene.relations["behind"].sum(1)
    else:
        angles = np.linspace(0, 2 * np.pi, len(scene.ids), endpoint=False)
        x, y = np.cos(angles), np.sin(angles)
    with create_figure(path, (10, max(4, 0.25 * len(descriptions))), replace=replace) as figure:
        axes, legend_axes = figure.subplots(1, 2, width_ratios=(2, 3))
        for index, object_id in enumerate(scene.ids):
            attributes = dict(pair for pair, mask in scene.attributes.items() if mask[index])
            color = attributes.get("color")
            axes.scatter(
                x[index],
                y[index],
                s=200 if attributes.get("size") == "small" else 600,
                c=color if is_color_like(color) else "silver",
                marker=MARKER_BY_SHAPE.get(attributes.get("shape", ""), "o"),
                alpha=0.6,
                edgecolors="black",
                linewidths=2 if attributes.get("material") == "metal" else 0,
            )
            axes.text(
                x[index], y[index], str(object_id), ha="center", va="center", parse_math=False
            )
        axes.set(xticks=[], yticks=[], xmargin=0.12, ymargin=0.12)
        lines = [
            f"{description.object}: {description.phrase or f'none, as {description.reason}'}"
            for description in descriptions
        ]
        text = "\n".join(textwrap.fill(line, 75, subsequent_indent="    ") for line in lines)
        legend_axes.text(0, 1, text, va="top", linespacing=1.6, parse_math=False)
        legend_axes.axis("off")
