"""Recommender files of earlier releases load, and score items as they did."""

import json

import numpy as np
import pytest
from support.helpers import TESTS_DIRECTORY

from rollick import bandits


@pytest.mark.parametrize("name", ["linucb", "logistic", "popular"])
def test_released_recommender_reproduces_recorded_scores(name):
    expected = json.loads((TESTS_DIRECTORY / "fixtures/recommenders.json").read_text())[name]
    model = bandits.load(TESTS_DIRECTORY / f"fixtures/format-5-{name}.safetensors")
    contexts = model.user_features.encode_features({"town": "b"})[None]
    scores = model.learner.score_items(model.posterior, contexts, np.random.default_rng(0), 256)
    assert scores[0].mean(0) == pytest.approx(expected, rel=1e-4)
