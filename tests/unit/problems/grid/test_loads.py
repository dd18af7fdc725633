"""Load patterns from tables and MATPOWER cases."""

from pathlib import Path

import numpy as np
import pytest
from pypower.api import case9
from pypower.idx_brch import BR_STATUS
from pypower.idx_bus import BUS_TYPE, PQ
from pypower.idx_gen import MBASE, QG
from support.grid_cases import convert_case
from support.grid_reference import write_case

import rollick
from rollick.problems import grid


@pytest.fixture
def case():
    return convert_case(case9())


def test_read_loads_keeps_power_factor_and_omitted_buses(case):
    Path("loads.csv").write_text("Forecast\n\nHour;Bus;P (MW)\nam;5;45,0\npm;7;200\npm;4;3\n")
    loads, notes = grid.read_loads(case, "loads.csv")
    assert np.array(loads["am"])[:, [4, 6]].tolist() == [[45, 100], [15, 35]]
    assert np.array(loads["pm"])[:, [3, 4, 6]].tolist() == [[3, 90, 200], [0, 30, 70]]
    assert len(notes) == 2


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"bus": [77], "pd": [1]}, "has no bus 77"),
        ({"bus": [5, 5], "pd": [1, 2]}, "bus 5 is repeated"),
        ({"load": [1], "bus": [5], "p_kw": [9]}, "'p_kw' nearly matches"),
        ({"load": [1], "bus": [5]}, "bus and pd"),
        ({"bus": [5], "Pd (%)": [90]}, "is a percentage"),
        ({"bus": [5], "pd": [1], "qd": [1], "Scenario name": ["a"]}, "nearly matches 'scenario'"),
        ({"bus": [5], "p": [1], "kvar": [2]}, "is kvar the reactive"),
    ],
)
def test_invalid_load_table_raises_error_with_cause(case, table, message):
    with pytest.raises(rollick.Error, match=message):
        grid.read_loads(case, table)


def test_read_loads_rejects_case_with_different_topology(case):
    other_case = case9()
    other_case["branch"][3, BR_STATUS] = 0
    with pytest.raises(rollick.Error, match=r"status in mpc\.branch"):
        grid.read_loads(case, write_case("other.m", other_case))


@pytest.mark.parametrize(("column", "message"), [(MBASE, "mbase in"), (QG, "qg of a generator")])
def test_read_loads_rejects_case_with_different_generator(column, message):
    pypower_case = case9()
    pypower_case["bus"][2, BUS_TYPE] = PQ
    case = convert_case(pypower_case)
    pypower_case["gen"][2, column] += 10
    with pytest.raises(rollick.Error, match=message):
        grid.read_loads(case, write_case("other.m", pypower_case))
