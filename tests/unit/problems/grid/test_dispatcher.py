"""A released dispatcher for case9: rewards, optima against PYPOWER, and written cases."""

import numpy as np
import pytest
from pypower.idx_bus import VM
from pypower.idx_gen import PG, QG
from support.grid_cases import RELEASED_DISPATCHER
from support.grid_reference import is_within_limits, read_pypower_case, run_pypower_flow

import rollick
from rollick.problems import grid
from rollick.problems.grid.local_search import improve_controls

# PYPOWER's optimal power flow, which has no stability constraint
NOMINAL_OPF_COST, LIGHT_LOAD_OPF_COST = 5296.6865, 3281.093


@pytest.fixture(scope="module")
def dispatcher():
    return grid.load(RELEASED_DISPATCHER)


def test_reward_tiers_rank_secure_violated_unstable_and_diverged(dispatcher):
    controls = [[118, 93, 1, 1, 1], [80, 93, 1, 1, 1], [10, 10, 1, 1, 1], [200, 93, 1, 1, 1]]
    loads = dispatcher.problem.scale_loads(np.array([1, 1, 1, 1, 9])[:, None])
    result = dispatcher.problem.evaluate_controls(loads, np.array([*controls, controls[0]]))
    assert result.secure.tolist() == [True, True, False, False, False]
    assert np.floor(result.reward).tolist() == [0, 0, -1, -2, -3]
    assert result.cost[0] < result.cost[1] and result.reward[0] > result.reward[1]


def test_search_matches_optimal_power_flow_if_no_fault_binds(dispatcher):
    problem, loads = dispatcher.problem, dispatcher.problem.scale_loads(0.7)
    start = problem.evaluate_controls(loads, np.array([200, 10, 0.9, 1.1, 1]))
    result = improve_controls(problem, loads, start, 25)
    assert result.secure and result.cost == pytest.approx(LIGHT_LOAD_OPF_COST, rel=2e-4)


def test_released_policy_proposes_recorded_controls(dispatcher):
    controls = dispatcher.propose_controls(dispatcher.problem.scale_loads(1)).controls
    assert controls == pytest.approx([118.065, 93.427, 0.99453, 1.01146, 1.01619], rel=1e-4)


def test_dispatch_is_secure_near_opf_cost_if_fault_binds(dispatcher):
    problem, loads = dispatcher.problem, dispatcher.problem.scale_loads(1)
    economic = problem.evaluate_controls(loads, problem.compute_economic_controls(loads))
    assert not economic.simulation.stable.all()
    dispatch = dispatcher.dispatch(loads)
    assert dispatch.secure and dispatch.sturdy
    assert NOMINAL_OPF_COST < dispatch.cost < 1.005 * NOMINAL_OPF_COST


def test_written_case_reproduces_dispatch_in_pypower(dispatcher):
    loads = dispatcher.problem.scale_loads(1)
    dispatch = dispatcher.dispatch(loads)
    grid.write_dispatches("out.m", {"1": dispatch})
    solved = run_pypower_flow(read_pypower_case("out.m"))
    assert is_within_limits(solved)
    outputs = [[generator["pg_mw"], generator["qg_mvar"]] for generator in dispatch.generators]
    np.testing.assert_allclose(outputs, solved["gen"][:, [PG, QG]], atol=1e-5)
    assert dispatch.margins["voltage_pu"] == pytest.approx(1.1 - solved["bus"][:, VM].max())
    written_loads = grid.read_loads(dispatcher.problem.case, "out.m").loads["1"]
    assert written_loads.pd.tolist() == loads.pd.tolist()


@pytest.mark.parametrize(
    ("load_factor", "statuses"), [(2.3, ["unstable", "violated"]), (9, ["diverged"])]
)
def test_overloaded_grid_is_not_reported_secure(dispatcher, load_factor, statuses):
    dispatch = dispatcher.dispatch(dispatcher.problem.scale_loads(load_factor))
    assert not dispatch.secure and dispatch.status in statuses and dispatch.broken
    with pytest.raises(rollick.Error, match="not secure"):
        grid.write_dispatches("out.m", {"1": dispatch})


def test_dispatch_rejects_loads_of_wrong_shape(dispatcher):
    with pytest.raises(rollick.Error, match="for all 9 buses"):
        dispatcher.dispatch(([1], [2]))


def test_policy_loader_rejects_dispatcher_file():
    with pytest.raises(rollick.Error, match="a dispatcher"):
        rollick.load(RELEASED_DISPATCHER)
