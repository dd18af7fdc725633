"""Static limits, against PYPOWER and closed-form solutions of a two-bus system."""

import numpy as np
import pytest
from pypower.api import case9
from pypower.idx_bus import BUS_TYPE, PQ
from pypower.idx_gen import PC1, PG, QC2MAX, QG
from support.grid_cases import TWO_BUS_CASE, convert_case, parse_case
from support.grid_reference import compute_capability_excess, run_pypower_flow

from rollick.problems import grid

LINE_ANGLE = np.arcsin(0.8 * 0.3)


def find_violations(case):
    return grid.violations(case, grid.power_flow(case))


def test_violations_reports_apparent_power_above_rating():
    expected_mva = pytest.approx(100 * abs(np.exp(1j * LINE_ANGLE) - 1) / 0.3)
    assert find_violations(parse_case()) == [("flow", "line 1-2", expected_mva, 50)]


def test_violation_keeps_all_digits_of_long_bus_number():
    text = TWO_BUS_CASE.replace("; 2, 2,", "; 1000002, 2,").replace("  2 80", "  1000002 80")
    case = parse_case(text.replace("[1 2 0", "[1 1000002 0"))
    assert find_violations(case)[0].where == "line 1-1000002"


@pytest.mark.parametrize(
    ("limits", "violated_limits"),
    [("-10 10", [-10]), ("0 20", [0]), ("-360 -20", [-20]), ("-15 0", []), ("0 0", [])],
)
def test_violations_reports_angle_difference_outside_limits(limits, violated_limits):
    case = parse_case(TWO_BUS_CASE.replace("50 0 0 0 0 1", f"0 0 0 0 0 1 {limits}"))
    angle = pytest.approx(-np.degrees(LINE_ANGLE))
    assert find_violations(case) == [("angle", "line 1-2", angle, x) for x in violated_limits]


def create_case9_with_curve(curve, generators=(0, 1, 2)):
    """Generator 2 supplies 163 MW, and 14.5 MVAr in the power flow."""
    case = case9()
    case["gen"] = case["gen"][list(generators)].astype(float)
    case["gen"][1, PC1 : QC2MAX + 1] = curve
    return case


@pytest.mark.parametrize(
    ("curve", "violated_limits"),
    [
        ((0, 200, -300, 163, -300, -37), [0]),
        ((0, 200, -113, 300, 87, 300), [50]),
        ((0, 200, -300, 300, -50, 50), []),
    ],
)
def test_capability_curve_violations_match_pypower(curve, violated_limits):
    case = create_case9_with_curve(curve)
    solved = run_pypower_flow(case)
    assert (compute_capability_excess(solved) > 0).sum() == len(violated_limits)
    qg = pytest.approx(solved["gen"][1, QG])
    expected = [("reactive power", "bus 2", qg, pytest.approx(x)) for x in violated_limits]
    assert find_violations(convert_case(case)) == expected


def test_capability_curve_limits_real_power_at_fixed_qg():
    case = create_case9_with_curve((0, 200, -300, 200, -300, 0), generators=(0, 1, 2, 1))
    case["bus"][1, BUS_TYPE], case["gen"][[1, 3], QG], case["gen"][3, PG] = PQ, (50, -40), 10
    assert find_violations(convert_case(case)) == [("real power", "generator 2 at bus 2", 163, 150)]


def test_capability_curve_limits_real_power_where_its_lines_cross():
    # The second generator at the bus has enough reactive range for both.
    case = create_case9_with_curve((0, 100, -150, 150, -50, 50), generators=(0, 1, 2, 1))
    case["gen"][3, PG] = 10
    assert find_violations(convert_case(case)) == [("real power", "generator 2 at bus 2", 163, 150)]
