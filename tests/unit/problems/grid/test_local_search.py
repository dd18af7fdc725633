"""The SQP search on modified versions of case9, verified with PYPOWER."""

import numpy as np
import pytest
from pypower.api import case9, ppoption, runopf
from pypower.idx_brch import ANGMAX, ANGMIN, BR_X
from pypower.idx_bus import VA
from pypower.idx_cost import COST
from pypower.idx_gen import PC1, PG, QC2MAX
from support.grid_cases import create_case9_problem
from support.grid_reference import compute_capability_excess, read_pypower_case, run_pypower_flow

from rollick.problems import grid
from rollick.problems.grid.local_search import search_without_agent

# Per generator: the breakpoint in MW, and the marginal costs below and above it.
BREAKPOINTS = (100, 20, 30), (130, 10, 60), (200, 5, 50)


def search_and_write_case(pypower_case):
    """Return the dispatch at nominal load, after writing it to out.m. The fault does not bind."""
    problem = create_case9_problem(pypower_case, clear=0.02, seconds=0.5)
    loads = problem.scale_loads(1)
    result = search_without_agent(problem, loads, 25)
    dispatch = grid.Dispatch.from_evaluation(problem, loads, result, None)
    grid.write_dispatches("out.m", {"1": dispatch})
    return dispatch


def test_search_converges_to_cost_breakpoint_and_angle_limit():
    case = case9()
    case["gencost"] = np.array(
        [
            [1, 0, 0, 3, 0, 0, mw, mw * below, 300, mw * below + (300 - mw) * above]
            for mw, below, above in BREAKPOINTS
        ]
    )
    case["branch"][3, [ANGMIN, ANGMAX]] = -2, 2  # the only line of generator 3
    search_and_write_case(case)
    solved = run_pypower_flow(read_pypower_case("out.m"))
    assert solved["bus"][2, VA] - solved["bus"][5, VA] == pytest.approx(1.995, abs=0.005)
    assert solved["gen"][1, PG] == pytest.approx(130, abs=0.01)


def test_search_restarts_from_case_set_points_if_merit_order_diverges():
    case = case9()
    case["branch"][3, BR_X], case["gencost"][2, COST : COST + 2] = 0.45, (0.001, 0.1)
    problem = create_case9_problem(case, clear=0.05, seconds=1)
    loads = problem.scale_loads(1)
    economic = problem.evaluate_controls(loads, problem.compute_economic_controls(loads))
    assert not economic.simulation.flow.converged
    assert search_without_agent(problem, loads, 0).secure


def test_search_matches_pypower_opf_with_binding_capability_curve():
    case = case9()
    case["gen"] = case["gen"].astype(float)
    case["gen"][1, PC1 : QC2MAX + 1] = 0, 110, -100, 100, -5, 5
    dispatch = search_and_write_case(case)
    assert (
        -0.005
        < compute_capability_excess(run_pypower_flow(read_pypower_case("out.m"))).max()
        <= 1e-6
    )
    optimum = runopf(case, ppoption(VERBOSE=0, OUT_ALL=0))
    assert optimum["success"] and dispatch.cost == pytest.approx(optimum["f"], rel=1e-3)
