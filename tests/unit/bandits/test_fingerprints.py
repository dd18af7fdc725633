"""A recommender recognizes the rows that it was trained on."""

import numpy as np
import pytest
from support.bandits import get_uniform_columns, select_rows

import rollick
from rollick import bandits


def read_prefix(row_count):
    return bandits.read_log(select_rows(get_uniform_columns(), slice(row_count)))


def read_events(*row_ranges, **options):
    """Return the concatenated rows as an event log whose last row is a click."""
    columns = select_rows(get_uniform_columns(), np.r_[row_ranges])
    columns["reward"][-1] = 1
    return bandits.read_log(columns, **options)


def test_evaluate_excludes_training_rows():
    model = bandits.fit(read_prefix(600))
    with pytest.raises(rollick.Error, match="trained on this log"):
        bandits.evaluate(read_prefix(600), model)
    assert bandits.evaluate(read_prefix(1000), model).rows == 400


def test_learn_skips_training_rows():
    model, extended_log = bandits.fit(read_prefix(600)), read_prefix(1000)
    assert (model.learn(extended_log), model.learn(extended_log)) == (400, 0)
    np.testing.assert_allclose(model.posterior.gram, bandits.fit(extended_log).posterior.gram)


def test_training_rows_are_found_in_concatenated_and_rolling_logs_with_late_clicks():
    model = bandits.fit(read_events(slice(600), rewarded=1))
    assert model.learn(read_events(slice(600, 1000), like=model)) == 400
    assert bandits.evaluate(read_events(slice(1400), like=model), model).rows == 400
    assert bandits.evaluate(read_events(slice(700, 1200), 705, like=model), model).rows == 200
    assert model.learn(read_events(slice(1000, 1100), slice(1000), like=model)) == 100
