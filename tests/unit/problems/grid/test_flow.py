"""The AC power flow, against PYPOWER and closed-form solutions."""

import jax
import numpy as np
import pytest
from pypower.api import case39, case118
from pypower.idx_brch import BR_STATUS, PF, PT, QF, QT, SHIFT, TAP
from pypower.idx_bus import BS, BUS_TYPE, GS, NONE, PQ, VA, VM
from pypower.idx_gen import GEN_STATUS, PG
from support.grid_cases import convert_case, parse_case
from support.grid_reference import run_pypower_flow

import rollick
from rollick.problems import grid


def create_irregular_case():
    """Add phase shifters, shunts, shared buses, outages and unsorted bus numbers to case39."""
    case = case39()
    bus, gen, branch = case["bus"], case["gen"], case["branch"]
    branch[[3, 20], SHIFT], branch[3, TAP], branch[6, BR_STATUS] = (4, -3), 1.02, 0
    bus[[4, 8], GS], bus[[4, 8], BS], bus[33, BUS_TYPE], gen[0, GEN_STATUS] = 5, 30, PQ, 0
    case["bus"] = np.vstack([bus, [77, NONE, 50, 5, *bus[0, 4:]]])[::-1]
    case["branch"] = np.vstack([branch, [77, 3, *branch[0, 2:]], branch[9]])
    case["gen"] = np.vstack([gen, [31, 60, *gen[1, 2:]], [33, 80, *gen[3, 2:]]])
    del case["gencost"]
    return case


@pytest.mark.parametrize("create_case", [case118, create_irregular_case])
def test_power_flow_matches_pypower(create_case):
    flow, expected = grid.power_flow(convert_case(create_case())), run_pypower_flow(create_case())
    bus, branch = expected["bus"], expected["branch"]
    voltage = bus[:, VM] * np.exp(1j * np.radians(bus[:, VA])) * (bus[:, BUS_TYPE] != NONE)
    np.testing.assert_allclose(flow.voltage, voltage, atol=1e-7)
    np.testing.assert_allclose(flow.pg, expected["gen"][:, PG], atol=1e-5)
    lines = branch[:, [PF, PT]] + 1j * branch[:, [QF, QT]]
    np.testing.assert_allclose(flow.lines, lines.T, atol=1e-5)


def test_power_flow_does_not_recompile_for_new_set_points(caplog):
    grid.power_flow(case := parse_case())
    case.gen.pg[1] = 50
    with jax.log_compiles():
        assert grid.power_flow(case).angle[1] == pytest.approx(np.arcsin(0.5 * 0.3))
    assert "Compiling" not in caplog.text


def test_power_flow_uses_modified_branch_reactance():
    grid.power_flow(case := parse_case())
    case.branch.x[0] = 0.6
    assert grid.power_flow(case).angle[1] == pytest.approx(np.arcsin(0.8 * 0.6))


def test_power_flow_rejects_point_of_wrong_shape():
    case = grid.read_case("case39")
    with pytest.raises(rollick.Error, match="finite pd and qd for 39"):
        grid.power_flow(case, case.point._replace(pd=[1, 2]))
