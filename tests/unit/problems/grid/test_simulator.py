"""Transient stability, against ANDES and the equal-area criterion."""

from pathlib import Path

import numpy as np
import pytest
from pypower.api import case9
from support.grid_cases import convert_case, parse_case
from support.grid_reference import simulate_with_andes

import rollick
from rollick.problems import grid


def test_batch_with_diverged_sample_matches_andes_peak_angles():
    case, faults = grid.read_case("case39"), ["16:16-17", "21:21-22", "29:28-29"]
    scale = np.r_[1, 5, np.full(68, 0.8)][:, None]
    pd, qd, pg, vg = case.point
    point = grid.Point(pd * scale, qd * scale, pg * scale, vg)
    result = grid.Simulator(case, faults, seconds=5).run(point)
    assert result.flow.converged.tolist() == [True, False, *[True] * 68]
    assert result.stable[:3].tolist() == [[True, True, False], [False] * 3, [True] * 3]
    assert result.peak_spread_deg[0, :2] == pytest.approx([129.526, 115.532], abs=0.1)
    np.testing.assert_allclose(result.peak_spread_deg[-1], result.peak_spread_deg[2])


def test_swing_curves_of_case9_match_andes(tmp_path):
    Path("machines.csv").write_text(
        "Bus;H;xd;damping;MVA\n1;9,55;0,15;2;247,5\n2;3,33;0,23;0;192\n3;2,35;0,232;9;128\n"
    )
    case = convert_case(case9())
    machines = grid.read_machines(case, "machines.csv")
    assert machines.inertia == pytest.approx([23.64, 6.4, 3.01], abs=0.01)
    times, angles = grid.Simulator(case, ["8:8-9"], machines, seconds=1.5).curves()
    andes_times, andes_angles, _ = simulate_with_andes(
        case.name, machines, 8, (8, 9), 0.1, 1.5, 0.004, tmp_path
    )
    for actual, expected in zip(np.diff(angles[0]).T, np.diff(andes_angles).T, strict=True):
        np.testing.assert_allclose(actual, np.interp(times, andes_times, expected), atol=0.5)
    assert np.ptp(np.diff(andes_angles), 0).max() > 60


def test_critical_clearing_time_matches_equal_area_criterion():
    case = parse_case()
    machines = grid.read_machines(case, {"bus": [1, 2], "h": [1e9, 5], "xd": [1e-7, 0.2]})
    terminal_voltage = np.exp(1j * np.arcsin(0.8 * 0.3))
    initial_angle = np.angle(terminal_voltage + 0.2 * (terminal_voltage - 1) / 0.3)
    critical_angle = np.arccos(
        (np.pi - 2 * initial_angle) * np.sin(initial_angle) - np.cos(initial_angle)
    )
    expected = (4 * 5 * (critical_angle - initial_angle) / (100 * np.pi * 0.8)) ** 0.5
    simulator = grid.Simulator(case, "2", machines, seconds=2, reactance=0, frequency=50)
    assert simulator.critical_clearing() == pytest.approx([expected - 0.0005], abs=0.001)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("21-22", "such as 21:21-22"),
        ("99:21-22", "there is no bus 99"),
        ("21:21-22/2", "no such line"),
    ],
)
def test_invalid_fault_raises_error_with_cause(fault, message):
    with pytest.raises(rollick.Error, match=message):
        grid.Simulator(grid.read_case("case39"), [fault])
