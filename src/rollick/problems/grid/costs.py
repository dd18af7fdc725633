"""Generation costs from mpc.gencost, and economic dispatch in merit order."""

from collections.abc import Iterator

import numpy as np

from rollick.errors import Error
from rollick.problems.grid.case import MAX_MAGNITUDE
from rollick.problems.grid.network import PowerNetwork

PIECEWISE_LINEAR, POLYNOMIAL = 1, 2  # MATPOWER's cost models
MERIT_ORDER_BLOCKS = 200  # per generator


class GenerationCosts:
    """The hourly cost of each generator's real power.

    Raises:
        Error: If mpc.gencost does not have one valid row per generator.
    """

    def __init__(self, network: PowerNetwork):
        case, self.is_online = network.case, network.is_online
        rows = case.rows.get("gencost", [])
        if len(rows) != len(case.gen):
            raise Error(
                f"A dispatch needs a row of mpc.gencost for each of the {len(case.gen)} "
                f"generators, but {case.name} has {len(rows)}. Only real power may have a cost."
            )
        self.curves = [_parse_cost_curve(number, row) for number, row in enumerate(rows, 1)]
        self.is_piecewise = self.is_online & [curve.ndim > 1 for curve in self.curves]

    def compute_costs(self, pg: np.ndarray) -> np.ndarray:
        """Map outputs in MW to costs, both with shape [..., generator]."""
        columns = [
            _evaluate_piecewise(output, curve) if curve.ndim > 1 else np.polyval(curve, output)
            for output, curve in zip(np.moveaxis(pg, -1, 0), self.curves, strict=True)
        ]
        return np.stack(columns, -1) * self.is_online

    def iterate_segments(self, pg: np.ndarray) -> Iterator[tuple[int, float, float]]:
        """Yield the segments of the piecewise linear curves that bound the cost from below.

        Args:
            pg: Outputs in MW, with shape [generator].

        Yields:
            The curve's index among the piecewise ones, the segment's marginal cost, and the gap
            between the cost at `pg` and the segment extrapolated to `pg`.
        """
        for curve_index, generator in enumerate(np.flatnonzero(self.is_piecewise)):
            outputs, costs = breakpoints = self.curves[generator]
            marginal_costs = np.diff(costs) / np.diff(outputs)
            extrapolated = costs[:-1] + (pg[generator] - outputs[:-1]) * marginal_costs
            gaps = _evaluate_piecewise(pg[generator], breakpoints) - extrapolated
            for marginal_cost, gap in zip(marginal_costs, gaps, strict=True):
                if gap >= 0:
                    yield curve_index, marginal_cost, gap


class MeritOrder:
    """Economic dispatch without a network, between the outputs `low` and `high` in MW."""

    def __init__(self, costs: GenerationCosts, low: np.ndarray, high: np.ndarray):
        self.low, self.block_size = low, (high - low) / MERIT_ORDER_BLOCKS
        edge_costs = costs.compute_costs(np.linspace(low, high, MERIT_ORDER_BLOCKS + 1))
        marginal_costs = np.diff(edge_costs, axis=0) / np.where(self.block_size, self.block_size, 1)
        # Rounding interleaves the blocks of generators with equal marginal costs.
        order = np.argsort(np.maximum.accumulate(marginal_costs).round(6), axis=None, kind="stable")
        self.cumulative_outputs = low.sum() + np.r_[0, self.block_size[order % len(low)].cumsum()]
        self.ranks = np.argsort(order).reshape(marginal_costs.shape).T  # [generator, block]

    def compute_outputs(self, total_mw: np.ndarray) -> np.ndarray:
        """Return the cheapest outputs that sum to `total_mw`, with shape [..., generator]."""
        all_ranks = np.arange(len(self.cumulative_outputs))
        marginal_rank = np.interp(total_mw, self.cumulative_outputs, all_ranks)
        block_edges = np.repeat(np.arange(MERIT_ORDER_BLOCKS + 1), 2)[1:-1]
        block_counts = [
            np.interp(marginal_rank, np.c_[ranks, ranks + 1].ravel(), block_edges)
            for ranks in self.ranks
        ]
        return self.low + self.block_size * np.stack(block_counts, -1)


def _parse_cost_curve(row_number: int, row: list) -> np.ndarray:
    """Return coefficients from the highest power, or breakpoints as [MW or cost, breakpoint]."""
    location = f"Row {row_number} of mpc.gencost"
    if len(row) < 5 or any(isinstance(x, str) or not abs(x) <= MAX_MAGNITUDE for x in row):
        raise Error(f"{location} must be five or more numbers, of at most {MAX_MAGNITUDE:.0e}.")
    model, _startup_cost, _shutdown_cost, count, *values = row
    if model not in (PIECEWISE_LINEAR, POLYNOMIAL):
        raise Error(
            f"{location} has the model {model}. Use 1 (piecewise linear) or 2 (polynomial)."
        )
    expected_count = count * (2 if model == PIECEWISE_LINEAR else 1)
    if count % 1 or not 0 < expected_count <= len(values):
        raise Error(f"{location} declares {expected_count} cost parameters, but has {len(values)}.")
    curve = np.array(values[: int(expected_count)], float)
    if model == POLYNOMIAL:
        return curve
    if count < 2 or (np.diff(curve[::2]) <= 0).any():
        raise Error(f"{location} must have two or more breakpoints, in order of increasing output.")
    return curve.reshape(-1, 2).T


def _evaluate_piecewise(output: np.ndarray, breakpoints: np.ndarray) -> np.ndarray:
    """Interpolate, and extrapolate the first and last segments."""
    outputs, costs = breakpoints
    segment = np.searchsorted(outputs[1:-1], output)
    marginal_costs = np.diff(costs) / np.diff(outputs)
    return costs[segment] + (output - outputs[segment]) * marginal_costs[segment]
