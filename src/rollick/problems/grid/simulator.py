"""Compiled float64 power flow and transient stability simulation, for batches of samples."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rollick.backend import compile_function
from rollick.errors import Error, validate_number
from rollick.problems.grid.batching import map_batches, validate_single_point
from rollick.problems.grid.case import Case, Point
from rollick.problems.grid.flow import PowerFlow, solve_power_flows
from rollick.problems.grid.machines import Machines, read_machines
from rollick.problems.grid.network import PowerNetwork
from rollick.problems.grid.transient_stability import (
    FIRST_SWING_SECONDS,
    RotorState,
    apply_kron_reduction,
    compute_step_count,
    integrate_swing_equations,
)
from rollick.types import Array

MAX_STEPS, MAX_FAULTS = 10**6, 1000
DELAYED_CLEARING_FACTOR = 1.02
MAX_CRITICAL_CLEARING_TIME, CRITICAL_CLEARING_RESOLUTION = 1.0, 0.001  # seconds


class SimulationResult(NamedTuple):
    """Every field but `flow` has shape [..., fault]. If the power flow diverges, none is stable."""

    flow: PowerFlow
    stable: Array
    peak_spread_deg: Array  # the largest angle between any two rotors
    lost_at: Array  # seconds from the start of the fault to the loss of synchronism, or inf
    first_swing_deg: Array  # the peak in the first second, which is smooth in the set-points


class SwingCurves(NamedTuple):
    """Rotor angle trajectories."""

    times: np.ndarray  # in seconds
    angles: np.ndarray  # [fault, time, machine], in degrees from the center of inertia


def power_flow(case: Case, point: Point | None = None) -> PowerFlow:
    """Solve the AC power flow. As in MATPOWER's default, reactive limits are not enforced.

    Args:
        case: The power system. The solver is compiled once for each distinct network.
        point: Loads and set-points, with an optional sample axis. Defaults to `case.point`.

    Returns:
        A named tuple of `converged`, `voltage`, `angle`, `generation`, `pg`, `lines`, `slack_mw`
        and `losses_mw`, with a sample axis if `point` has one.

    Raises:
        Error: If `point` has the wrong shape or non-finite values.
        Islanded: If the network is not connected.
    """
    return map_batches(_compile_solver(_SolverCacheKey(case)), case, point)


class _SolverCacheKey:
    """A copy of a mutable case, which compares equal regardless of its operating point."""

    def __init__(self, case: Case):
        bus, gen, branch = case.bus.copy(), case.gen.copy(), case.branch.copy()
        bus["pd"] = bus["qd"] = gen["pg"] = gen["vg"] = 0
        self.case = Case(case.name, case.base, bus, gen, branch)
        self.contents = case.base, bus.tobytes(), gen.tobytes(), branch.tobytes()

    def __hash__(self) -> int:
        return hash(self.contents)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _SolverCacheKey) and self.contents == other.contents


@functools.lru_cache(4)
def _compile_solver(key: _SolverCacheKey) -> Any:
    return compile_function(functools.partial(solve_power_flows, PowerNetwork(key.case)))


class Simulator:
    """Simulates transient stability after three-phase bus faults, each on its own.

    Args:
        case: The power system.
        faults: Each is BUS:FROM-TO, the faulted bus and the line that is tripped to clear it.
        machines: From `read_machines`. A built-in case has defaults.
        clear: The clearing time in seconds.
        seconds: The simulated time, from the start of the fault.
        reactance: The fault reactance in per unit.
        frequency: The system frequency in hertz.

    Raises:
        Error: If a fault is invalid or an argument is out of range.
        Islanded: If the network is not connected, before or after a fault.
    """

    def __init__(
        self,
        case: Case,
        faults: Sequence[str],
        machines: Machines | None = None,
        *,
        clear: float = 0.1,
        seconds: float = 10,
        reactance: float = 0.001,
        frequency: float = 60,
    ):
        validate_number("seconds", seconds, 0.001, 1000)
        validate_number("clear", clear, 0, seconds)
        validate_number("reactance", reactance, 0, 1e6)
        validate_number("frequency", frequency, 1, 1000)
        self.fault_names = [faults] if isinstance(faults, str) else list(faults)
        validate_number("The number of faults", len(self.fault_names), 1, MAX_FAULTS, integer=True)
        self.network, self.machines = PowerNetwork(case), machines or read_machines(case)
        self.faults = [self.network.parse_fault(name) for name in self.fault_names]
        self.case, self.clear, self.seconds = case, clear, seconds
        self.reactance, self.frequency = max(reactance, 1e-9), frequency
        if (step_count := self._compute_step_count(seconds)) > MAX_STEPS:
            raise Error(
                f"The fastest machine needs {step_count:,} integration steps, over the limit of "
                f"{MAX_STEPS:,}. Check its h and xd."
            )

        nominal_range = clear, clear
        nominal_and_delayed = np.array([[clear, min(clear * DELAYED_CLEARING_FACTOR, seconds)]])
        self._max_clearing_time = max_clearing_time = min(MAX_CRITICAL_CLEARING_TIME, seconds)
        self._simulate_nominal = compile_function(
            lambda points: self._simulate_batch(points, clear, nominal_range)[0]
        )
        self._simulate_nominal_and_delayed = compile_function(
            lambda points: self._simulate_batch(points, nominal_and_delayed, nominal_range)[0]
        )
        self._record_angles = compile_function(
            lambda points: self._simulate_batch(points, clear, nominal_range, record_angles=True)[1]
        )
        self._check_stability = compile_function(
            lambda points, times: (
                self._simulate_batch(points, times, (0, max_clearing_time))[0].stable
            )
        )

    def run(self, point: Point | None = None) -> SimulationResult:
        """Simulate each fault.

        Args:
            point: Loads and set-points, with an optional sample axis. Defaults to `case.point`.

        Returns:
            A named tuple of the pre-fault `flow`, and of `stable`, `peak_spread_deg`, `lost_at`
            and `first_swing_deg` with shape [..., fault].
        """
        return map_batches(self._simulate_nominal, self.case, point, len(self.faults))

    def run_with_delayed_clearing(self, point: Point) -> tuple[SimulationResult, np.ndarray]:
        """Return the result of `run`, and `stable` for a clearing time that is 2% longer."""
        interleaved = map_batches(
            self._simulate_nominal_and_delayed, self.case, point, 2 * len(self.faults)
        )
        flow, *per_fault_fields = interleaved
        nominal = SimulationResult(flow, *(field[..., ::2] for field in per_fault_fields))
        return nominal, interleaved.stable[..., 1::2]

    @property
    def settings(self) -> dict[str, float]:
        """The keyword arguments of the constructor."""
        names = "clear", "seconds", "reactance", "frequency"
        return {name: float(getattr(self, name)) for name in names}

    @functools.cached_property
    def first_swing_simulator(self) -> "Simulator":
        """A simulator that stops as soon as `first_swing_deg` is known."""
        seconds = min(self.seconds, max(self.clear, FIRST_SWING_SECONDS))
        settings = self.settings | {"seconds": seconds}
        return Simulator(self.case, self.fault_names, self.machines, **settings)

    def curves(self, point: Point | None = None) -> SwingCurves:
        """Compute the swing curves of each fault.

        Args:
            point: One sample. Defaults to `case.point`.

        Returns:
            A named tuple of `times` in seconds, and `angles` in degrees from the center of
            inertia, with shape [fault, time, machine].
        """
        point = validate_single_point(self.case, point)
        angles = np.degrees(map_batches(self._record_angles, self.case, point))
        fault_times, post_fault_times = (
            np.linspace(start, end, self._compute_step_count(end - start) + 1)[1:]
            for start, end in ((0, self.clear), (self.clear, self.seconds))
        )
        center_of_inertia = np.average(angles, 2, self.machines.inertia, keepdims=True)
        return SwingCurves(np.r_[0, fault_times, post_fault_times], angles - center_of_inertia)

    def critical_clearing(self, point: Point | None = None) -> np.ndarray:
        """Compute the critical clearing time of each fault, to a millisecond.

        Args:
            point: One sample. Defaults to `case.point`.

        Returns:
            The last clearing time before the first unstable one, in seconds. It is NaN if tripping
            the line alone is unstable, and inf if every time up to one second is stable.
        """
        point, resolution = validate_single_point(self.case, point), CRITICAL_CLEARING_RESOLUTION
        times = np.arange(0, self._max_clearing_time + resolution / 2, resolution)
        points = Point(*(np.broadcast_to(field, (len(times), len(field))) for field in point))
        stable = map_batches(
            self._check_stability, self.case, points, len(self.faults), times[:, None]
        )
        return np.where(stable.all(0), np.inf, np.r_[np.nan, times][stable.argmin(0)])

    def _compute_step_count(self, duration: float) -> int:
        return compute_step_count(duration, self.machines, self.frequency)

    def _simulate_batch(
        self,
        points: Point,
        clearing_times: Any,
        clearing_range: tuple[float, float],
        record_angles: bool = False,
    ) -> tuple[SimulationResult, Any]:
        """Simulate one scenario for each fault and clearing time, in fault-major order.

        `clearing_times` broadcasts to [sample, time]. `clearing_range` fixes the step counts.
        """
        flows = solve_power_flows(self.network, points)
        angle, mechanical_power, couplings = jax.lax.map(
            lambda sample: self._compute_initial_conditions(*sample), (points, flows)
        )
        clearing_times = jnp.atleast_2d(clearing_times)
        couplings = jnp.repeat(couplings, clearing_times.shape[1], 1)
        shape = couplings.shape[:2]  # [sample, scenario], which is flattened into the last axis
        angle, mechanical_power = (jnp.repeat(x, shape[1], 0).T for x in (angle, mechanical_power))
        fault_on, post_fault = jnp.moveaxis(couplings.reshape(-1, *couplings.shape[2:]), 0, -1)
        clearing_times = jnp.broadcast_to(jnp.tile(clearing_times, len(self.faults)), shape).ravel()

        min_clearing_time, max_clearing_time = clearing_range
        state, trajectory = RotorState.from_equilibrium(angle), list[Any]([angle[None]])
        for phase_couplings, duration, max_duration in (
            (fault_on, clearing_times, max_clearing_time),
            (post_fault, self.seconds - clearing_times, self.seconds - min_clearing_time),
        ):
            state, phase_angles = integrate_swing_equations(
                state,
                phase_couplings,
                mechanical_power,
                self.machines,
                frequency=self.frequency,
                duration=duration,
                step_count=self._compute_step_count(max_duration),
                record_angles=record_angles,
            )
            trajectory.append(phase_angles)
        peak_separation = state.peak_separation.reshape(shape)
        result = SimulationResult(
            flow=flows,
            stable=peak_separation <= np.pi,
            peak_spread_deg=jnp.degrees(peak_separation),
            lost_at=state.instability_time.reshape(shape),
            first_swing_deg=jnp.degrees(state.first_swing_separation.reshape(shape)),
        )
        if not record_angles:
            return result, None
        angles = jnp.moveaxis(jnp.concatenate(trajectory), -1, 0)
        return result, angles.reshape(*shape, -1, len(angle))

    def _compute_initial_conditions(
        self, point: Point, flow: PowerFlow
    ) -> tuple[Array, Array, Array]:
        """Return rotor angles, mechanical powers, and couplings as [fault, 2, machine, machine]."""
        network, case = self.network, self.case
        terminals = case.get_bus_indices(self.machines.buses)
        machine_admittances = 1 / (1j * self.machines.reactance)
        voltage, power = flow.voltage[terminals], flow.generation[terminals] / case.base
        internal_voltage = voltage + (power / voltage).conj() / machine_admittances
        load_admittances = (point.pd - 1j * point.qd) / case.base / abs(flow.voltage) ** 2
        load_admittances = jnp.where(network.is_energized, load_admittances, 0)
        y_bus = network.build_admittance_matrix() + jnp.diag(load_admittances)

        fault_buses, branches = np.array(
            [(bus, -1 if branch is None else branch) for bus, branch in self.faults]
        ).T
        tripped_buses = network.branch_buses.T[branches]
        tripped_admittances = np.moveaxis(network.branch_admittances, -1, 0)[branches]
        tripped_admittances = tripped_admittances * (branches >= 0)[:, None, None]

        def reduce_networks(fault: tuple[Array, Array, Array]) -> Array:
            bus, ends, branch_admittances = fault
            fault_on = y_bus.at[bus, bus].add(1 / (1j * self.reactance))
            post_fault = y_bus.at[ends[:, None], ends].add(-branch_admittances)
            return jnp.stack(
                [
                    apply_kron_reduction(matrix, terminals, machine_admittances)
                    for matrix in (fault_on, post_fault)
                ]
            )

        reduced = jax.lax.map(reduce_networks, (fault_buses, tripped_buses, tripped_admittances))
        couplings = reduced * jnp.outer(abs(internal_voltage), abs(internal_voltage))
        return jnp.angle(internal_voltage / voltage) + flow.angle[terminals], power.real, couplings
