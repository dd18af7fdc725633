"""Solves capacitated facility location for known demand, with a proven optimality gap."""

import dataclasses
import time
from typing import Any

import numpy as np

from rollick.errors import Error, validate_number
from rollick.problems.siting.heuristics import (
    LagrangianResult,
    select_sites_greedily,
    solve_lagrangian_dual,
)
from rollick.problems.siting.instances import Costs, LocationInstance, read_instance
from rollick.problems.siting.milp import LocationProblem, solve_milp, solve_transportation

# The size of the restricted MILP grows with the remaining time.
MILP_LINKS_PER_SECOND, MIN_MILP_LINKS, MAX_MILP_LINKS = 2000, 20_000, 500_000


@dataclasses.dataclass(frozen=True)
class Plan:
    """The sites to open, their deliveries, and a lower bound on the optimal cost."""

    places: LocationInstance = dataclasses.field(repr=False)  # the problem instance
    cost: float
    bound: float  # no plan costs less
    open: list[int]  # zero-based indices of the open sites, in file order
    amounts: np.ndarray = dataclasses.field(repr=False)  # [site, customer]
    baselines: dict[str, float | None]  # costs by method; None if its solution is infeasible

    @property
    def gap(self) -> float:
        """The relative optimality gap, (cost - bound) / cost."""
        return (self.cost - self.bound) / (self.cost or 1)

    @property
    def unserved(self) -> float:
        """The total demand that incurs the penalty."""
        total_demand = self.places.problem.demand.sum()
        unserved = total_demand - self.amounts.sum()
        return float(unserved if unserved > 1e-6 * total_demand else 0)

    def plants(self) -> dict[str, list[Any]]:
        """Return the open sites as columns: site, name, latitude and longitude if any, served."""
        names = [self.places.names[site] for site in self.open]
        columns: dict[str, list[Any]] = {"site": self.open, "name": names}
        if self.places.positions is not None:
            latitude, longitude = self.places.positions[self.open].T.tolist()
            columns |= {"latitude": latitude, "longitude": longitude}
        return columns | {"served": self.amounts[self.open].sum(1).tolist()}

    def deliveries(self) -> dict[str, list[Any]]:
        """Return the nonzero deliveries as the columns plant, customer and amount."""
        sites, customers = np.nonzero(self.amounts > 1e-9 * self.places.problem.demand)
        names, has_customer_names = self.places.names, self.places.positions is not None
        return {
            "plant": [names[site] for site in sites],
            "customer": [names[x] if has_customer_names else str(x) for x in customers],
            "amount": self.amounts[sites, customers].tolist(),
        }


def plan(source: Any, costs: Costs | None = None, *, seconds: float = 60) -> Plan:
    """Choose the plants that minimize fixed and transport costs. Demand may be split.

    Args:
        source: A table with latitude, longitude and demand, or a capacitated facility location
            file in the OR-Library or Holmberg layout.
        costs: Costs and limits. Defaults to `Costs()`.
        seconds: The approximate time limit.

    Returns:
        The cheapest plan found, with its proven gap.

    Raises:
        Error: If `source` is invalid, or no plan can serve all demand and there is no penalty.
    """
    validate_number("seconds", seconds, 0)
    start_time, instance = time.monotonic(), read_instance(source, costs or Costs())
    cost_unit = _compute_cost_unit(instance.problem)
    problem = instance.problem._replace(
        transport_costs=instance.problem.transport_costs / cost_unit,
        fixed_costs=instance.problem.fixed_costs / cost_unit,
        penalty=instance.problem.penalty / cost_unit,
    )
    is_open = select_sites_greedily(problem)
    cost = greedy_cost = solve_transportation(problem, is_open).cost
    if cost == np.inf:
        is_open = np.ones_like(is_open)
        cost = solve_transportation(problem, is_open).cost
    if cost == np.inf:
        raise Error(
            f"No plan serves all of the demand of {problem.demand.sum():,.10g}. Increase capacity "
            "or reach, or set a penalty for unserved demand."
        )

    dual = solve_lagrangian_dual(problem, is_open, cost, deadline=start_time + seconds / 2)
    is_open, bound = dual.is_open, max(dual.lower_bound, _compute_min_fixed_cost(problem))
    remaining_seconds = start_time + seconds - time.monotonic()
    if bound < dual.cost * (1 - 1e-9) and remaining_seconds > 0:
        is_open, milp_bound = _solve_restricted_milp(problem, dual, remaining_seconds)
        bound = max(bound, milp_bound)

    cost, amounts = solve_transportation(problem, is_open)
    is_idle = is_open & (amounts.sum(1) == 0)
    cost -= problem.fixed_costs[0] @ is_idle
    return Plan(
        places=instance,
        cost=float(cost * cost_unit),
        bound=float((cost if bound > cost * (1 - 1e-7) else bound) * cost_unit),
        open=np.flatnonzero(is_open & ~is_idle).tolist(),
        amounts=amounts,
        baselines={"greedy": float(greedy_cost * cost_unit) if greedy_cost < np.inf else None},
    )


def _solve_restricted_milp(
    problem: LocationProblem, dual: LagrangianResult, timeout: float
) -> tuple[np.ndarray, float]:
    """Solve for the most promising sites. Return the best open mask and a global lower bound."""
    order = np.lexsort((dual.reduced_costs, -dual.open_frequencies.round(2), ~dual.is_open))
    can_improve = dual.lower_bound + dual.reduced_costs <= dual.cost * (1 + 1e-9)
    order = order[(can_improve | dual.is_open)[order]]
    link_counts = (problem.transport_costs < problem.penalty).sum(1)[order].cumsum()
    max_links = np.clip(MILP_LINKS_PER_SECOND * timeout, MIN_MILP_LINKS, MAX_MILP_LINKS)
    sites = order[link_counts <= max_links]
    if not len(sites) or dual.is_open[order[len(sites) :]].any():
        return dual.is_open, -np.inf
    restricted = problem._replace(
        transport_costs=problem.transport_costs[sites],
        capacity=problem.capacity[sites],
        fixed_costs=problem.fixed_costs[:, sites],
    )
    solution = solve_milp(restricted, timeout)
    # A plan either uses only these sites, or incurs the reduced cost of an excluded one.
    excluded_bound = dual.lower_bound + np.delete(dual.reduced_costs, sites).min(initial=np.inf)
    bound = min(solution.lower_bound, excluded_bound)
    if solution.plant_counts is not None:
        is_open = np.isin(np.arange(len(dual.is_open)), sites[solution.plant_counts[0] > 0])
        if solve_transportation(problem, is_open).cost < dual.cost:
            return is_open, bound
    return dual.is_open, bound


def _compute_min_fixed_cost(problem: LocationProblem) -> float:
    """Return a lower bound from the minimum number of plants that can serve all demand."""
    if problem.penalty < np.inf or not problem.demand.any():
        return 0
    is_insufficient = np.sort(problem.capacity)[::-1].cumsum() < problem.demand.sum() * (1 - 1e-9)
    return float(np.sort(problem.fixed_costs[0])[: 1 + is_insufficient.sum()].sum())


def _compute_cost_unit(problem: LocationProblem) -> float:
    """Return a power of two near 1/1000 of a typical cost, since HiGHS has absolute tolerances."""
    sample = problem.transport_costs[:100]
    transport_cost = np.where(sample < np.inf, sample, 0).mean() * problem.demand.mean()
    fixed_cost = problem.fixed_costs.mean() / problem.demand.size
    return 2.0 ** np.frexp(transport_cost + fixed_cost)[1] / 1024
