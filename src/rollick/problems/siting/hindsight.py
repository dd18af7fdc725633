"""The offline optimum of a siting game, given all future demand, and an upper bound on profit.

HiGHS is slow on the multi-period problem and fast on one turn. Solving each turn separately bounds
the profit, and building one turn's plants in greedy order often attains that bound. The
multi-period problem is solved last, if a gap remains.
"""

import time
from typing import NamedTuple

import numpy as np

from rollick.problems.siting.allocation import compute_neighborhoods
from rollick.problems.siting.game import SitingGame
from rollick.problems.siting.greedy import select_greedy_action
from rollick.problems.siting.milp import LocationProblem, solve_milp

MAX_CELLS, MAX_LINKS = 2500, 50_000  # beyond these, HiGHS only consumes time and memory


class HindsightSolution(NamedTuple):
    """The most profitable game found, and a profit that no game exceeds."""

    game: SitingGame
    upper_bound: float


def solve_with_hindsight(
    initial: SitingGame, timeout: float, incumbent: SitingGame
) -> HindsightSolution:
    """Maximize the profit for a known demand scenario.

    Args:
        initial: The state before the first action.
        timeout: The time limit in seconds.
        incumbent: A completed game. The result is at least as profitable.
    """
    rules, deadline, games = initial.rules, time.monotonic() + timeout, [incumbent]
    total_demand = initial.scenario.sum((1, 2))
    max_served = np.minimum(total_demand, rules.capacity * np.arange(1, rules.turns + 1))
    max_unit_profit = max(0, rules.unit_value - rules.running_cost / rules.capacity)
    # Per turn, a lower bound on the plant costs plus the value of the unserved demand.
    min_costs = rules.unit_value * total_demand - max_unit_profit * max_served

    def get_solution() -> HindsightSolution:
        best = max(games, key=lambda game: game.profit)
        upper_bound = rules.margin * total_demand.sum() - min_costs.sum()
        return HindsightSolution(best, max(best.profit, upper_bound))

    if initial.cell_count > MAX_CELLS or not total_demand.any():
        return get_solution()
    problem, site_cells = _create_location_problem(initial)
    link_count = np.isfinite(problem.transport_costs).sum()
    if link_count > MAX_LINKS:
        return get_solution()

    costs = rules.margin * total_demand - incumbent.compute_turn_profits(defer_build_costs=True)
    for turn in np.flatnonzero(costs > min_costs + 1e-6 * abs(costs))[::-1]:
        if (remaining_seconds := deadline - time.monotonic()) <= 0:
            break
        single_turn = problem._replace(
            demand=problem.demand[turn : turn + 1],
            fixed_costs=problem.fixed_costs[turn : turn + 1],
            max_builds_per_turn=turn + 1,
        )
        plant_counts, lower_bound = solve_milp(single_turn, remaining_seconds / 3)
        min_costs[turn] = max(min_costs[turn], lower_bound)
        if plant_counts is not None:
            cells = np.repeat(site_cells, plant_counts[0].astype(int)).tolist()
            games.append(_build_in_greedy_order(initial, cells))

    best, upper_bound = get_solution()
    has_gap = upper_bound - best.profit > 1e-6 * abs(upper_bound)
    remaining_seconds = deadline - time.monotonic()
    if has_gap and remaining_seconds > 0 and link_count * rules.turns <= MAX_LINKS:
        plant_counts, lower_bound = solve_milp(problem, remaining_seconds)
        min_costs = np.array([max(min_costs.sum(), lower_bound)])
        if plant_counts is not None:
            builds = np.diff(plant_counts, axis=0, prepend=0)
            actions = np.where(builds.any(1), site_cells[builds.argmax(1)], initial.wait_action)
            games.append(SitingGame(rules, initial.scenario, actions.tolist()))
    return get_solution()


def _create_location_problem(game: SitingGame) -> tuple[LocationProblem, np.ndarray]:
    """Also return the cell of each site."""
    rules, demand = game.rules, game.scenario.reshape(game.rules.turns, -1)
    coverage = np.zeros((game.cell_count, game.cell_count + 1), np.float32)  # one more for NO_CELL
    np.put_along_axis(coverage, compute_neighborhoods(game.shape, rules.reach), 1, 1)
    coverage = coverage[:, :-1] * demand.any(0)
    # A site is dominated if another covers all of its customers. Of equal sites, keep the first.
    is_superset = coverage @ coverage.T == coverage.sum(1)
    dominates = is_superset & (~is_superset.T | ~np.tri(game.cell_count, dtype=bool))
    site_cells = np.flatnonzero(~dominates.any(0))
    fixed_costs = np.full((rules.turns, len(site_cells)), float(rules.running_cost))
    fixed_costs[-1] += rules.build_cost  # every plant exists in the last turn
    problem = LocationProblem(
        demand=demand,
        transport_costs=np.where(coverage[site_cells], 0, np.inf),
        capacity=np.full(len(site_cells), rules.capacity),
        fixed_costs=fixed_costs,
        penalty=rules.unit_value,
        max_builds_per_turn=1,
        max_plants_per_site=rules.turns,
    )
    return problem, site_cells


def _build_in_greedy_order(game: SitingGame, cells: list[int]) -> SitingGame:
    while cells:
        game = game.apply_action(cells.pop(int(game.compute_gains(np.array(cells)).argmax())))
    return game.roll_out(select_greedy_action)
