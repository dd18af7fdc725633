"""AC power flow by the Newton-Raphson method in polar coordinates, as pure JAX functions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rollick.problems.grid.case import Point
from rollick.problems.grid.network import PowerNetwork
from rollick.types import Array

MAX_ITERATIONS = 15
MISMATCH_TOLERANCE = 1e-8  # per unit
DIVERGED_MESSAGE = (
    "The power flow diverged: these loads and set-points may have no feasible solution."
)


class PowerFlow(NamedTuple):
    """A power flow solution. Powers are in MW, or MW + j MVAr, and NaN unless it `converged`."""

    converged: Array
    voltage: Array  # [bus], complex, per unit; 0 at isolated buses
    angle: Array  # [bus], in radians, not wrapped to one period
    generation: Array  # [bus], complex
    pg: Array  # [generator]
    lines: Array  # [from or to end, branch], complex power into the branch
    slack_mw: Array
    losses_mw: Array  # in the branches


class _NewtonState(NamedTuple):
    magnitude: Array
    angle: Array
    mismatch: Array
    iteration: Array


def solve_power_flows(network: PowerNetwork, points: Point) -> PowerFlow:
    """Solve each sample along the leading axis of `points`."""
    # Not `vmap`: JAX's batched LAPACK calls can deadlock on machines with few cores.
    return jax.lax.map(lambda point: _solve_power_flow(network, point), points)


def _solve_power_flow(network: PowerNetwork, point: Point) -> PowerFlow:
    case, generator_buses = network.case, network.generator_buses
    y_bus, pg = network.build_admittance_matrix(), point.pg * network.is_online
    load = (point.pd + 1j * point.qd) * network.is_energized
    scheduled = jnp.zeros(len(case.bus), load.dtype)
    scheduled = scheduled.at[generator_buses].add(pg + 1j * case.gen.qg * network.is_online)
    # The unknowns are the angles at PV and PQ buses, then the magnitudes at PQ buses.
    pv_pq_buses = np.flatnonzero(network.is_energized & ~network.is_slack)
    pq_buses = np.flatnonzero(network.is_energized & ~network.is_voltage_controlled)

    def select_equations(power: Array) -> Array:
        return jnp.concatenate([power.real[pv_pq_buses], power.imag[pq_buses]])

    def compute_mismatch(magnitude: Array, angle: Array) -> Array:
        voltage = magnitude * jnp.exp(1j * angle)
        return select_equations(voltage * (y_bus @ voltage).conj() - (scheduled - load) / case.base)

    def apply_newton_step(state: _NewtonState) -> _NewtonState:
        voltage = state.magnitude * jnp.exp(1j * state.angle)
        power_terms = voltage[:, None] * (y_bus * voltage).conj()
        injections = jnp.diag(power_terms.sum(1))
        by_angle = (1j * (injections - power_terms))[:, pv_pq_buses]
        by_magnitude = ((injections + power_terms) / state.magnitude)[:, pq_buses]
        jacobian = select_equations(jnp.hstack([by_angle, by_magnitude]))
        step = jnp.linalg.solve(jacobian, -state.mismatch)
        magnitude = state.magnitude.at[pq_buses].add(step[len(pv_pq_buses) :])
        angle = state.angle.at[pv_pq_buses].add(step[: len(pv_pq_buses)])
        mismatch = compute_mismatch(magnitude, angle)
        return _NewtonState(magnitude, angle, mismatch, state.iteration + 1)

    def should_continue(state: _NewtonState) -> Array:
        return (abs(state.mismatch).max() > MISMATCH_TOLERANCE) & (state.iteration < MAX_ITERATIONS)

    magnitude = jnp.where(
        network.is_voltage_controlled,
        point.vg[network.regulating_generators],
        np.where(case.bus.vm > 0, case.bus.vm, 1),
    )
    angle = jnp.radians(case.bus.va)
    state = _NewtonState(magnitude, angle, compute_mismatch(magnitude, angle), 0)
    state = jax.lax.while_loop(should_continue, apply_newton_step, state)

    converged = abs(state.mismatch).max() <= MISMATCH_TOLERANCE
    voltage = state.magnitude * jnp.exp(1j * state.angle) * network.is_energized
    voltage = jnp.where(converged, voltage, np.nan)
    generation = (case.base * voltage * (y_bus @ voltage).conj() + load) * network.has_generator
    slacks = network.slack_generators
    pg = pg.at[slacks].add((generation - scheduled).real[generator_buses[slacks]])
    end_voltages = voltage[network.branch_buses]
    lines = case.base * end_voltages * (network.branch_admittances * end_voltages).sum(1).conj()
    return PowerFlow(
        converged=converged,
        voltage=voltage,
        angle=jnp.where(converged, state.angle, np.nan),
        generation=generation,
        pg=pg,
        lines=lines,
        slack_mw=pg[slacks].sum(),
        losses_mw=lines.real.sum(),
    )
