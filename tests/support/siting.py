"""Shared inputs of the siting tests."""

import numpy as np

from rollick.problems import siting
from rollick.problems.siting.game import SitingGame

KM_PER_DEGREE = 111.19508
EQUATOR_TOWNS = {"name": [*"abc"], "lat": [0, 0, 0], "lon": [0, 1, 10], "demand": [2, 1, 1]}


def create_game(demand, **rule_settings):
    rules = siting.Rules(**rule_settings)
    return SitingGame(rules, rules.sample_scenario(demand, np.random.default_rng(0)))
