"""Validation of dispatch problems."""

import pytest
from pypower.api import case9
from pypower.idx_gen import PMAX, PMIN, QMAX, QMIN
from support.grid_cases import create_case9_problem

import rollick


def test_problem_rejects_dispatchable_load_with_power_factor():
    case = case9()
    case["gen"][2, [PMIN, PMAX, QMIN, QMAX]] = -90, 0, -30, 0
    with pytest.raises(rollick.Error, match="Generator 3 is a dispatchable load"):
        create_case9_problem(case)
