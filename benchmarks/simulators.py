"""Third-party environments for `scores.py`, and classical controllers for some of them.

Each package is imported when its environment is created. They are in requirements-scores.txt.
"""

import os
from typing import Any

import gymnasium as gym
import numpy as np
from score_references import Controller

DM_CONTROL_ACTION_REPEAT = 2  # as in the source of the reference scores
MOTOR_EPISODE_STEPS = 200
REACTOR_SETPOINTS = [0.85] * 20 + [0.9] * 20 + [0.87] * 20  # concentrations, in mol/L


class DmControlEnv(gym.Env):
    """A task of the DeepMind Control Suite, with its observations concatenated."""

    def __init__(self, domain: str, task: str):
        os.environ.setdefault("MUJOCO_GL", "disable")
        from dm_control import suite

        self.env = suite.load(domain, task, environment_kwargs={"flat_observation": True})
        (obs_spec,), action_spec = self.env.observation_spec().values(), self.env.action_spec()
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, obs_spec.shape)
        self.action_space = gym.spaces.Box(*np.float32([action_spec.minimum, action_spec.maximum]))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        if seed is not None:
            self.env.task.random.seed(seed)
        return np.float32(self.env.reset().observation["observations"]), {}

    def step(self, action: np.ndarray) -> tuple:
        steps = [self.env.step(action) for _ in range(DM_CONTROL_ACTION_REPEAT)]
        obs, reward = steps[-1].observation["observations"], sum(step.reward for step in steps)
        return np.float32(obs), reward, False, steps[-1].last(), {}


def create_minatar_env(game: str, max_episode_steps: int) -> gym.Env:
    """Create a game with the rules of Gymnax's port: a time limit, and no sticky actions."""
    from minatar.gym import BaseEnv

    env = BaseEnv(game, use_minimal_action_set=True, sticky_action_prob=0)
    return gym.wrappers.TimeLimit(env, max_episode_steps)


def create_door_key_env() -> gym.Env:
    """Create MiniGrid's DoorKey without its text observation."""
    env = gym.make("minigrid:MiniGrid-DoorKey-5x5-v0")
    return gym.wrappers.FilterObservation(env, ["direction", "image"])


def create_inventory_env() -> gym.Env:
    """Create a serial supply chain with three stocking stages and lost sales."""
    return gym.make("or_gymnasium:InvManagement-v1")


def create_base_stock_controller(env: gym.Env, *stage_levels: int) -> Controller:
    """Order up to each echelon's level, which is the cumulative sum of `stage_levels`."""
    chain = env.unwrapped

    def compute_order(obs: np.ndarray) -> np.ndarray:
        positions = np.cumsum(chain.I[chain.period] + chain.T[chain.period])
        return np.int16((np.cumsum(stage_levels) - positions).clip(0, chain.supply_capacity))

    return compute_order


def create_bin_packing_env() -> gym.Env:
    """Create online bin packing, where an infeasible action terminates with a penalty."""
    return gym.make("or_gymnasium:BinPacking-v0")


def create_sum_of_squares_controller(env: gym.Env, exponent: float) -> Controller:
    """Minimize the sum over fill levels of (open bins) ** `exponent` (Csirik et al., 2006)."""

    def select_level(obs: np.ndarray) -> int:
        *bin_counts, item_size = obs.tolist()

        def compute_potential(level: int) -> float:
            counts = np.array([*bin_counts, 0])
            counts[[level, level + item_size]] += -1, 1
            return (counts[1:-1] ** exponent).sum()

        levels = range(len(bin_counts) - item_size + 1)
        return min((each for each in levels if bin_counts[each] or not each), key=compute_potential)

    return select_level


def create_motor_env() -> gym.Env:
    """Create current control of a DC motor. Exceeding the current limit terminates an episode."""
    import gym_electric_motor

    env = gym_electric_motor.make("Cont-CC-PermExDc-v0", visualization=())
    return gym.wrappers.TimeLimit(env, MOTOR_EPISODE_STEPS)


def create_motor_controller(env: gym.Env, *gains: float) -> Controller:
    current_index = env.unwrapped.state_names.index("i")
    controller = create_pi_controller(*gains)
    return lambda obs: controller(obs[1][0] - obs[0][current_index])


def create_reactor_env() -> gym.Env:
    """Create setpoint tracking in a stirred-tank reactor, controlled by its coolant temperature."""
    import pcgym

    parameters = {
        "model": "cstr",
        "N": len(REACTOR_SETPOINTS),
        "tsim": 25,
        "SP": {"Ca": REACTOR_SETPOINTS},
        "x0": np.array([0.8, 330, 0.8]),
        "a_space": {"low": np.array([295]), "high": np.array([302])},
        "o_space": {"low": np.array([0.7, 300, 0.8]), "high": np.array([1, 350, 0.9])},
        "r_scale": {"Ca": 1e3},
    }
    return pcgym.make_env(parameters)


def create_reactor_controller(env: gym.Env, *gains: float) -> Controller:
    space, controller = env.unwrapped.observation_space_base, create_pi_controller(*gains)

    def compute_coolant_temperature(obs: np.ndarray) -> np.ndarray:
        concentration, _, setpoint = space.low + (obs + 1) / 2 * (space.high - space.low)
        return controller(concentration - setpoint)

    return compute_coolant_temperature


def create_pi_controller(proportional_gain: float, integral_gain: float) -> Controller:
    """Return a function from an error to an action in [-1, 1], with a clamped integral."""
    integral = 0.0

    def compute_action(error: float) -> np.ndarray:
        nonlocal integral
        integral = np.clip(integral + integral_gain * error, -1, 1)
        return np.float32([proportional_gain * error + integral]).clip(-1, 1)

    return compute_action
