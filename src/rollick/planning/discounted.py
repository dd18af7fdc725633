"""Value iteration, policy iteration and modified policy iteration, and backward induction.

The three infinite-horizon methods differ only in how accurately they evaluate each greedy policy.
All stop by MacQueen's bounds (Puterman, Markov Decision Processes, section 6.6.3), which hold for
arbitrary value vectors.
"""

import math

import numpy as np

from rollick.planning.model import SolverResult, SparseTransitionModel
from rollick.planning.policy_evaluation import DIRECT_SOLVE_STATE_LIMIT, solve_policy_values

# Partial evaluation stops when the span of its updates is this fraction of the last improvement.
EVALUATION_SPAN_FRACTION = 0.03
SWEEPS_PER_CONVERGENCE_CHECK = 4
MAX_EVALUATION_SWEEPS = 4000  # beyond this, the linear system is solved instead
# Either limit indicates that float64 cannot tighten the error bound further.
MIN_ERROR_TO_ROUNDING_RATIO = 40
MAX_STALLED_ITERATIONS = 20


def solve_discounted(
    model: SparseTransitionModel,
    gamma: float,
    method: str,
    tolerance: float,
    initial_values: np.ndarray | None = None,
) -> SolverResult:
    """Solve an infinite-horizon MDP with `gamma` below 1.

    Args:
        model: The transitions and rewards.
        gamma: Discount factor in [0, 1).
        method: "value" or "policy" iteration, or "auto" for modified policy iteration.
        tolerance: Target for the error bound.
        initial_values: Starting values, shape [state]. Defaults to zeros.

    Returns:
        The optimal values and policy. `error_bound` exceeds `tolerance` only if float64 rounding
        prevents a tighter bound.
    """
    tail_weight = gamma / (1 - gamma)
    values = np.zeros(model.state_count) if initial_values is None else initial_values
    if method == "auto" and model.state_count <= DIRECT_SOLVE_STATE_LIMIT:
        method = "policy"
    policy_rows = np.full(model.state_count, -1)
    is_policy_stable, min_error, stall_count = True, math.inf, 0
    while True:
        q_values = model.compute_q_values(values, gamma)
        max_values = model.maximize_over_actions(q_values)
        low, high = _compute_update_range(model, max_values - values)
        rounding_error = model.bound_rounding_error(values) / (1 - gamma)
        # The greedy policy loses at most the width of the bounds; their midpoint errs by half.
        error = tail_weight * (high - low) + 2 * rounding_error
        # While the policy is still improving, the bound can stay constant for many iterations.
        is_near_rounding = error <= rounding_error / (1 - gamma)
        is_stalled = error >= min_error and (is_policy_stable or is_near_rounding)
        stall_count = stall_count + 1 if is_stalled else 0
        min_error = min(min_error, error)
        target_error = max(tolerance, MIN_ERROR_TO_ROUNDING_RATIO * rounding_error)
        if error <= target_error or stall_count > MAX_STALLED_ITERATIONS:
            values = max_values + tail_weight * (low + high) / 2
            policy_rows = model.find_greedy_rows(q_values, max_values)
            return SolverResult(values, policy_rows, error, next_values=values)
        if method == "value":
            values = max_values
            continue

        previous_rows, policy_rows = policy_rows, model.find_greedy_rows(q_values, max_values)
        is_policy_stable = np.array_equal(previous_rows, policy_rows)
        if is_policy_stable:
            target_span = tolerance / tail_weight / 4
        else:
            chain = model.select_rows(policy_rows)
            target_span = EVALUATION_SPAN_FRACTION * (high - low)
        estimate = None
        if method == "auto":
            estimate = _evaluate_by_sweeps(chain, max_values, gamma, target_span)
        values = solve_policy_values(chain, gamma, max_values) if estimate is None else estimate


def solve_finite_horizon(model: SparseTransitionModel, gamma: float, horizon: int) -> SolverResult:
    """Solve an MDP over `horizon` steps by backward induction, with discount factor `gamma`.

    Returns:
        The values and policy of the first step, and the `schedule` of all steps.
    """
    values, error = np.zeros(model.state_count), 0.0
    schedule = np.empty((horizon, model.state_count), np.int32)
    for step in reversed(range(horizon)):
        next_values = values
        q_values = model.compute_q_values(next_values, gamma)
        values = model.maximize_over_actions(q_values)
        error += 2 * model.bound_rounding_error(next_values)
        schedule[step] = model.find_greedy_rows(q_values, values)
    return SolverResult(values, schedule[0], error, next_values, schedule)


def _compute_update_range(model: SparseTransitionModel, update: np.ndarray) -> tuple[float, float]:
    """Termination counts as an absorbing state, whose update is 0."""
    low, high = float(update.min()), float(update.max())
    return (min(low, 0), max(high, 0)) if model.can_terminate.any() else (low, high)


def _evaluate_by_sweeps(
    chain: SparseTransitionModel, values: np.ndarray, gamma: float, target_span: float
) -> np.ndarray | None:
    """Return None if the updates do not reach `target_span` in MAX_EVALUATION_SWEEPS."""
    for sweep in range(1, MAX_EVALUATION_SWEEPS + 1):
        previous_values, values = values, chain.compute_q_values(values, gamma)
        if sweep % SWEEPS_PER_CONVERGENCE_CHECK == 0:
            low, high = _compute_update_range(chain, values - previous_values)
            if high - low <= target_span:
                return values
    return None
