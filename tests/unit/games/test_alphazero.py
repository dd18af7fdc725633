"""The targets and the loss of AlphaZero, against values worked by hand."""

import numpy as np
import pytest
from support.games import Nim

from rollick.games.alphazero import TrainingExamples, compute_lambda_returns, compute_loss
from rollick.games.game import UNKNOWN


def test_lambda_returns_match_hand_computed_values():
    # A win after two moves, an exploratory move, and a game that the iteration truncates.
    values = np.float32([[0.2], [0.4], [0.1], [-0.3], [0.6]])
    results = np.float32([[UNKNOWN], [-1], [UNKNOWN], [UNKNOWN], [UNKNOWN]])
    is_exploratory = np.array([[False], [False], [True], [False], [False]])
    expected = [(0.2 - 0.7) / 2, (0.4 + 1) / 2, 0.1, (-0.3 - 0.6) / 2, 0.6]
    returns = compute_lambda_returns(values, results, is_exploratory, 0.5)
    np.testing.assert_allclose(returns.ravel(), expected, rtol=1e-5)


def test_loss_matches_hand_computed_value():
    def predict_constant(planes):
        return np.log(np.float32([[1, 3, 4]])), np.arctanh(np.float32([0.6]))

    # A pile of 2 masks the third move, so the policy is (1/4, 3/4). The win probability is 0.8.
    examples = TrainingExamples(np.int32([2]), np.float32([[0.5, 0.5, 0]]), np.float32([0.5]))
    loss, metrics = compute_loss(predict_constant, Nim(), examples)
    policy_loss = -(0.5 * np.log(0.25) + 0.5 * np.log(0.75))
    value_cross_entropy = -(0.75 * np.log(0.8) + 0.25 * np.log(0.2))
    assert loss == pytest.approx(policy_loss + 2 * value_cross_entropy, rel=1e-5)
    assert metrics["value_loss"] == pytest.approx(0.01, rel=1e-4)
