"""Propensities, updates, saving and argument validation of `Recommender`."""

import collections
from pathlib import Path

import numpy as np
import pytest
from support.bandits import train_online

import rollick
from rollick import bandits
from rollick.bandits.learners import LEARNERS


@pytest.mark.parametrize("name", ["linucb", "thompson", "popular", "random"])
def test_inverse_propensities_average_one_for_each_slot_and_item(name):
    learner = LEARNERS[name](**{"epsilon": 0.3} if name != "random" else {})
    model, _ = train_online(learner, has_item_features=True, row_count=20)
    averages, slate_count = collections.Counter(), 2500
    for _ in range(slate_count):
        slate = model.recommend([1, 0], 2, among=[3, 0, 2])
        for slot, (item, propensity) in enumerate(zip(*slate, strict=True)):
            averages[slot, item] += 1 / propensity / slate_count
    assert list(averages.values()) == pytest.approx([1] * 6, abs=0.2)


@pytest.fixture
def shop():
    items = {"hat": {"price": 5, "kind": "warm"}, "fan": {"price": 9, "kind": "cool"}}
    model = bandits.Recommender(items, context=1)
    for _ in range(30):
        model.update([-1], {"hat": 1, "fan": 0})
        model.update([1], {"fan": 1})
        model.update([1], {"hat": False})
    return model


def test_update_ignores_omitted_items(shop):
    assert shop.diagnostics()["impressions"] == 120


def test_new_items_are_scored_by_their_features(shop):
    shop.add_items({"scarf": {"kind": "warm"}, "ice": {"Kind": "cool", "price": 8}})
    means = shop.posterior.predict_means(np.array([[1, -1], [1, 1]]))
    assert means[0, 2] > means[0, 3] + 0.3
    assert means[1, 3] > means[1, 2] + 0.3


def test_shrinkage_outweighs_one_click_on_a_rare_item():
    items = np.repeat(np.arange(21), [4] + [3000] * 20)
    clicks = np.random.default_rng(0).random(len(items)) < np.where(items == 7, 0.02, 0.005)
    clicks[0] = True
    log = bandits.read_log(dict(item=items, click=clicks))
    assert bandits.fit(log, bandits.LinUCB(epsilon=0)).recommend().items == ["7"]


@pytest.mark.parametrize("name", ["linucb", "popular"])
def test_loaded_model_continues_like_the_original(name):
    model, _ = train_online(LEARNERS[name](), has_item_features=False)
    model.add_items(["new"])
    model.save("model")
    loaded, model.rng = bandits.load("model", seed=1), np.random.default_rng(1)
    for recommender in model, loaded:
        recommender.update([1, 2], {"new": 1, 2: 0})
    assert loaded.recommend([1, 2], 5) == model.recommend([1, 2], 5)


INVALID_CALLS = {
    "takes 2 finite numbers": lambda model: model.recommend([1]),
    "finite numbers, ideally": lambda model: model.update([1, np.nan], {0: 1}),
    "no item 9": lambda model: model.update([1, 1], {0: 1, 9: 1}),
    "A reward must be": lambda model: model.update([1, 1], {0: 1, 1: np.inf}),
    "rewards must be a dict": lambda model: model.update([1, 1], [1]),
    "k must be .* from 1 to 4": lambda model: model.recommend([1, 1], 5),
    r"takes 2 .* not \[1\]": lambda model: model.add_items({"a": [1, 2], "b": [1]}),
    "from 0 to 1, not 2": lambda _: bandits.Recommender(2, bandits.LogisticThompson()).update(
        None, {0: 2}
    ),
    "model is too large": lambda _: bandits.Recommender(1000, context=1000),
    "has no setting 'alpha'": lambda _: bandits.LinUCB(alpha=1),
    "rollick.bandits.load": lambda _: rollick.load("model"),
    "cut off|is truncated": lambda _: bandits.load("partial"),
}


@pytest.mark.parametrize("message", INVALID_CALLS)
def test_invalid_call_raises_and_leaves_the_model_unchanged(message):
    model, _ = train_online(bandits.LinUCB(), has_item_features=True)
    model.save("model")
    Path("partial").write_bytes(Path("model").read_bytes()[:-1])
    with pytest.raises(rollick.Error, match=message):
        INVALID_CALLS[message](model)
    model.save("after")
    assert Path("after").read_bytes() == Path("model").read_bytes()
