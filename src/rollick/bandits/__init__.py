"""Contextual bandits: top-K recommenders, and off-policy evaluation from logged data."""

from rollick.bandits.curves import Curve, plot
from rollick.bandits.estimators import Estimate
from rollick.bandits.evaluation import Evaluation, evaluate
from rollick.bandits.learners import (
    EpsilonGreedy,
    LinUCB,
    LogisticThompson,
    Popular,
    Random,
    Thompson,
)
from rollick.bandits.log import Log
from rollick.bandits.reading import read_log
from rollick.bandits.recommender import Recommender, Slate, fit, load
from rollick.bandits.simulation import Simulation, World, simulate

__all__ = [
    "Curve", "EpsilonGreedy", "Estimate", "Evaluation", "LinUCB", "Log", "LogisticThompson",
    "Popular", "Random", "Recommender", "Simulation", "Slate", "Thompson", "World", "evaluate",
    "fit", "load", "plot", "read_log", "simulate",
]  # fmt: skip
