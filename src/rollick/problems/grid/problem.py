"""Transient-stability-constrained optimal power flow: its control variables and its reward."""

from typing import Any, NamedTuple

import numpy as np

from rollick.errors import Error, validate_number
from rollick.problems.grid.case import Point
from rollick.problems.grid.costs import GenerationCosts, MeritOrder
from rollick.problems.grid.limits import OperatingLimits
from rollick.problems.grid.network import PowerNetwork
from rollick.problems.grid.simulator import SimulationResult, Simulator

MAX_CONTROLS, MAX_LOAD_MW = 400, 1e9
DEFAULT_VOLTAGE_RANGE = 0.8, 1.2  # for a set-point whose bus has no voltage limits
# The per-unit power that is equivalent to a violation of 1 per unit of voltage, or 1 degree.
VIOLATION_WEIGHTS = {"voltage": 20, "angle": 0.2}
COST_SENSITIVITY = 20  # scales the relative excess cost in the reward of a secure dispatch
DIVERGED_REWARD, MIN_UNSTABLE_REWARD, MIN_VIOLATED_REWARD = -3.0, -2.0, -1.0


class Loads(NamedTuple):
    """Loads per bus, in the row order of the case. Each field may have a leading pattern axis."""

    pd: Any  # real load, in MW
    qd: Any  # reactive load, in MVAr


class ControlEvaluation(NamedTuple):
    """The simulation and reward of one control vector, or of several along a leading axis."""

    controls: np.ndarray
    simulation: SimulationResult
    secure: Any
    has_clearing_margin: Any  # per fault: stable at the nominal and at a delayed clearing time
    cost: Any  # NaN if the power flow diverged
    reward: Any

    @property
    def is_robust(self) -> bool:
        """Whether a single control vector is secure, with a clearing margin for every fault."""
        return bool(self.secure and self.has_clearing_margin.all())


