"""Verdicts and estimates of `evaluate` against a simulator's true values."""

import itertools

import numpy as np
import pytest
from support.bandits import SYNTHETIC_WORLD, get_uniform_columns

import rollick
from rollick import bandits
from rollick.bandits.target_policy import CrossFittedRewardModel


@pytest.fixture(scope="module")
def greedy_columns():
    return bandits.simulate(SYNTHETIC_WORLD, bandits.EpsilonGreedy(epsilon=0.3), steps=6000).log


def test_fitted_learner_is_better_than_uniform_logging():
    log = bandits.read_log(get_uniform_columns(), user_columns=["x*"])
    assert bandits.evaluate(log).verdict == "better"


@pytest.mark.parametrize(
    "learner", [bandits.EpsilonGreedy(epsilon=0.3), bandits.Thompson()], ids=["greedy", "thompson"]
)
def test_estimates_match_the_true_value_with_and_without_positions(learner):
    model = bandits.simulate(SYNTHETIC_WORLD, learner, steps=300, k=2, seed=5).recommender
    visits = itertools.islice(SYNTHETIC_WORLD.visits(np.random.default_rng(9)), 2000)
    true_value = np.mean(
        [visit.expected_rewards[model.select_slate(visit.context, 2).items] for visit in visits]
    )
    for position in None, "":
        log = bandits.read_log(get_uniform_columns(), user_columns=["x*"], position=position)
        result = bandits.evaluate(log, model, k=2)
        for estimate in result.replay, result.ips, result.dr:
            assert estimate.value == pytest.approx(true_value, abs=estimate.high - estimate.low)
        assert result.mean_weight == pytest.approx(1, abs=0.05)


def test_uniform_policy_is_worse_than_greedy_logging(greedy_columns):
    assert bandits.evaluate(bandits.read_log(greedy_columns), "uniform").verdict == "worse"


def test_wrong_propensities_give_no_verdict(greedy_columns):
    log = bandits.read_log(greedy_columns | {"propensity": np.ones(6000)})
    result = bandits.evaluate(log, "uniform")
    assert result.verdict == "this log cannot tell"
    assert "weights average 0.17" in result.reason


def test_missing_propensities_require_assume_uniform(greedy_columns):
    columns = {name: column for name, column in greedy_columns.items() if name != "propensity"}
    with pytest.raises(rollick.Error, match="no propensities"):
        bandits.evaluate(bandits.read_log(columns), "uniform")
    assert "assumed" in str(bandits.evaluate(bandits.read_log(columns, assume_uniform=True)))


def test_multi_row_visits_without_positions_require_k():
    columns = dict(item=["m1", "m2", "m1"], click=[0, 1, 1], visit=[3, 3, 3])
    with pytest.raises(rollick.Error, match="slates or separate recommendations"):
        bandits.evaluate(bandits.read_log(columns, assume_uniform=True))


def test_holdout_and_folds_never_split_a_visit():
    times = np.random.default_rng(0).permutation(16_000)
    log = bandits.read_log(get_uniform_columns() | {"time": times})
    is_latest, is_sampled = (log.select_holdout(0.3, split, 0) for split in (None, "visit"))
    for assignment in is_latest, is_sampled, CrossFittedRewardModel(log, 0).row_folds:
        assert (assignment[::2] == assignment[1::2]).all()
    start_times = times.reshape(-1, 2).min(1)
    assert start_times[is_latest[::2]].min() > start_times[~is_latest[::2]].max()
    assert is_latest.mean() == pytest.approx(0.3)
