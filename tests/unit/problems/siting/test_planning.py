"""Plans, against values computed by hand and exhaustive search."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import linprog
from support.siting import EQUATOR_TOWNS, KM_PER_DEGREE

import rollick
from rollick.problems import siting


def plan_towns(towns=EQUATOR_TOWNS, **costs):
    return siting.plan(towns, siting.Costs(build_cost=500, **costs))


def test_plan_serves_nearby_town_from_shared_plant():
    plan = plan_towns()
    assert plan.open == [0, 2] and plan.gap == 0
    assert plan.cost == pytest.approx(1000 + KM_PER_DEGREE)
    assert plan.deliveries() == {"plant": [*"aac"], "customer": [*"abc"], "amount": [2, 1, 1]}


def test_plan_opens_plant_for_each_town_out_of_reach():
    assert plan_towns(reach=100).cost == 1500


def test_plan_pays_penalty_for_demand_beyond_capacity():
    plan = plan_towns(capacity=2.5, penalty=400)
    assert plan.cost == pytest.approx(500 + KM_PER_DEGREE / 2 + 1.5 * 400)
    assert plan.unserved == 1.5


def test_plan_opens_no_plant_if_penalty_is_cheaper():
    assert plan_towns(penalty=1).open == []


def test_plan_raises_error_if_capacity_is_insufficient():
    with pytest.raises(rollick.Error, match="No plan serves all"):
        siting.plan(EQUATOR_TOWNS, siting.Costs(capacity=1))


@pytest.mark.parametrize(("demand", "cost"), [([2, 1, 0], 500 + KM_PER_DEGREE), ([0, 0, 0], 0)])
def test_plan_ignores_towns_without_demand(demand, cost):
    assert plan_towns(EQUATOR_TOWNS | {"demand": demand}, reach=200).cost == pytest.approx(cost)


def solve_exhaustively(capacity, build_costs, demand, assignment_costs):
    def compute_cost(sites):
        capacity_constraints = np.kron(np.eye(len(sites)), demand), capacity[sites]
        demand_constraints = np.tile(np.eye(len(demand)), len(sites)), np.ones(len(demand))
        objective = assignment_costs[sites].ravel()
        result = linprog(objective, *capacity_constraints, *demand_constraints)
        return build_costs[sites].sum() + result.fun if result.success else np.inf

    subsets = (x for size in range(1, 6) for x in itertools.combinations(range(5), size))
    return min(compute_cost([*sites]) for sites in subsets)


@pytest.mark.parametrize("seed", range(4))
def test_plan_matches_exhaustive_search_at_any_cost_scale(seed):
    rng, scale = np.random.default_rng(seed), 10.0 ** (3 * seed - 5)
    capacity, build_costs = rng.integers(20, 60, 5), rng.integers(0, 90, 5)
    demand, costs = rng.integers(1, 20, 8), rng.integers(1, 60, (5, 8))
    rows = [[5, 8], *np.c_[capacity, scale * build_costs], *np.c_[demand, scale * costs.T]]
    Path("cap.txt").write_text(
        "\n".join(" ".join(f"{x:.12f}".rstrip("0").rstrip(".") for x in row) for row in rows)
    )
    optimum = scale * solve_exhaustively(capacity, build_costs, demand, costs)
    plan = siting.plan("cap.txt")
    assert plan.cost == pytest.approx(optimum, rel=1e-6) and plan.gap == 0
    assert (plan.amounts.sum(1) <= capacity + 1e-6).all()
    timed_out = siting.plan("cap.txt", seconds=0)
    assert timed_out.bound <= optimum * (1 + 1e-6) and timed_out.cost >= optimum * (1 - 1e-6)