class Problem:
    """A dispatch problem: minimize cost, subject to static limits and transient stability.

    The controls are the real outputs of the non-slack generators, followed by the voltage
    set-points of the voltage-controlled buses.

    Args:
        simulator: Supplies the case and the faults.
        lightest: The minimum load at a bus, as a multiple of its load in the case.
        heaviest: The maximum load at a bus, in the same unit.

    Raises:
        Error: If the case has no valid costs or no loads, or no dispatch can meet its limits.
    """

    def __init__(self, simulator: Simulator, lightest: float = 0.7, heaviest: float = 1.2):
        validate_number("lightest", lightest, 0, 100)
        validate_number("heaviest", heaviest, lightest, 100)
        self.simulator, self.lightest, self.heaviest = simulator, lightest, heaviest
        self.case, self.network = case, network = simulator.case, simulator.network
        self.costs, self.limits = GenerationCosts(network), OperatingLimits(network)
        _validate_limits(network, self.limits)
        self.violation_weights = np.array(
            [VIOLATION_WEIGHTS.get(kind, 1 / case.base) for kind in self.limits.kinds]
        )
        has_load = (case.bus.pd != 0) | (case.bus.qd != 0)
        self.load_buses = np.flatnonzero(network.is_energized & has_load)
        if not len(self.load_buses):
            raise Error(f"{case.name} has no loads to vary. Set pd or qd in mpc.bus.")

        total_load = abs(case.bus.pd).sum()
        output_cap = 2 * max(heaviest, 1) * total_load  # replaces infinite limits
        pmin, pmax = self.limits.capability.min_pg, self.limits.capability.max_pg
        min_pg, max_pg = (
            np.nan_to_num(limit, neginf=-output_cap, posinf=output_cap) * network.is_online
            for limit in (pmin, np.minimum(pmax, np.maximum(output_cap, pmin)))
        )
        self.merit_order, self._min_pg = MeritOrder(self.costs, min_pg, max_pg), min_pg
        self.controlled_generators = generators = np.setdiff1d(
            np.flatnonzero(max_pg > min_pg), network.slack_generators
        )
        self.controlled_buses = buses = np.flatnonzero(network.is_voltage_controlled)
        min_vg, max_vg = (
            np.clip(voltage, case.bus.vmin[buses], case.bus.vmax[buses])
            for voltage in DEFAULT_VOLTAGE_RANGE
        )
        self.low, self.high = np.r_[min_pg[generators], min_vg], np.r_[max_pg[generators], max_vg]
        validate_number("The number of set-points", len(self.low), 1, MAX_CONTROLS, integer=True)
        self.is_voltage = np.arange(len(self.low)) >= len(generators)
        cost_range = np.ptp(self._compute_merit_order_cost(total_load * np.r_[0, 1]))
        self.cost_scale = max(cost_range, 1e-9)

    def sample_loads(self, rng: np.random.Generator, count: int) -> Loads:
        """Draw `count` patterns. Each bus has its own factor, shared by its pd and qd."""
        factors = rng.uniform(self.lightest, self.heaviest, (count, len(self.case.bus)))
        return self.scale_loads(factors)

    def scale_loads(self, factors: Any) -> Loads:
        """Return the loads of the case times `factors`, which broadcasts to [..., bus]."""
        return Loads(self.case.bus.pd * factors, self.case.bus.qd * factors)

    def compute_total_load(self, loads: Loads) -> np.ndarray:
        """Return the real load of the energized buses, in MW."""
        return loads.pd @ self.network.is_energized

    def compute_economic_controls(self, loads: Loads) -> np.ndarray:
        """Return the merit-order outputs, which ignore the network, and the case's voltages."""
        pg = self.merit_order.compute_outputs(self.compute_total_load(loads))
        return self._create_controls(pg)

    def compute_proportional_controls(self, loads: Loads) -> np.ndarray:
        """Return the set-points of the case, with outputs scaled to the total load."""
        ratio = self.compute_total_load(loads) / (self.compute_total_load(self.scale_loads(1)) or 1)
        return self._create_controls(np.multiply.outer(ratio, self.case.gen.pg))

    def point(self, loads: Loads, controls: np.ndarray) -> Point:
        """Return the operating point for `loads` and `controls`, which has shape [..., control]."""
        repeats, generator_buses = (*controls.shape[:-1], 1), self.network.generator_buses
        pg, vg = np.tile(self._min_pg, repeats), np.tile(self.case.gen.vg, repeats)
        pg[..., self.controlled_generators] = controls[..., ~self.is_voltage]
        is_regulating = self.network.is_voltage_controlled[generator_buses]
        voltage_indices = np.searchsorted(self.controlled_buses, generator_buses[is_regulating])
        vg[..., is_regulating] = controls[..., self.is_voltage][..., voltage_indices]
        return Point(*loads, pg, vg)

    def evaluate_controls(self, loads: Loads, controls: np.ndarray) -> ControlEvaluation:
        """Run the full simulation, with `controls` rounded to the precision that is printed.

        The reward has tiers, as in arXiv 2304.08320: -3 if the power flow diverges, -2 to -1 if
        unstable, -1 to 0 with a violated limit, 0 to 0.5 if secure, and 0.5 to 1 if also robust.

        Args:
            loads: One pattern or several.
            controls: Set-points with shape [..., control].
        """
        precision = np.where(self.is_voltage, 1e5, 1e3)
        controls = (np.round(controls * precision) / precision).clip(self.low, self.high)
        simulation, is_stable_if_delayed = self.simulator.run_with_delayed_clearing(
            self.point(loads, controls)
        )
        flow, is_stable = simulation.flow, simulation.stable.all(-1)
        is_feasible = self.limits.is_satisfied(flow).all(-1)
        has_clearing_margin = simulation.stable & is_stable_if_delayed
        cost = self.costs.compute_costs(flow.pg).sum(-1)

        total_violation = -np.minimum(self.limits.compute_margins(flow), 0) @ self.violation_weights
        feasibility = 1 / (1 + total_violation)
        survival = np.sqrt(np.minimum(simulation.lost_at / self.simulator.seconds, 1)).mean(-1)
        min_cost = self._compute_merit_order_cost(self.compute_total_load(loads))
        cost_penalty = np.arctan(COST_SENSITIVITY * ((cost - min_cost) / self.cost_scale)) / np.pi
        reward = np.select(
            [~flow.converged, ~is_stable, ~is_feasible],
            [
                DIVERGED_REWARD,
                MIN_UNSTABLE_REWARD + (survival + feasibility) / 2,
                MIN_VIOLATED_REWARD + feasibility,
            ],
            (has_clearing_margin.all(-1) + 0.5 - cost_penalty) / 2,
        )
        secure = is_stable & is_feasible
        return ControlEvaluation(controls, simulation, secure, has_clearing_margin, cost, reward)

    def _create_controls(self, pg: np.ndarray) -> np.ndarray:
        """Combine `pg` with the voltage set-points of the case."""
        outputs = pg[..., self.controlled_generators]
        voltages = self.case.gen.vg[self.network.regulating_generators[self.controlled_buses]]
        voltages = np.broadcast_to(voltages, (*outputs.shape[:-1], len(voltages)))
        return np.concatenate([outputs, voltages], -1).clip(self.low, self.high)

    def _compute_merit_order_cost(self, total_mw: np.ndarray) -> np.ndarray:
        return self.costs.compute_costs(self.merit_order.compute_outputs(total_mw)).sum(-1)


def _validate_limits(network: PowerNetwork, limits: OperatingLimits) -> None:
    """Raise `Error` for limits that no dispatch can meet, or that are not modeled."""
    if (is_empty := limits.low > limits.high).any():
        kind, name = limits.kinds[is_empty.argmax()], limits.names[is_empty.argmax()]
        raise Error(f"The lower limit on the {kind} of {name} is above its upper limit.")
    gen = network.case.gen
    is_slack = np.isin(np.arange(len(gen)), network.slack_generators)
    is_dispatchable_load = network.is_online & (gen.pmin < 0) & (gen.pmax == 0)
    for is_invalid, cause in (
        (
            is_slack & (gen.pmin == gen.pmax),
            "is the slack generator, but has pmin equal to pmax. List an adjustable one first",
        ),
        (
            network.has_fixed_qg & (gen.qg != gen.qg.clip(gen.qmin, gen.qmax)),
            "is at a PQ bus (type 1), so its qg is fixed, but qg is outside qmin to qmax",
        ),
        (
            is_dispatchable_load & ((gen.qmin != 0) | (gen.qmax != 0)),
            "is a dispatchable load (pmin < 0 and pmax = 0), whose constant power factor is not "
            "modeled. Move it to pd and qd in mpc.bus, or set its qmin and qmax to 0",
        ),
    ):
        if is_invalid.any():
            raise Error(f"Generator {is_invalid.argmax() + 1} {cause}.")
