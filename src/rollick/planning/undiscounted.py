"""The optimal total reward at `gamma` = 1, as a stochastic shortest path problem.

Each zero-reward end component is collapsed into one state with a stop action. Every improper
(non-terminating) policy of the quotient model then has an unbounded or undefined return, and policy
iteration from a proper policy finds the optimum (Bertsekas and Tsitsiklis, 1991).
"""

import numpy as np

from rollick.planning import graph
from rollick.planning.discounted import solve_discounted
from rollick.planning.model import SolverResult, SparseTransitionModel
from rollick.planning.policy_evaluation import solve_policy_values

INITIAL_POLICY_GAMMA = 1 - 1e-6  # the initial policy minimizes the discounted episode length
MAX_FAILED_BOUND_ATTEMPTS = 3


class UnboundedValueError(Exception):
    """The total reward from `state` (an index) is unbounded or undefined, because of `reason`."""

    def __init__(self, state: int, reason: str):
        self.state, self.reason = state, reason


def solve_undiscounted(model: SparseTransitionModel, tolerance: float) -> SolverResult:
    """Maximize the total reward over policies that terminate or enter a zero-reward end component.

    Args:
        model: The transitions and rewards.
        tolerance: Target for the error bound.

    Returns:
        The optimal values and policy. `error_bound` is infinite if float64 can prove no bound.

    Raises:
        UnboundedValueError: If some state has no finite value.
    """
    is_internal, components = graph.find_zero_reward_components(model)
    quotient, original_rows = graph.collapse_components(model, is_internal, components)
    try:
        values, quotient_rows, _ = _iterate_policy(
            quotient, _find_initial_policy(quotient), "a cycle has a positive total reward"
        )
        error_bound = _bound_error(quotient, values, quotient_rows, tolerance)
    except UnboundedValueError as error:
        state = int(np.argmax(components == error.state))
        raise UnboundedValueError(state, error.reason) from None
    # One state of a component owns the exit row, and the others move toward it. If the component
    # chose its stop action, all of its states stay inside.
    exit_rows = original_rows[quotient_rows]
    is_exit = np.zeros(model.row_count, bool)
    is_exit[exit_rows[exit_rows >= 0]] = True
    path_rows = graph.find_rows_toward_goals(model, is_internal | is_exit, is_exit)
    policy_rows = np.where(path_rows >= 0, path_rows, model.find_first_rows(is_internal))
    values = values[components]
    return SolverResult(values, policy_rows, error_bound, next_values=values)


def _find_initial_policy(model: SparseTransitionModel) -> np.ndarray:
    proper_rows = graph.find_proper_policy(model)
    if proper_rows.min() < 0:
        raise UnboundedValueError(int(proper_rows.argmin()), "no policy reaches a terminal state")
    # An arbitrary proper policy can take so long that its linear system is singular in float64.
    # Without `initial_values`, each iteration would correct only the neighbors of solved states.
    fastest_rows = solve_discounted(
        model.replace_rewards(-np.ones(model.row_count)),
        INITIAL_POLICY_GAMMA,
        method="policy",
        tolerance=1,
        initial_values=-graph.count_steps_to_termination(model),
    ).policy_rows
    is_proper = graph.find_proper_policy(model.select_rows(fastest_rows)) >= 0
    return np.where(is_proper, fastest_rows, proper_rows)


def _bound_error(
    model: SparseTransitionModel, values: np.ndarray, policy_rows: np.ndarray, tolerance: float
) -> float:
    """The optimal values with a small bonus on every step are an upper bound on the true ones."""
    chain = model.select_rows(policy_rows)
    step_chain = chain.replace_rewards(np.ones(model.state_count))
    step_counts = solve_policy_values(step_chain, 1)
    max_steps = step_counts.max() / max(1e-9, 1 - _bound_residual(step_chain, step_counts))
    evaluation_error = max_steps * _bound_residual(chain, values)
    min_bonus = max(64 * model.bound_rounding_error(values), np.finfo(float).tiny)
    bonus, min_error, failure_count = tolerance / (4 * max_steps), np.inf, 0
    while failure_count < MAX_FAILED_BOUND_ATTEMPTS:
        bonus = max(bonus, min_bonus)
        try:
            upper_values, _, max_advantage = _iterate_policy(
                model.replace_rewards(model.rewards + bonus),
                policy_rows,
                "the rewards of a cycle cancel, so their sum does not converge",
            )
        except UnboundedValueError:  # the bonus may only have exceeded a small cost
            if bonus <= min_bonus:
                raise
            bonus /= 1024
            continue
        if max_advantage > bonus:  # rounding errors exceed the bonus, so the bound is invalid
            bonus, tolerance = 4 * max_advantage, np.inf
            failure_count += 1
            continue
        error = float((upper_values - values).max() + evaluation_error)
        min_error = min(min_error, error)
        if error <= tolerance or bonus <= min_bonus:
            break
        bonus *= tolerance / error / 2
    return min_error


def _iterate_policy(
    model: SparseTransitionModel, policy_rows: np.ndarray, improper_reason: str
) -> tuple[np.ndarray, np.ndarray, float]:
    """Run policy iteration. Return the values, the policy and the largest remaining advantage."""
    result: tuple[np.ndarray, np.ndarray, float] | None = None
    while True:
        chain = model.select_rows(policy_rows)
        proper_rows = graph.find_proper_policy(chain)
        if proper_rows.min() < 0:
            raise UnboundedValueError(int(proper_rows.argmin()), improper_reason)
        values = solve_policy_values(chain, 1, result[0] if result else None)
        if not result and not np.isfinite(values).all():
            state = int(np.isfinite(values).argmin())
            raise UnboundedValueError(state, "the expected episode length is too large for float64")
        # Only rounding errors can make an iteration worse.
        if result and not 0 < (values - result[0]).sum() < np.inf:
            return result
        q_values = model.compute_q_values(values, 1)
        max_values = model.maximize_over_actions(q_values)
        max_advantage = float((max_values - values).max() + model.bound_rounding_error(values))
        result = values, policy_rows, max_advantage
        is_improved = max_values > q_values[policy_rows] + 8 * _bound_residual(chain, values)
        if not is_improved.any():
            return result
        greedy_rows = model.find_greedy_rows(q_values, max_values)
        policy_rows = np.where(is_improved, greedy_rows, policy_rows)


def _bound_residual(chain: SparseTransitionModel, values: np.ndarray) -> float:
    residual = abs(chain.compute_q_values(values, 1) - values).max()
    return float(residual + chain.bound_rounding_error(values))
