"""Tables of precomputed scores."""

import contextlib
import itertools
import json
import random
from pathlib import Path

import numpy as np
import pytest
from support.mutations import mutate_json
from support.nas import TERNARY_SCORES, write_score_json

import rollick
from rollick.problems import nas


def test_csv_and_json_give_same_scores():
    rollick.tables.write("t.csv", {"arch": [*TERNARY_SCORES], "score": [*TERNARY_SCORES.values()]})
    assert nas.Lookup("t.csv").scores == nas.Lookup(write_score_json()).scores


def test_random_search_baseline_matches_enumeration():
    expected = np.mean([max(pair) for pair in itertools.combinations(TERNARY_SCORES.values(), 2)])
    assert nas.Lookup(write_score_json()).baselines(trials=2, sign=1) == {
        "random search": pytest.approx(expected),
        "best in the table": 26,
    }


def test_repeated_scores_are_averaged():
    Path("scores.json").write_text(json.dumps({"0": [1, 2], "1": ["3", "4"], "2": "5"}))
    assert list(nas.Lookup("scores.json").scores.values()) == [1.5, 3.5, 5]


def test_empty_score_list_raises_error():
    Path("scores.json").write_text(json.dumps({"00": [1, 2], "01": []}))
    with pytest.raises(rollick.Error, match="scores of 01 is empty"):
        nas.Lookup("scores.json")


@pytest.mark.filterwarnings("error")
def test_mutated_json_is_read_or_raises_error():
    rng, success_count = random.Random(0), 0
    scores = {code: {"mean_acc": [i, 1]} for i, code in enumerate(("00", "01", "10", "11"))}
    for _ in range(300):
        Path("scores.json").write_text(json.dumps(mutate_json(scores, rng)))
        with contextlib.suppress(rollick.Error):
            nas.Lookup("scores.json").baselines(trials=2, sign=1)
            success_count += 1
    assert success_count
