from pathlib import Path

import numpy as np
import pytest
from support.triage import create_ward_table

import rollick
from rollick.problems import triage
from rollick.tables.labeled import compute_stratified_ranks, read_labeled_data


@pytest.mark.extra
def test_train_stays_at_chance_on_noise_with_label_sorted_row_ids():
    noise = np.random.default_rng(0).normal(size=(6, 300))
    table = {f"n{index}": values for index, values in enumerate(noise)}
    table |= {"row": range(300), "Patient ID": range(7, 607, 2), "y": [0] * 150 + [1] * 150}
    trained = triage.train(table, "y", 2, folds=2, steps=1, seconds=0)
    assert trained.rows == 300
    assert trained.accuracy < 0.6
    assert trained.confidence < 0.6
    assert "row, Patient ID" in trained.notes[0]


def test_training_data_merges_case_variants_and_drops_counters_and_unlabeled_rows():
    values = np.random.default_rng(0).normal(size=200)
    labels = np.where(values > 0, "ill", "well").astype(object)
    labels[:3] = [labels[0].upper(), "NA", ""]
    table = {
        "no": np.delete(np.arange(1000, 1201), 7),
        "a": values,
        "b": values + 0.3 * np.sin(99 * values),
        "gene": ["AA", "Aa"] * 100,
        "y": labels,
    }
    data = read_labeled_data(table, "y")
    assert data.label.categories == ("ill", "well")
    assert len(data.labels) == 198
    assert data.columns == (("a", None), ("b", None), ("gene", ("AA", "Aa")))


def test_stratified_folds_preserve_class_proportions():
    labels = np.repeat([0, 1, 2], [100, 50, 10])
    fold_indices = (5 * compute_stratified_ranks(labels, np.random.default_rng(0))).astype(int)
    counts = np.bincount(3 * fold_indices + labels).reshape(5, 3)
    assert abs(counts - [20, 10, 2]).max() <= 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "sick"}, "no column 'sick'"),
        ({"label": "test 0"}, "test 0 has .* class"),
        ({"budget": 0.5}, "cheapest question costs 1"),
        ({"prices": {"ward": 1}}, "No price is given for test 0"),
        ({"prices": "prices.cost"}, "cheapest question costs 7.5"),
    ],
)
def test_train_rejects_invalid_argument(options, message):
    Path("prices.cost").write_text("ward: 7.50\n" + "".join(f"test_{i}:\t9.\n" for i in range(3)))
    with pytest.raises(rollick.Error, match=message):
        triage.train(create_ward_table(), **{"label": "ill"} | options)
