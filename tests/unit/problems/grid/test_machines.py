"""Tables of machine parameters."""

import re
from pathlib import Path

import numpy as np
import pytest
from pypower.api import case9, case39
from pypower.idx_gen import GEN_STATUS, MBASE
from support.grid_cases import CASE9_MACHINES, convert_case, parse_case

import rollick
from rollick.problems import grid


@pytest.mark.parametrize(
    "header",
    [
        "Bus,H,xd,x'd,D,mBase",
        "bus,h,xd,xd',d,Sn (MVA)",
        "bus,H (s),Xd'' (pu),Xd' (pu),Damping [pu],Rated MVA",
    ],
)
def test_read_machines_accepts_common_column_names(header):
    Path("machines.csv").write_text(f"Machines\n{header}\n1,5,2,0.2,1,200\n2,5,2,0.3,0,100\n")
    machines = grid.read_machines(parse_case(), "machines.csv")
    assert np.array(machines).tolist() == [[1, 2], [10, 5], [0.1, 0.3], [2, 0]]


@pytest.mark.parametrize(
    ("inertia", "message"), [(1, "bus 31 has a generator in service"), (0, "h on row 1 must be")]
)
def test_invalid_machine_table_raises_error_with_cause(inertia, message):
    with pytest.raises(rollick.Error, match=message):
        grid.read_machines(grid.read_case("case39"), {"bus": [30], "h": [inertia], "xd": [1]})


def create_case39_on_1000_mva():
    case = case39()
    case["gen"][:, MBASE] = 1000
    return convert_case(case)


def test_machine_table_defaults_to_mbase():
    expected = grid.read_machines(grid.read_case("case39"))  # on 100 MVA
    table = {"bus": expected.buses, "h": expected.inertia / 10, "xd": expected.reactance * 10}
    np.testing.assert_allclose(grid.read_machines(create_case39_on_1000_mva(), table), expected)


def test_machine_table_on_system_base_needs_mva_if_mbase_differs():
    case, expected = create_case39_on_1000_mva(), grid.read_machines(grid.read_case("case39"))
    table = {"bus": expected.buses, "h": expected.inertia, "xd": expected.reactance}
    with pytest.raises(rollick.Error, match="Add a column mva"):
        grid.read_machines(case, table)
    np.testing.assert_allclose(grid.read_machines(case, table | {"mva": [100] * 10}), expected)


def test_machine_base_sums_mbase_of_generators_in_service():
    case = case9()
    case["gen"] = case["gen"][[0, 1, 2, 2, 2]]
    case["gen"][:, MBASE], case["gen"][4, GEN_STATUS] = (0, 50, 150, 250, 900), 0
    table = {"bus": [3, 1, 2], "h": [5] * 3, "xd": [0.2] * 3, "d": [1] * 3}
    expected = [[3, 1, 2], [20, 5, 2.5], [0.05, 0.2, 0.4], [4, 1, 0.5]]
    np.testing.assert_allclose(grid.read_machines(convert_case(case), table), expected)


def test_shared_bus_with_default_mbase_needs_mva():
    case = case9()
    case["gen"] = case["gen"][[0, 1, 2, 2]]
    with pytest.raises(rollick.Error, match="at bus 3 all have the default mBase"):
        grid.read_machines(convert_case(case), CASE9_MACHINES)


def test_read_machines_converts_percent_and_kva():
    table = {"bus": [1, 2], "H (MWs/MVA)": [5, 5], "xd (%)": [20, 30], "Rating (kVA)": [2e5, 1e5]}
    expected = [[1, 2], [10, 5], [0.1, 0.3], [0, 0]]
    np.testing.assert_allclose(grid.read_machines(parse_case(), table), expected)


@pytest.mark.parametrize(
    "header",
    [
        "xd' (ohm)", "xd' (pu on 100 MVA)", "xdp_percent", "Transient reactance", "D (MW/Hz)",
        "damping coefficient", "dampng", "Rating", "S_kVA", "Sn (MW)",
    ],
)  # fmt: skip
def test_read_machines_rejects_unsupported_unit_or_near_match(header):
    with pytest.raises(rollick.Error, match=re.escape(header)):
        grid.read_machines(parse_case(), {"bus": [1, 2], "h": [5, 5], "xd": [2, 2], header: [1, 1]})


def test_read_machines_ignores_parameters_of_detailed_models():
    unused = dict.fromkeys(["xd''", "xq", "T'd0 (s)", "ra", "Base kV", "Qmax (MVAr)"], (9, 9))
    table = {"bus": [1, 2], "h": [5, 5], "xd": [0.2, 0.3]} | unused
    assert grid.read_machines(parse_case(), table).reactance.tolist() == [0.2, 0.3]
