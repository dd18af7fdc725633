"""Integrates the swing equations of classical machines on a Kron-reduced network.

For each machine, (H / (pi f)) d2(delta)/dt2 = Pm - Pe - D (speed deviation in per unit).
Samples are on the last axis, so that every operation is vectorized over them.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rollick.problems.grid.machines import Machines
from rollick.types import Array

MAX_STEP_SECONDS = 0.01
MAX_STEP_PHASE = 0.125  # radians of the fastest oscillation
MAX_UNROLLED_MACHINES = 64
FIRST_SWING_SECONDS = 1.0


class RotorState(NamedTuple):
    """The state of the integration. Fields have shape [sample] unless stated."""

    time: Array
    angle: Array  # [machine, sample], in radians
    speed: Array  # [machine, sample], deviation from synchronous speed in radians per second
    peak_separation: Array  # the largest angle between any two rotors so far
    instability_time: Array  # when the separation first exceeded pi, or inf
    first_swing_separation: Array  # the peak separation within FIRST_SWING_SECONDS

    @classmethod
    def from_equilibrium(cls, angle: Array) -> "RotorState":
        """Return the state at time 0 for `angle`, with shape [machine, sample]."""
        zeros, separation = jnp.zeros_like(angle[0]), jnp.ptp(angle, 0)
        return cls(zeros, angle, 0 * angle, separation, zeros + np.inf, separation)


def apply_kron_reduction(
    y_bus: Array, bus_indices: np.ndarray, machine_admittances: np.ndarray
) -> Array:
    """Reduce a network to the internal nodes of its machines.

    Args:
        y_bus: The admittance matrix, including loads, with shape [bus, bus].
        bus_indices: The terminal bus of each machine.
        machine_admittances: 1 / (j x'd) for each machine.

    Returns:
        The reduced admittance matrix, with shape [machine, machine].
    """
    connections = np.zeros((len(y_bus), len(bus_indices)), complex)
    connections[bus_indices, np.arange(len(bus_indices))] = machine_admittances
    bus_voltages = jnp.linalg.solve(y_bus + np.diag(connections.sum(1)), connections)
    return np.diag(machine_admittances) - machine_admittances[:, None] * bus_voltages[bus_indices]


def compute_step_count(duration: float, machines: Machines, frequency: float) -> int:
    """Return the number of steps that resolves the fastest oscillation over `duration` seconds."""
    max_frequency = math.sqrt(math.pi * frequency / (machines.inertia * machines.reactance).min())
    return max(
        1, math.ceil(duration / min(MAX_STEP_SECONDS, MAX_STEP_PHASE / max_frequency) - 1e-9)
    )


def integrate_swing_equations(
    state: RotorState,
    couplings: Array,
    mechanical_power: Array,
    machines: Machines,
    *,
    frequency: float,
    duration: Array,
    step_count: int,
    record_angles: bool,
) -> tuple[RotorState, Array | None]:
    """Integrate by the Verlet method, which is symplectic and adds no numerical damping.

    Args:
        state: The initial state.
        couplings: Reduced admittances times both internal voltage magnitudes, with shape
            [machine, machine, sample].
        mechanical_power: In per unit, with shape [machine, sample].
        machines: Supplies inertia and damping.
        frequency: The system frequency in hertz.
        duration: Seconds to integrate, with shape [sample].
        step_count: The number of equal steps.
        record_angles: Whether to return the trajectory.

    Returns:
        The final state, and the angles with shape [step, machine, sample] or None.
    """
    step_size, inertia = duration / step_count, machines.inertia[:, None]
    power_gain = step_size * math.pi * frequency / inertia
    half_step_decay = jnp.exp(-step_size * machines.damping[:, None] / (4 * inertia))
    conductance, susceptance = couplings.real.swapaxes(0, 1), couplings.imag.swapaxes(0, 1)

    def sum_machines(terms: Array) -> Array:
        return sum(terms) if len(terms) <= MAX_UNROLLED_MACHINES else terms.sum(0)

    def create_carry(state: RotorState) -> tuple[RotorState, Array, Array]:
        """Add the cosine and sine of the angles half a step ahead."""
        return state, *_approximate_cos_sin(state.angle + step_size * state.speed / 2)

    def apply_step(
        carry: tuple[RotorState, Array, Array], _: None
    ) -> tuple[tuple[RotorState, Array, Array], Array | None]:
        state, cos, sin = carry
        real_current = sum_machines(conductance * cos[:, None] - susceptance * sin[:, None])
        imaginary_current = sum_machines(conductance * sin[:, None] + susceptance * cos[:, None])
        accelerating_power = mechanical_power - cos * real_current - sin * imaginary_current
        speed = (state.speed * half_step_decay + power_gain * accelerating_power) * half_step_decay
        angle, time = state.angle + step_size * (state.speed + speed) / 2, state.time + step_size
        separation = jnp.ptp(angle, 0)
        peak_separation = jnp.maximum(state.peak_separation, separation)
        state = RotorState(
            time=time,
            angle=angle,
            speed=speed,
            peak_separation=peak_separation,
            instability_time=jnp.where(
                separation > np.pi,
                jnp.minimum(state.instability_time, time),
                state.instability_time,
            ),
            first_swing_separation=jnp.where(
                time <= FIRST_SWING_SECONDS + 1e-9, peak_separation, state.first_swing_separation
            ),
        )
        return create_carry(state), angle if record_angles else None

    (state, _, _), angles = jax.lax.scan(apply_step, create_carry(state), length=step_count)
    return state, angles


def _approximate_cos_sin(angle: Array) -> tuple[Array, Array]:
    """Use Taylor series, accurate to 1e-9, because XLA does not vectorize its own functions."""
    half_angle = (angle - math.tau * jnp.round(angle / math.tau)) / 2
    cos, sin_over_angle = (
        jnp.polyval(
            np.array([(-1) ** n / math.factorial(2 * n + parity) for n in range(7, -1, -1)]),
            half_angle**2,
            unroll=8,
        )
        for parity in (0, 1)
    )
    return 2 * cos**2 - 1, 2 * cos * sin_over_angle * half_angle
