"""Referring expressions: the shortest description that identifies one object in a scene."""

from rollick.problems.refer.descriptions import Agent, Description, describe
from rollick.problems.refer.environment import ReferEnv
from rollick.problems.refer.plots import plot_scene
from rollick.problems.refer.programs import resolve
from rollick.problems.refer.scenes import Scene, random_scene, read_scenes

__all__ = [
    "Agent", "Description", "ReferEnv", "Scene", "describe", "plot_scene", "random_scene",
    "read_scenes", "resolve",
]  # fmt: skip
