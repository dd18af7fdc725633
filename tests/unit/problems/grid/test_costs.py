"""Generation costs and the merit order, against values computed by hand."""

import numpy as np
import pytest
from pypower.api import case9
from pypower.idx_cost import NCOST
from support.grid_cases import create_case9_problem

import rollick


@pytest.fixture
def problem():
    gencost = [
        [2, 0, 0, 3, 0.1, 0, 7, 0, 0, 0],
        [1, 0, 0, 3, 0, 0, 100, 1000, 200, 5000],
        [2, 0, 0, 2, 30, 0, 0, 0, 0, 0],
    ]
    return create_case9_problem(case9() | {"gencost": np.array(gencost)})


def test_costs_evaluate_polynomial_and_piecewise_linear_curves(problem):
    assert problem.costs.compute_costs(np.array([10, 250, 20])) == pytest.approx([17, 7000, 600])


def test_merit_order_equalizes_marginal_costs(problem):
    # At a marginal cost of 30, generator 1 supplies 150 MW and generator 2 its first segment.
    outputs = problem.merit_order.compute_outputs(np.array(300))
    assert outputs == pytest.approx([150, 100, 50], abs=2)


def test_problem_rejects_case_without_gencost():
    case = case9()
    del case["gencost"]
    with pytest.raises(rollick.Error, match=r"a row of mpc\.gencost"):
        create_case9_problem(case)


def test_problem_rejects_gencost_row_with_too_few_parameters():
    case = case9()
    case["gencost"][1, NCOST] = 4
    with pytest.raises(rollick.Error, match=r"Row 2 of mpc\.gencost declares 4"):
        create_case9_problem(case)
