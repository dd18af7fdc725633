"""`rollick grid`."""

import json
from pathlib import Path

import pytest
from support.grid_cases import RELEASED_DISPATCHER
from support.helpers import run_command

import rollick
from rollick.tables.dependencies import TableOutput


def run_grid_command(*arguments, **options):
    return json.loads(run_command("grid", *arguments, "--json", **options).stdout)


def test_flow_reports_pypower_solution_and_violations():
    result = run_grid_command("flow", "case39")
    assert (result["slack_mw"], result["losses_mw"]) == pytest.approx((677.8711, 43.6411), abs=1e-4)
    locations = [violation["where"] for violation in result["violations"]]
    assert locations == ["bus 36", "generator 2 at bus 31", "bus 37"]


def test_simulate_reports_andes_peak_angle():
    result = run_grid_command("simulate", "case39", "--fault", "21:21-22", "--seconds", 5)
    assert result["stable"] is True
    assert result["peak_spread_deg"] == pytest.approx(115.532, abs=0.1)


def test_simulate_exits_1_if_fault_islands_grid():
    result = run_grid_command("simulate", "case39", "--fault", "2:2-30", status=1)
    assert result["status"] == "islanded"


def test_dispatch_exits_1_and_marks_insecure_pattern():
    Path("loads.csv").write_text("pattern,bus,pd,qd\n=light,5,70,20\nheavy,5,450,30\n")
    arguments = "dispatch", RELEASED_DISPATCHER, "loads.csv", "--out", "out.csv"
    result = run_grid_command(*arguments, status=1)
    assert not result["secure"] and result["patterns"]["=light"]["secure"]
    assert result["patterns"]["heavy"]["broken"]
    table = rollick.tables.read("out.csv", ["pattern", "secure"])
    assert table.numbers("secure")[0].tolist() == [1, 1, 1, 0, 0, 0]
    assert "'=light" in Path("out.csv").read_text()  # escaped, so that it is not a formula


def test_output_must_not_be_table_that_load_query_reads():
    query = "l.db#select * from loads where pd > 0"
    assert TableOutput.from_destination("./l.db#Loads").find_reader([query]) == query
    assert TableOutput.from_destination("l.db#loads_out").find_reader(["l.db#loads"]) is None
