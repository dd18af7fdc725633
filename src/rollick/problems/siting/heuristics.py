"""A greedy heuristic and a Lagrangian relaxation, for one-turn problems too large for HiGHS."""

import heapq
import time
from typing import NamedTuple

import numpy as np

from rollick.problems.siting.milp import LocationProblem, solve_transportation

MAX_SUBGRADIENT_STEPS = 3000
MAX_STEPS_WITHOUT_IMPROVEMENT = 25  # the step size is then halved
MIN_STEP_SIZE = 1e-3
PRIMAL_HEURISTIC_INTERVAL = 50  # steps


class LagrangianResult(NamedTuple):
    """A lower bound, and the best solution found while computing it."""

    lower_bound: float
    reduced_costs: np.ndarray  # [site]; opening a site costs at least this much over the bound
    open_frequencies: np.ndarray  # [site]; a moving average over the subproblem solutions
    is_open: np.ndarray  # [site]
    cost: float


def select_sites_greedily(
    problem: LocationProblem, is_free: np.ndarray | None = None
) -> np.ndarray:
    """Repeatedly assign the site and customers with the lowest cost per unit (Hochbaum, 1982).

    Args:
        problem: A one-turn problem.
        is_free: A mask of sites whose fixed cost is ignored, like that of an open site.

    Returns:
        The mask of open sites.
    """
    unserved, capacity = problem.demand[0].copy(), problem.capacity.copy()
    fixed_costs = np.where(False if is_free is None else is_free, 0, problem.fixed_costs[0])
    is_open, tolerance = np.zeros(len(capacity), bool), 1e-12 * unserved.max()

    def find_best_assignment(site: int) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the cost per unit, the customers and their amounts."""
        costs = problem.transport_costs[site]
        customers = np.flatnonzero((unserved > tolerance) & (costs < problem.penalty))
        if not len(customers) or capacity[site] <= tolerance:
            return np.inf, customers, customers
        customers = customers[costs[customers].argsort()]
        totals = np.minimum(unserved[customers].cumsum(), capacity[site])
        amounts = np.diff(totals, prepend=0)
        unit_costs = (fixed_costs[site] + (amounts * costs[customers]).cumsum()) / totals
        count = unit_costs.argmin() + 1
        return unit_costs[count - 1], customers[:count], amounts[:count]

    # Lazy evaluation: a site's cost per unit only increases until the site is selected.
    queue = [(0.0, site) for site in range(len(capacity))]
    while queue:
        _, site = heapq.heappop(queue)
        unit_cost, customers, amounts = find_best_assignment(site)
        if unit_cost >= problem.penalty:
            continue
        if not queue or unit_cost <= queue[0][0]:
            unserved[customers] -= amounts
            capacity[site] -= amounts.sum()
            fixed_costs[site], is_open[site], unit_cost = 0, True, 0
        heapq.heappush(queue, (unit_cost, site))
    return is_open


def solve_lagrangian_dual(
    problem: LocationProblem, is_open: np.ndarray, cost: float, deadline: float
) -> LagrangianResult:
    """Relax the demand constraints, and maximize the bound by subgradient steps (Beasley, 1993).

    Sites that the subproblems often open seed the greedy heuristic, to improve the incumbent.

    Args:
        problem: A one-turn problem.
        is_open: The mask of open sites in the incumbent solution.
        cost: The cost of the incumbent.
        deadline: A `time.monotonic()` value.
    """
    (demand,), (fixed_costs,), penalty = problem.demand, problem.fixed_costs, problem.penalty
    multipliers = np.minimum(problem.transport_costs[is_open].min(0, initial=np.inf), penalty)
    multipliers = np.where(demand > 0, multipliers, 0)
    open_frequencies, reduced_costs = np.zeros((2, len(fixed_costs)))
    lower_bound, step_size, steps_without_improvement, direction = 0.0, 1.0, 0, 0 * demand
    for step in range(1, MAX_SUBGRADIENT_STEPS):
        sites, customers, unit_profits, amounts = _solve_site_knapsacks(problem, multipliers)
        net_costs = fixed_costs - np.bincount(sites, unit_profits * amounts, len(fixed_costs))
        dual_value, is_selected = multipliers @ demand + net_costs.clip(max=0).sum(), net_costs < 0
        open_frequencies = open_frequencies + 0.05 * (is_selected - open_frequencies)
        steps_without_improvement += 1
        if dual_value > lower_bound:
            lower_bound, reduced_costs = dual_value, net_costs.clip(min=0)
            steps_without_improvement = 0
        if steps_without_improvement == MAX_STEPS_WITHOUT_IMPROVEMENT:
            step_size, steps_without_improvement = step_size / 2, 0
        is_done = (
            step_size < MIN_STEP_SIZE
            or lower_bound >= cost * (1 - 1e-9)
            or time.monotonic() > deadline
        )
        if is_done or not step % PRIMAL_HEURISTIC_INTERVAL:
            candidate = select_sites_greedily(
                problem, open_frequencies > open_frequencies.max() / 2
            )
            candidate_cost = solve_transportation(problem, candidate).cost
            if candidate_cost < cost:
                is_open, cost = candidate, candidate_cost

        unserved = demand - np.bincount(customers, amounts * is_selected[sites], len(demand))
        is_capped = (multipliers >= penalty) & (unserved > 0)
        subgradient = np.where(is_capped, 0, unserved) / np.where(demand, demand, 1)
        direction = subgradient + 0.6 * direction
        squared_norm = direction**2 @ demand
        if is_done or not squared_norm:
            break
        polyak_step = step_size * (cost - dual_value) / squared_norm
        multipliers = (multipliers + polyak_step * direction).clip(0, penalty)
    return LagrangianResult(lower_bound, reduced_costs, open_frequencies, is_open, cost)


def _solve_site_knapsacks(
    problem: LocationProblem, multipliers: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return the site, customer, profit per unit and amount of each profitable link."""
    sites, customers = np.nonzero(problem.transport_costs < multipliers)
    unit_profits = multipliers[customers] - problem.transport_costs[sites, customers]
    amounts = problem.demand[0, customers]
    if (np.bincount(sites, amounts, len(problem.capacity)) > problem.capacity).any():
        # Sort by site, and within a site by decreasing profit.
        order = np.argsort(sites - unit_profits / (2 * unit_profits.max()))
        sites, customers = sites[order], customers[order]
        unit_profits, amounts = unit_profits[order], amounts[order]
        preceding = amounts.cumsum() - amounts
        used_capacity = preceding - preceding[sites.searchsorted(sites)]
        amounts = (problem.capacity[sites] - used_capacity).clip(0, amounts)
    return sites, customers, unit_profits, amounts
