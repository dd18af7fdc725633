"""Training rows are recognized in any order, and independent rows are not mistaken for them."""

import numpy as np
import pytest
from support.bandits import select_rows

import rollick
from rollick import bandits

ROW_COUNT = 2000
IDENTIFIERS = "features", "time", "visit", "returning users"


def shuffle_rows(rows):
    return np.random.default_rng(1).permutation(rows)


def create_noise_columns(identifier, seed=0, row_count=ROW_COUNT, is_deterministic=False):
    """Clicks are independent of everything. Times and visit ids restart at 0 in every log."""
    rng = np.random.default_rng(seed)
    columns = {
        "item": np.arange(row_count) % 5 if is_deterministic else rng.integers(5, size=row_count),
        "click": 1 * (rng.random(row_count) < 0.2),
        "propensity": np.full(row_count, 0.2),
        "x": rng.integers(3, size=row_count),
    }
    if identifier == "features":
        columns["x"] = rng.normal(size=row_count)
    elif identifier == "returning users":
        columns["x"] = rng.integers(2 * ROW_COUNT, size=row_count)
    elif identifier:
        columns[identifier] = np.arange(row_count)
    return columns


def read_rows(columns, rows=slice(None)):
    return bandits.read_log(select_rows(columns, rows), user_columns=["x"])


@pytest.mark.parametrize("identifier", [None, *IDENTIFIERS])
def test_reordered_or_filtered_training_log_is_rejected(identifier):
    columns = create_noise_columns(identifier)
    bandits.fit(read_rows(columns)).save("model")
    model = bandits.load("model")
    for rows in (
        np.arange(ROW_COUNT)[::-1],
        shuffle_rows(ROW_COUNT),
        np.argsort(columns["item"]),
        shuffle_rows(ROW_COUNT)[:1900],
        np.flatnonzero(columns["item"] < 3),
    ):
        log = read_rows(columns, rows)
        with pytest.raises(rollick.Error, match="trained on this log"):
            bandits.evaluate(log, model)
        assert model.learn(log) == 0


@pytest.mark.parametrize("identifier", IDENTIFIERS)
def test_shuffled_overlapping_window_is_split_into_old_and_new_rows(identifier):
    columns = create_noise_columns(identifier, row_count=3000)
    model = bandits.fit(read_rows(columns, slice(ROW_COUNT)))
    rows = shuffle_rows(np.arange(1000, 3000))
    is_matched = model.find_training_rows(read_rows(columns, rows))
    # Of returning users' old rows, 5% have an identical new row, and half of those lose the match.
    assert is_matched[rows < ROW_COUNT].mean() > (
        0.96 if identifier == "returning users" else 0.999
    )
    # A returning user who sees the same item again cannot be told from the training row.
    assert is_matched[rows >= ROW_COUNT].mean() <= (0.1 if identifier == "returning users" else 0)


def test_short_training_log_is_recognized():
    columns = create_noise_columns("time", row_count=20)
    assert bandits.fit(read_rows(columns)).learn(read_rows(columns, shuffle_rows(20))) == 0


def test_shuffled_log_with_late_clicks_and_renumbered_visits_is_recognized():
    columns = create_noise_columns("features") | {"visit": np.arange(ROW_COUNT)}
    model = bandits.fit(read_rows(columns))
    exported = select_rows(columns, shuffle_rows(ROW_COUNT)) | {"visit": np.arange(ROW_COUNT)}
    exported["click"][:30] = 1
    assert model.learn(read_rows(exported)) == 0


@pytest.mark.parametrize("is_deterministic", [False, True])
@pytest.mark.parametrize("identifier", [None, *IDENTIFIERS])
def test_independent_logs_are_learned_in_full(identifier, is_deterministic):
    model = bandits.fit(read_rows(create_noise_columns(identifier, 0, ROW_COUNT, is_deterministic)))
    for seed, row_count in enumerate([ROW_COUNT, 1, 30, 300, 5000], 1):
        log = read_rows(create_noise_columns(identifier, seed, row_count, is_deterministic))
        assert model.learn(log) == row_count


def test_identical_five_row_logs_with_restarting_ids_count_as_independent():
    columns = create_noise_columns("visit", row_count=5)
    model = bandits.fit(read_rows(create_noise_columns("visit", seed=1)))
    assert (model.learn(read_rows(columns)), model.learn(read_rows(columns))) == (5, 5)
