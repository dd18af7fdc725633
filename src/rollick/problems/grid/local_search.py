"""Trust-region sequential quadratic programming (SQP) for a secure, low-cost dispatch.

Stability over the full simulation has no useful gradient, but the first-swing angle has. The steps
therefore bound that angle, and the bound is tightened whenever the full simulation is unstable.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.optimize

from rollick.problems.grid.batching import limit_blas_threads
from rollick.problems.grid.problem import ControlEvaluation, Loads, Problem
from rollick.problems.grid.simulator import SimulationResult

# Steps are in per-unit power. One per unit of voltage counts as VOLTAGE_SCALE of those.
VOLTAGE_SCALE = 20
FINITE_DIFFERENCE_STEP, INITIAL_TRUST_RADIUS = 1e-4, 0.5
CONSTRAINT_BACKOFF = 1e-3  # weighted margin that absorbs the linearization error
INITIAL_SWING_BOUND_DEG, SWING_BOUND_DECAY = 150.0, 0.97
SWING_WEIGHT = 3
MAX_CORRECTIONS = 3  # additional steps with the same Jacobian
RELATIVE_COST_TOLERANCE = 1e-4
MAX_ITERATIONS, MAX_ATTEMPTS = 25, 3
ELASTIC_SLACK_SCALE = 1e-4  # a penalized slack variable keeps every subproblem feasible
EPIGRAPH_CURVATURE = 1e-4  # keeps the Hessian positive definite with piecewise linear costs


class QuadraticProgram(NamedTuple):
    """Minimize x' hessian x / 2 + gradient' x, subject to constraints @ x >= lower_bounds."""

    hessian: np.ndarray
    gradient: np.ndarray
    constraints: np.ndarray
    lower_bounds: np.ndarray


def search_without_agent(
    problem: Problem, loads: Loads, polish_iterations: int
) -> ControlEvaluation:
    """Search from the merit order and, if that is not made secure, from the case's set-points."""
    results = []
    for compute_start in problem.compute_economic_controls, problem.compute_proportional_controls:
        start = problem.evaluate_controls(loads, compute_start(loads))
        results.append(improve_controls(problem, loads, start, polish_iterations))
        if results[-1].secure:
            break
    return max(results, key=lambda result: result.reward)


def improve_controls(
    problem: Problem, loads: Loads, start: ControlEvaluation, polish_iterations: int
) -> ControlEvaluation:
    """Run SQP from `start`.

    Args:
        problem: The dispatch problem.
        loads: One pattern.
        start: The evaluated initial controls.
        polish_iterations: The maximum number of iterations after a robust dispatch is found.

    Returns:
        The evaluation with the highest reward: `start` itself if nothing improves on it.
    """
    best = start
    # The swing bounds and the radius only shrink within an attempt, so a restart can help.
    for _ in range(MAX_ATTEMPTS if start.simulation.flow.converged else 0):
        previous_best, best = best, _run_sqp(problem, loads, best, polish_iterations)
        if best.secure or best is previous_best:
            break
    return best


def _run_sqp(
    problem: Problem, loads: Loads, start: ControlEvaluation, polish_iterations: int
) -> ControlEvaluation:
    best = current = start
    radius = INITIAL_TRUST_RADIUS
    swing_bounds = np.full(len(problem.simulator.faults), INITIAL_SWING_BOUND_DEG)
    for _ in range(MAX_ITERATIONS):
        polish_iterations -= best.is_robust
        if polish_iterations < 0:
            break
        model, trial = LocalModel(problem, loads, current.controls), current
        for _ in range(1 + MAX_CORRECTIONS):
            swing_bounds = _tighten_swing_bounds(swing_bounds, trial, current)
            origin = current if current.is_robust and not trial.has_clearing_margin.all() else trial
            controls = model.compute_next_controls(origin, swing_bounds, radius)
            trial = problem.evaluate_controls(loads, controls)
            if trial.is_robust or not trial.simulation.flow.converged:
                break
        cost_change = abs(best.cost - trial.cost) / problem.cost_scale
        has_converged = best.is_robust and trial.is_robust and cost_change < RELATIVE_COST_TOLERANCE
        if trial.reward > best.reward:
            best = trial
        else:
            radius *= 0.3 if best.is_robust else 0.7
        current = best if best.is_robust or not trial.simulation.flow.converged else trial
        if has_converged or radius < INITIAL_TRUST_RADIUS / 20:
            break
    return best


