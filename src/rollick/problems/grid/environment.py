"""Dispatch as a single-step environment: observations are loads, and actions are set-points."""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from rollick.envs.batched import SingleStepEnv
from rollick.problems.grid.local_search import MAX_ITERATIONS, search_without_agent
from rollick.problems.grid.problem import Loads, Problem

ENV_COUNT = 224  # a multiple of the simulator's batch size
POWER_ACTION_SCALE = 0.1  # as a fraction of the generator's range
VOLTAGE_ACTION_SCALE = 0.02  # per unit


class ActionTransform(NamedTuple):
    """Maps actions to residuals around a reference dispatch, so learning starts near a good one."""

    offset: np.ndarray  # the reference dispatch minus the economic dispatch
    scale: np.ndarray

    @classmethod
    def from_problem(cls, problem: Problem) -> "ActionTransform":
        """Find the reference dispatch by one local search at the mean load."""
        loads = problem.scale_loads((problem.lightest + problem.heaviest) / 2)
        reference = search_without_agent(problem, loads, MAX_ITERATIONS)
        power_scale = POWER_ACTION_SCALE * (problem.high - problem.low)
        return cls(
            offset=reference.controls - problem.compute_economic_controls(loads),
            scale=np.where(problem.is_voltage, VOLTAGE_ACTION_SCALE, power_scale),
        )

    def compute_controls(self, problem: Problem, loads: Loads, actions: np.ndarray) -> np.ndarray:
        """Map `actions` in [-1, 1] to set-points, both with shape [..., control]."""
        return problem.compute_economic_controls(loads) + self.offset + self.scale * actions


def encode_loads(problem: Problem, loads: Loads) -> np.ndarray:
    """Return the observation: pd and qd of each load bus, and the total load, in per unit."""
    buses, total = problem.load_buses, problem.compute_total_load(loads)
    features = loads.pd[..., buses], loads.qd[..., buses], total[..., None]
    return (np.concatenate(features, -1) / problem.case.base).astype(np.float32)


def create_spaces(problem: Problem) -> tuple[spaces.Box, spaces.Box]:
    """Return the observation space and the action space."""
    observation_space = spaces.Box(-np.inf, np.inf, (2 * len(problem.load_buses) + 1,))
    return observation_space, spaces.Box(-1, 1, problem.low.shape)


class DispatchEnv(SingleStepEnv):
    """A vector environment that samples load patterns, and rewards by the full simulation."""

    def __init__(self, problem: Problem, action_transform: ActionTransform):
        super().__init__(*create_spaces(problem), ENV_COUNT)
        self.problem, self.action_transform = problem, action_transform

    def draw_observations(self) -> np.ndarray:
        self.loads = self.problem.sample_loads(self.np_random, ENV_COUNT)
        return encode_loads(self.problem, self.loads)

    def compute_rewards(self, actions: np.ndarray) -> np.ndarray:
        controls = self.action_transform.compute_controls(self.problem, self.loads, actions)
        return self.problem.evaluate_controls(self.loads, controls).reward
