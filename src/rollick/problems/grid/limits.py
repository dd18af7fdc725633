"""Static operating limits: bus voltages, generator outputs, branch flows and angle differences."""

from typing import Any, NamedTuple

import numpy as np

from rollick.errors import Error
from rollick.problems.grid.capability import GeneratorCapability
from rollick.problems.grid.case import Case
from rollick.problems.grid.flow import PowerFlow
from rollick.problems.grid.network import PowerNetwork

LIMIT_TOLERANCE = 1e-6  # per unit
LIMIT_KINDS = "voltage", "real power", "reactive power", "flow", "angle"


class Violation(NamedTuple):
    """A violated limit. Values are in per unit, MW, MVAr, MVA or degrees, according to `kind`."""

    kind: str
    where: str
    value: float
    limit: float

    def __str__(self) -> str:
        side = "above" if self.value > self.limit else "below"
        subject = f"The {self.kind} of {self.where}"
        return f"{subject} is {self.value:.6g}, {side} its limit of {self.limit:g}."


def violations(case: Case, flow: PowerFlow) -> list[Violation]:
    """List the static limits that a power flow violates.

    Generator limits include the capability curves. Generators at one bus share their reactive
    limits.

    Args:
        case: Supplies the limits.
        flow: One converged sample from `power_flow`.

    Returns:
        The violations, ordered by kind and then by row.

    Raises:
        Error: If `flow` has a sample axis or has not converged.
    """
    if np.ndim(flow.converged) or not flow.converged:
        raise Error("flow must be a single power flow that has converged. Select such a sample.")
    return OperatingLimits(PowerNetwork(case)).find_violations(flow)


class OperatingLimits:
    """All limited quantities of a network, concatenated along one `limit` axis.

    `low` and `high` are the bounds that do not depend on the operating point. `compute_bounds`
    narrows the reactive ones by the capability curves.
    """

    def __init__(self, network: PowerNetwork):
        self._network, case, is_online = network, network.case, network.is_online
        bus, gen, branch = case.bus, case.gen, case.branch
        bus_names = [f"bus {number}" for number in bus.number]
        generator_names = [f"generator {row} at bus {x}" for row, x in enumerate(gen.bus, 1)]
        line_names = [f"line {a}-{b}" for a, b in zip(branch.start, branch.end, strict=True)]
        self.capability = capability = GeneratorCapability(network)
        min_q, max_q = map(self._sum_by_bus, (gen.qmin, gen.qmax))
        min_angle, max_angle = (
            np.where(abs(limit) < 360, limit, np.copysign(np.inf, limit))
            for limit in (branch.angmin, branch.angmax)
        )
        has_rating = network.is_closed & (branch.rate > 0)
        has_angle_limit = network.is_closed & (np.isfinite(min_angle) | np.isfinite(max_angle))
        groups: Any = (  # in the order of LIMIT_KINDS
            (bus_names, bus.vmin, bus.vmax, network.is_energized),
            (generator_names, capability.min_pg, capability.max_pg, is_online),
            (bus_names, min_q, max_q, network.has_generator),
            (line_names, np.full(len(branch), -np.inf), branch.rate, has_rating),
            (line_names, min_angle, max_angle, has_angle_limit),
        )
        names, low, high, self._is_limited = map(np.concatenate, zip(*groups, strict=True))
        kinds = np.array(LIMIT_KINDS).repeat([len(group[0]) for group in groups])
        self.names, self.kinds = names[self._is_limited], kinds[self._is_limited]
        self.low, self.high = low[self._is_limited], high[self._is_limited]
        self._is_reactive = self.kinds == "reactive power"
        is_power = ~np.isin(self.kinds, ("voltage", "angle"))
        self._tolerances = LIMIT_TOLERANCE * np.where(is_power, case.base, 1)

    def compute_bounds(self, flow: PowerFlow) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper bounds at the outputs of `flow`, with shape [..., limit]."""
        low, high = (np.tile(x, (*flow.pg.shape[:-1], 1)) for x in (self.low, self.high))
        for bound, limit in zip(
            (low, high), self.capability.compute_reactive_limits(flow.pg), strict=True
        ):
            bound[..., self._is_reactive] = self._sum_by_bus(limit)[
                ..., self._network.has_generator
            ]
        return low, high

    def compute_values(self, flow: PowerFlow) -> np.ndarray:
        """Return the limited quantities, with shape [..., limit]."""
        from_angle, to_angle = (flow.angle[..., buses] for buses in self._network.branch_buses)
        groups = (
            abs(flow.voltage),
            flow.pg,
            flow.generation.imag,
            abs(flow.lines).max(-2),
            np.degrees(from_angle - to_angle),
        )
        return np.concatenate(groups, -1)[..., self._is_limited]

    def compute_margins(self, flow: PowerFlow) -> np.ndarray:
        """Return each distance to the nearer limit, in its own unit; negative if violated."""
        values, (low, high) = self.compute_values(flow), self.compute_bounds(flow)
        return np.minimum(values - low, high - values)

    def is_satisfied(self, flow: PowerFlow) -> np.ndarray:
        """Return whether each limit is met within the tolerance, with shape [..., limit]."""
        return self.compute_margins(flow) >= -self._tolerances

    def find_violations(self, flow: PowerFlow) -> list[Violation]:
        """Return the violations of one sample."""
        values, is_violated = self.compute_values(flow), ~self.is_satisfied(flow)
        columns = self.kinds, self.names, values, np.clip(values, *self.compute_bounds(flow))
        rows = zip(*(column[is_violated].tolist() for column in columns), strict=True)
        return [Violation(*row) for row in rows]

    def _sum_by_bus(self, values: np.ndarray) -> np.ndarray:
        """Map [..., generator] to [..., bus], over the generators in service."""
        network = self._network
        totals = np.zeros((len(network.case.bus), *values.shape[:-1]))
        online_values = np.moveaxis(values, -1, 0)[network.is_online]
        np.add.at(totals, network.generator_buses[network.is_online], online_values)
        return np.moveaxis(totals, 0, -1)