def _tighten_swing_bounds(
    bounds: np.ndarray, trial: ControlEvaluation, current: ControlEvaluation
) -> np.ndarray:
    """For each fault that `trial` fails, bisect toward a stable swing, or else decay the bound."""
    trial_swing, current_swing = (
        trial.simulation.first_swing_deg,
        current.simulation.first_swing_deg,
    )
    failed_swing = np.minimum(bounds, trial_swing)
    is_near_bound = trial_swing < bounds / SWING_BOUND_DECAY
    tightened = np.where(is_near_bound, failed_swing * SWING_BOUND_DECAY, bounds)
    can_bisect = current.has_clearing_margin & (current_swing < failed_swing)
    tightened = np.where(can_bisect, (current_swing + failed_swing) / 2, tightened)
    return np.where(trial.has_clearing_margin, bounds, tightened)


class LocalModel:
    """A quadratic cost and linear constraints around `controls`, from finite differences."""

    def __init__(self, problem: Problem, loads: Loads, controls: np.ndarray):
        self.problem, costs, base = problem, problem.costs, problem.case.base
        self.control_scale = np.where(problem.is_voltage, 1 / VOLTAGE_SCALE, base)
        perturbed = controls + FINITE_DIFFERENCE_STEP * np.diag(self.control_scale)
        points = problem.point(loads, np.vstack([controls, perturbed]))
        simulation = problem.simulator.first_swing_simulator.run(points)
        polynomial_cost = costs.compute_costs(simulation.flow.pg) @ ~costs.is_piecewise
        self.margin_jacobian = _compute_differences(self._compute_margins(simulation, 1))
        self.cost_gradient = _compute_differences(polynomial_cost)
        self.pg_jacobian = _compute_differences(simulation.flow.pg)

        pg, delta = np.nan_to_num(simulation.flow.pg[0]), 0.2 * base
        above, center, below = map(costs.compute_costs, (pg + delta, pg, pg - delta))
        curvatures = ((above - 2 * center + below) / delta**2).clip(min=0) * ~costs.is_piecewise
        self.cost_hessian = self.pg_jacobian.T * curvatures @ self.pg_jacobian
        # Losses add curvature too: about 1% of the cost of one per unit of power.
        self.loss_curvature = 0.01 * problem.cost_scale * base / abs(problem.case.bus.pd).sum()

    def compute_next_controls(
        self, origin: ControlEvaluation, swing_bounds: np.ndarray, radius: float
    ) -> np.ndarray:
        """Take the cheapest feasible step from a robust `origin`, and otherwise the shortest.

        Args:
            origin: Supplies the controls and constraint values from which to step.
            swing_bounds: The maximum first-swing angle in degrees, with shape [fault].
            radius: The trust radius in the maximum norm, in per-unit power.
        """
        is_voltage, size = self.problem.is_voltage, len(self.control_scale)
        minimize_cost = origin.is_robust
        # A uniform shift of all voltages changes few flows, so it is penalized less.
        common_mode = np.outer(is_voltage, is_voltage) / is_voltage.sum()
        cost_hessian = self.cost_hessian / self.loss_curvature - 0.98 * common_mode
        hessian = np.eye(size) + minimize_cost * cost_hessian
        program = QuadraticProgram(
            scipy.linalg.block_diag(hessian, ELASTIC_SLACK_SCALE**-2),
            np.r_[minimize_cost * self.cost_gradient / self.loss_curvature, 0],
            *self._build_constraints(origin, swing_bounds, radius),
        )
        if minimize_cost and self.problem.costs.is_piecewise.any():
            program = self._add_epigraph_variables(program, origin.simulation.flow.pg)
        with limit_blas_threads():
            step = _solve_quadratic_program(program)
        return origin.controls + step[:size].clip(-radius, radius) * self.control_scale

    def _build_constraints(
        self, origin: ControlEvaluation, swing_bounds: np.ndarray, radius: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a matrix and its lower bounds, over the step and one slack variable."""
        problem, size, matrix = self.problem, len(self.control_scale), self.margin_jacobian
        margins = self._compute_margins(origin.simulation, swing_bounds)
        widths = np.tile(margins.reshape(2, -1).sum(0), 2)  # between each pair of bounds
        lower_bounds = (widths / 4).clip(0, CONSTRAINT_BACKOFF) - margins
        can_bind = lower_bounds > -radius * abs(matrix).sum(1)
        min_step = ((problem.low - origin.controls) / self.control_scale).clip(min=-radius)
        max_step = ((problem.high - origin.controls) / self.control_scale).clip(max=radius)
        identity = np.eye(size, size + 1)
        return (
            np.block([[matrix[can_bind], np.ones((can_bind.sum(), 1))], [identity], [-identity]]),
            np.r_[lower_bounds[can_bind], min_step, -max_step],
        )

    def _add_epigraph_variables(
        self, program: QuadraticProgram, pg: np.ndarray
    ) -> QuadraticProgram:
        """Model each piecewise linear cost as a variable that is at least all of its segments."""
        costs, count = self.problem.costs, self.problem.costs.is_piecewise.sum()
        curves, marginal_costs, gaps = map(np.array, zip(*costs.iterate_segments(pg), strict=True))
        pg_jacobian = self.pg_jacobian[costs.is_piecewise][curves]
        gradients = marginal_costs[:, None] * pg_jacobian / self.loss_curvature
        segment_rows = np.c_[-gradients, np.zeros(len(curves)), np.eye(count)[curves]]
        return QuadraticProgram(
            scipy.linalg.block_diag(program.hessian, EPIGRAPH_CURVATURE * np.eye(count)),
            np.r_[program.gradient, np.ones(count)],
            np.vstack([np.pad(program.constraints, ((0, 0), (0, count))), segment_rows]),
            np.r_[program.lower_bounds, -gaps / self.loss_curvature],
        )

    def _compute_margins(
        self, simulation: SimulationResult, swing_bounds: np.ndarray | float
    ) -> np.ndarray:
        """Return the weighted distances to all lower bounds, followed by those to upper bounds."""
        limits, weights = self.problem.limits, self.problem.violation_weights
        values = limits.compute_values(simulation.flow)
        low, high = limits.compute_bounds(simulation.flow)
        swing_margins = SWING_WEIGHT * np.log(swing_bounds / (simulation.first_swing_deg + 1e-9))
        unbounded = np.full_like(swing_margins, np.inf)
        margins = (values - low) * weights, unbounded, (high - values) * weights, swing_margins
        return np.concatenate(margins, -1)


def _compute_differences(values: np.ndarray) -> np.ndarray:
    """Map [1 + control, ...] to forward differences with shape [..., control]."""
    with np.errstate(invalid="ignore"):  # an infinite margin has a zero gradient
        return np.nan_to_num(values[1:] - values[0]).T / FINITE_DIFFERENCE_STEP


def _solve_quadratic_program(program: QuadraticProgram) -> np.ndarray:
    """Reduce it to non-negative least squares (Lawson and Hanson, chapter 23)."""
    hessian, gradient, constraints, lower_bounds = program
    whitening = np.linalg.inv(np.linalg.cholesky(hessian)).T
    unconstrained = -np.linalg.solve(hessian, gradient)
    system = np.vstack([(constraints @ whitening).T, lower_bounds - constraints @ unconstrained])
    target = np.eye(len(system))[-1]
    multipliers, _ = scipy.optimize.nnls(system, target, maxiter=20 * len(constraints))
    residual = system @ multipliers - target
    return unconstrained - whitening @ residual[:-1] / min(residual[-1], -1e-300)
