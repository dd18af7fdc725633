"""The BD-rate, against values worked by hand."""

import numpy as np
import pytest

from rollick.problems.codec.comparison import compute_bd_rate_saving

RATES, ACCURACIES = np.array([1, 2, 4.0]), np.array([0.5, 0.6, 0.7])


def test_saving_is_75_percent_at_quarter_rate():
    assert compute_bd_rate_saving(RATES / 4, ACCURACIES, RATES, ACCURACIES) == pytest.approx(75)


def test_saving_is_50_percent_if_accuracy_gain_equals_one_doubling():
    assert compute_bd_rate_saving(RATES, ACCURACIES + 0.1, RATES, ACCURACIES) == pytest.approx(50)


def test_saving_is_nan_without_overlap():
    assert np.isnan(compute_bd_rate_saving(RATES, ACCURACIES + 0.3, RATES, ACCURACIES))
