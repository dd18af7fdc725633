"""Plots of swing curves."""

import os
from collections.abc import Sequence

import numpy as np

from rollick.image_io import create_figure
from rollick.problems.grid.simulator import SwingCurves

MAX_LEGEND_ENTRIES, MAX_PLOTTED_FAULTS = 12, 12


def plot_swing_curves(
    curves: SwingCurves,
    fault_names: Sequence[str],
    bus_numbers: np.ndarray,
    path: str | os.PathLike[str],
    *,
    replace: bool = False,
) -> None:
    """Write one panel of rotor angles per fault, ending once they are 360 degrees apart."""
    panel_count = min(len(fault_names), MAX_PLOTTED_FAULTS)
    with create_figure(path, (9, 3.2 * panel_count), replace=replace) as figure:
        panels = figure.subplots(panel_count, squeeze=False)[:, 0]
        for axes, name, angles in zip(panels, fault_names, curves.angles, strict=False):
            is_plotted = np.maximum.accumulate(np.ptp(angles, 1)) < 360
            lines = axes.plot(curves.times[is_plotted], angles[is_plotted], linewidth=1)
            axes.set(
                title=f"Fault {name}", xlabel="seconds", ylabel="degrees from the center of inertia"
            )
            axes.grid(alpha=0.25)
        if len(bus_numbers) <= MAX_LEGEND_ENTRIES:
            figure.legend(lines, [f"bus {x}" for x in bus_numbers], loc="outside right upper")
