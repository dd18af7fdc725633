"""Generator P-Q capability: the box limits, intersected with MATPOWER's trapezoidal curve."""

import itertools

import numpy as np

from rollick.problems.grid.case import has_capability_curve
from rollick.problems.grid.network import PowerNetwork


class GeneratorCapability:
    """The feasible real and reactive outputs of each generator.

    The curve bounds qg from above by the line through (pc1, qc1max) and (pc2, qc2max), and from
    below by the line through (pc1, qc1min) and (pc2, qc2min).

    Attributes:
        min_pg: `pmin`, raised to where the curve leaves a feasible qg.
        max_pg: `pmax`, lowered in the same way.
    """

    def __init__(self, network: PowerNetwork):
        self._gen = gen = network.case.gen
        has_curve = network.is_online & has_capability_curve(gen)
        width = np.where(has_curve, gen.pc2 - gen.pc1, np.inf)
        self._min_slope = min_slope = (gen.qc2min - gen.qc1min) / width
        self._max_slope = max_slope = (gen.qc2max - gen.qc1max) / width
        self._min_intercept = np.where(has_curve, gen.qc1min - min_slope * gen.pc1, -np.inf)
        self._max_intercept = np.where(has_curve, gen.qc1max - max_slope * gen.pc1, np.inf)

        # Every lower bound on qg must be below every upper bound. Each pair limits pg.
        min_qg, max_qg = (np.where(network.has_fixed_qg, gen.qg, x) for x in (gen.qmin, gen.qmax))
        self.min_pg, self.max_pg = gen.pmin.copy(), gen.pmax.copy()
        for (low_slope, low), (high_slope, high) in itertools.product(
            [(min_slope, self._min_intercept), (0 * min_slope, min_qg)],
            [(max_slope, self._max_intercept), (0 * max_slope, max_qg)],
        ):
            slope = low_slope - high_slope
            with np.errstate(divide="ignore", invalid="ignore"):
                crossing = (high - low) / slope
            self.min_pg = np.where(slope < 0, np.maximum(self.min_pg, crossing), self.min_pg)
            self.max_pg = np.where(slope > 0, np.minimum(self.max_pg, crossing), self.max_pg)

    def compute_reactive_limits(self, pg: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the minimum and maximum qg at `pg`, all with shape [..., generator]."""
        return (
            np.fmax(self._gen.qmin, self._min_intercept + self._min_slope * pg),
            np.fmin(self._gen.qmax, self._max_intercept + self._max_slope * pg),
        )
