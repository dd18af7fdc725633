"""Logs and trained recommenders for the bandit tests."""

import functools
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from rollick import bandits

FOUR_ROW_FEEDBACK = dict(click=[1, 0, 1, 0], propensity=[0.5, 0.5, 0.25, 0.25])
SYNTHETIC_WORLD = bandits.World.made_up(6, 2, seed=1)


class TrainingData(NamedTuple):
    contexts: np.ndarray
    items: np.ndarray
    rewards: np.ndarray
    item_vectors: np.ndarray  # with a leading 1, or one-hot


def train_online(learner, has_item_features, row_count=60):
    """Return a recommender of 4 items and 2 user features, and its training data."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(4, 2))
    catalog = dict(enumerate(features)) if has_item_features else 4
    model = bandits.Recommender(catalog, learner, context=2, seed=0)
    contexts, items = rng.normal(size=(row_count, 2)), rng.integers(4, size=row_count)
    rewards = 1.0 * (rng.random(row_count) < expit(contexts[:, 0] * features[items, 0]))
    for context, item, reward in zip(contexts, items, rewards, strict=True):
        model.update(context, {item: reward})
    item_vectors = np.c_[np.ones(4), features] if has_item_features else np.eye(4)
    return model, TrainingData(contexts, items, rewards, item_vectors)


@functools.cache
def get_uniform_columns():
    """Return 8,000 visits of 2 slots from SYNTHETIC_WORLD, logged uniformly. Do not modify them."""
    return bandits.simulate(SYNTHETIC_WORLD, bandits.Random(), steps=8000, k=2).log


def select_rows(columns, rows):
    return {name: column[rows] for name, column in columns.items()}


def create_headline_columns(seed, row_count=6000):
    """Each device opens one of four headlines with probability 0.3, and the others with 0.05."""
    rng = np.random.default_rng(seed)
    devices, headlines = rng.integers(2, size=row_count), rng.integers(4, size=row_count)
    is_opened = rng.random(row_count) < np.where(devices == headlines, 0.3, 0.05)
    return {
        "Served At": seed * row_count + np.arange(row_count),
        "Device": np.array(["phone", "desk"])[devices],
        "Headline": headlines,
        "Opened": np.where(is_opened, "Y", "N"),
        "Chance": np.full(row_count, 0.25),
    }
