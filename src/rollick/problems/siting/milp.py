"""Multi-period capacitated facility location as a mixed-integer linear program (MILP) for HiGHS.

A static plan is the case of one turn. A *link* is a site and a customer that it may serve.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

RELATIVE_GAP_TOLERANCE = 1e-9
MAX_INITIAL_LINKS, MIN_NEAREST_SITES = 60_000, 16
INFEASIBLE_STATUS = 2  # of scipy.optimize.milp


class LocationProblem(NamedTuple):
    """The data of the MILP."""

    demand: np.ndarray  # [turn, customer]
    transport_costs: np.ndarray  # [site, customer], per unit; inf if out of reach
    capacity: np.ndarray  # [site]
    fixed_costs: np.ndarray  # [turn, site], for each plant that exists in that turn
    penalty: float  # per unit unserved; inf if all demand must be served
    max_builds_per_turn: float = np.inf
    max_plants_per_site: int = 1


class MilpSolution(NamedTuple):
    """The best solution that HiGHS found."""

    plant_counts: np.ndarray | None  # [turn, site]; None if there is no incumbent
    lower_bound: float


class TransportSolution(NamedTuple):
    """The deliveries from a fixed set of plants."""

    cost: float  # including fixed costs and penalties
    amounts: np.ndarray  # [site, customer]


class _Formulation(NamedTuple):
    objective: np.ndarray
    constraints: list  # of (matrix, lower bound, upper bound)
    link_sites: np.ndarray
    link_customers: np.ndarray


def solve_milp(problem: LocationProblem, timeout: float) -> MilpSolution:
    """Minimize the total cost with HiGHS, for at most about `timeout` seconds."""
    formulation = _formulate_problem(problem, add_linking_constraints=True)
    is_plant_count = np.arange(len(formulation.objective)) < problem.fixed_costs.size
    result = optimize.milp(
        formulation.objective,
        constraints=formulation.constraints,
        integrality=is_plant_count,
        bounds=(0, np.where(is_plant_count, problem.max_plants_per_site, 1)),
        options={"time_limit": max(timeout, 0.01), "mip_rel_gap": RELATIVE_GAP_TOLERANCE},
    )
    if result.x is None:
        return MilpSolution(None, np.inf if result.status == INFEASIBLE_STATUS else -np.inf)
    plant_counts = result.x[is_plant_count].reshape(problem.fixed_costs.shape).round()
    return MilpSolution(plant_counts, result.mip_dual_bound)


def solve_transportation(problem: LocationProblem, is_open: np.ndarray) -> TransportSolution:
    """Solve a one-turn problem for the sites in the mask `is_open`. Infeasibility costs inf."""
    (demand,), amounts = problem.demand, np.zeros(problem.transport_costs.shape)
    costs = np.where(is_open[:, None], problem.transport_costs, np.inf)
    nearest_sites, customers = costs.argmin(0), np.arange(len(demand))
    unit_costs = np.where(demand > 0, costs[nearest_sites, customers], 0)
    amounts[nearest_sites, customers] = demand * (unit_costs < problem.penalty)
    if (amounts.sum(1) <= problem.capacity).all():
        variable_cost = np.minimum(unit_costs, problem.penalty) @ demand
        return TransportSolution(problem.fixed_costs[0] @ is_open + variable_cost, amounts)
    if problem.penalty == np.inf and problem.capacity[is_open].sum() < demand.sum() * (1 - 1e-9):
        return TransportSolution(np.inf, amounts)

    # A large problem starts with each customer's nearest sites, and adds more while infeasible.
    nearest_count = max(MIN_NEAREST_SITES, MAX_INITIAL_LINKS // len(demand))
    while True:
        rank = min(nearest_count, len(costs)) - 1
        max_costs = np.partition(costs, rank, 0)[rank]
        restricted = problem._replace(transport_costs=np.where(costs <= max_costs, costs, np.inf))
        objective, constraints, sites, customers = _formulate_problem(
            restricted, add_linking_constraints=False
        )
        bounds = [np.r_[is_open, np.full(len(objective) - len(is_open), x)] for x in (0, 1)]
        result = optimize.milp(objective, constraints=constraints, bounds=bounds)
        if result.x is not None:
            break
        if nearest_count >= is_open.sum():
            return TransportSolution(np.inf, amounts)
        nearest_count *= 4
    amounts[:] = 0
    amounts[sites, customers] = result.x[len(is_open) :][: len(sites)].clip(0) * demand[customers]
    return TransportSolution(result.fun, amounts)


def _formulate_problem(problem: LocationProblem, add_linking_constraints: bool) -> _Formulation:
    """The variables are plant counts, then demand fractions per link, then unserved fractions."""
    demand, transport_costs, penalty = problem.demand, problem.transport_costs, problem.penalty
    (turn_count, site_count), plant_count = problem.fixed_costs.shape, problem.fixed_costs.size
    turns, sites, customers = np.nonzero((demand[:, None] > 0) & (transport_costs < penalty))
    link_count, link_demand = len(sites), demand[turns, customers]
    link_costs, link_plants = transport_costs[sites, customers], turns * site_count + sites
    demand_indices = np.flatnonzero(demand)
    unserved_costs = penalty * demand.flat[demand_indices] if np.isfinite(penalty) else np.zeros(0)
    objective = np.r_[problem.fixed_costs.ravel(), link_costs * link_demand, unserved_costs]
    plant_variables, link_variables = np.arange(plant_count), plant_count + np.arange(link_count)

    def build_matrix(
        row_count: int, rows: np.ndarray, columns: np.ndarray, values: object = 1
    ) -> object:
        entries = np.broadcast_to(np.asarray(values, float), len(rows)), (rows, columns)
        return sparse.csr_array(entries, shape=(row_count, len(objective)))

    # The fractions of each demand sum to 1.
    demand_rows = np.searchsorted(demand_indices, turns * demand.shape[1] + customers)
    unserved_rows = np.arange(len(unserved_costs))
    demand_matrix = build_matrix(
        len(demand_indices),
        np.r_[demand_rows, unserved_rows],
        np.r_[link_variables, plant_count + link_count + unserved_rows],
    )
    # Capacity beyond the demand within reach is removed, which tightens the relaxation.
    reachable_demand = np.bincount(link_plants, link_demand, plant_count)
    capacity = np.minimum(np.tile(problem.capacity, turn_count), reachable_demand)
    utilization = link_demand / np.where(capacity > 0, capacity, 1e-9 * demand.max())[link_plants]
    capacity_matrix = build_matrix(
        plant_count,
        np.r_[link_plants, plant_variables],
        np.r_[link_variables, plant_variables],
        np.r_[utilization, -np.ones(plant_count)],
    )
    constraints: list = [(demand_matrix, 1, 1), (capacity_matrix, -np.inf, 0)]
    # "fraction <= plant count" is redundant, but brings the LP relaxation close to the optimum.
    # Without transport costs, one row per customer is nearly as tight as one row per link.
    if add_linking_constraints:
        rows = np.arange(link_count) if link_costs.any() else demand_rows
        signs = np.repeat([1, -1], link_count)
        linking_matrix = build_matrix(
            link_count, np.r_[rows, rows], np.r_[link_variables, link_plants], signs
        )
        constraints.append((linking_matrix, -np.inf, 0))
    if np.isfinite(problem.max_builds_per_turn):
        shape = plant_count, len(objective)
        builds = sparse.eye_array(*shape) - sparse.eye_array(*shape, k=-site_count)
        builds_per_turn = sparse.kron(np.eye(turn_count), np.ones(site_count)) @ builds
        constraints += [(builds, 0, np.inf), (builds_per_turn, 0, problem.max_builds_per_turn)]
    return _Formulation(objective, constraints, sites, customers)
