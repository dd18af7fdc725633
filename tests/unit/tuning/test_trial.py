"""A single trial of a hyperparameter search."""

import math

import rollick
from rollick.tuning.trial import run_trial


def test_trial_below_pruning_threshold_stops_at_second_rung():
    result = run_trial("CartPole-v1", rollick.A2C(width=8), 0, {"steps": 2000}, [500] * 3)
    assert len(result.rung_returns) == 2
    assert math.isnan(result.score)
    assert not result.error
