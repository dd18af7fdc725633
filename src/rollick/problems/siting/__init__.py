"""Facility location: exact plans for known demand, and a sequential game with changing demand."""

from rollick.problems.siting.environment import SitingEnv
from rollick.problems.siting.instances import Costs
from rollick.problems.siting.planning import Plan, plan
from rollick.problems.siting.playing import Played, play
from rollick.problems.siting.plots import animate, plot_plan
from rollick.problems.siting.rules import Rules

__all__ = ["Costs", "Plan", "Played", "Rules", "SitingEnv", "animate", "plan", "play", "plot_plan"]
