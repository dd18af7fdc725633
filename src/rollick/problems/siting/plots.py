"""Plots of plans, and animations of games."""

import io
import math
import os
from typing import Any

import numpy as np

from rollick.errors import require_extra
from rollick.files import validate_output, validate_output_suffix, write_atomically
from rollick.image_io import create_figure
from rollick.problems.siting.game import SitingGame
from rollick.problems.siting.planning import Plan
from rollick.problems.siting.playing import Played

MAX_LABELS, MAX_FRAMES, FRAME_MILLISECONDS = 30, 60, 1200


def plot_plan(plan: Plan, path: str | os.PathLike[str], *, replace: bool = False) -> None:
    """Plot a plan as a map or, without coordinates, as a matrix of the fractions served.

    Args:
        plan: The result of `plan`.
        path: A .png, .svg or .pdf file.
        replace: Whether to replace an existing file.
    """
    (demand,), names = plan.places.problem.demand, [plan.places.names[x] for x in plan.open]
    with create_figure(path, (7, 7), replace=replace) as figure:
        axes = figure.subplots()
        axes.set_title(f"{len(plan.open)} plants, at a cost of {plan.cost:,.0f}")
        if plan.places.positions is None:
            fractions = plan.amounts[plan.open or [0]] / np.where(demand > 0, demand, 1)
            figure.colorbar(axes.imshow(fractions, "Blues", aspect="auto"), label="fraction served")
            axes.set_yticks(range(len(names)), names)
            axes.set(xlabel="customer", ylabel="open site")
        else:
            _draw_map(axes, plan, plan.places.positions, names)


def _draw_map(axes: Any, plan: Plan, positions: np.ndarray, names: list[str]) -> None:
    from matplotlib.collections import LineCollection

    latitude, longitude = positions.T
    longitude = min(longitude, longitude % 360, key=np.ptp)  # cross the date line if narrower
    points, (demand,) = np.c_[longitude, latitude], plan.places.problem.demand
    plants, customers = np.nonzero(plan.amounts[plan.open] > 1e-9 * demand)
    lines = np.stack([points[plan.open][plants], points[customers]], 1)
    colors = [f"C{plant % 10}" for plant in plants]
    axes.add_collection(LineCollection([*lines], colors=colors, linewidths=0.5, alpha=0.5))
    axes.scatter(*points.T, 2 + 150 * demand / (demand.max() or 1), "gray", linewidths=0)
    axes.scatter(*points[plan.open].T, 80, "white", "^", edgecolors="black", zorder=3)
    for name, point in zip(names[:MAX_LABELS], points[plan.open], strict=False):
        axes.annotate(name, point, (6, 6), textcoords="offset points", parse_math=False)
    axes.set(xlabel="longitude", ylabel="latitude")
    axes.set_aspect(1 / max(np.cos(np.radians(latitude.mean())), 0.1), "datalim")


def animate(played: Played, path: str | os.PathLike[str], *, replace: bool = False) -> None:
    """Animate the selected game, with the unserved demand and the agent's Q-values at each turn.

    Args:
        played: The result of `play`.
        path: A .gif file.
        replace: Whether to replace an existing file.
    """
    path, final, frames = validate_output_suffix(path, ".gif"), played.game, []
    validate_output(path, replace=replace)
    with require_extra("report"):
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure
        from PIL import Image

    for turn in range(0, final.rules.turns, math.ceil(final.rules.turns / MAX_FRAMES)):
        canvas = FigureCanvasAgg(figure := Figure((8, 3.8), 80))
        game = SitingGame(final.rules, final.scenario, final.actions[:turn])
        _draw_frame(figure, game, played.agent.compute_q_values(game), final.actions[turn])
        canvas.draw()
        frames.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    buffer = io.BytesIO()
    frames[0].save(
        buffer, "GIF", save_all=True, append_images=frames[1:], duration=FRAME_MILLISECONDS, loop=0
    )
    write_atomically(path, buffer.getvalue())


def _draw_frame(figure: Any, game: SitingGame, q_values: np.ndarray, action: int) -> None:
    new_plants, max_demand = (
        [] if action == game.wait_action else [action],
        game.scenario.max() or 1,
    )
    panels = figure.subplots(1, 2)
    figure.subplots_adjust(0.02, 0.03, 0.98, 0.82)
    action_name = "build" if new_plants else "wait"
    figure.suptitle(f"Turn {len(game.actions) + 1} of {game.rules.turns}: {action_name}")
    heatmaps: Any = (
        ("Unserved demand", game.unserved, {"cmap": "Oranges", "vmin": 0, "vmax": max_demand}),
        ("Q: advantage over greedy", q_values[:-1], {}),
    )
    for axes, (title, values, style) in zip(panels, heatmaps, strict=True):
        figure.colorbar(axes.imshow(values.reshape(game.shape), **style))
        for plants, color in (game.plants, "white"), (new_plants, "red"):
            rows, columns = np.unravel_index(np.array(plants, int), game.shape)
            axes.scatter(columns, rows, 60, color, "^", edgecolors="black")
        axes.set(title=title, xticks=[], yticks=[])
