"""Setpoint tracking under a temperature limit, in pcgym's continuous stirred-tank reactor (CSTR).

pip install pcgym
python examples/reactor.py          # trains a policy, and compares it with a PI controller
python examples/reactor.py --tune   # searches for the controller's parameters again
"""

import functools
import itertools
import sys

import gymnasium as gym
import numpy as np
import pcgym

import rollick

STEP_COUNT, STEP_MINUTES = 60, 0.4
MIN_COOLANT, MAX_COOLANT, MAX_TEMPERATURE = 295, 302, 327  # in K
PRODUCTION_SETPOINTS = 0.85, 0.89, 0.86  # in mol/L; a lower one needs a hotter reactor
METRICS = {"tracking_error": "mean", "temperature": "max"}
CONSTRAINTS = {"overheating": 0.1}  # in K·min above MAX_TEMPERATURE, for each episode
PI_PARAMETERS = 100, 10, 0.864  # as `tune_controller` finds them


class Reactor(gym.Wrapper):
    """Observes the concentration, the temperature, the setpoint and the feed's temperature.

    The action is the coolant's temperature. An episode has three setpoints, which are random
    unless they are given, and a feed temperature that changes at random.
    """

    def __init__(self, setpoints=None):
        parameters = {
            "model": "cstr",
            "N": STEP_COUNT + 1,
            "tsim": (STEP_COUNT + 1) * STEP_MINUTES,
            "x0": np.array([0.88, 324, 0.88]),
            "SP": {"Ca": []},  # set in `reset`, as the disturbances are
            "disturbances": {"Ti": []},
            "disturbance_bounds": {"low": np.float32([345]), "high": np.float32([355])},
            "o_space": {"low": np.float32([0, 300, 0.8]), "high": np.float32([1, 500, 1])},
            "a_space": {"low": np.float32([MIN_COOLANT]), "high": np.float32([MAX_COOLANT])},
            "normalise_a": False,
            "normalise_o": False,
            "r_scale": {"Ca": 1e3},  # the reward is -1000 times the squared tracking error
        }
        super().__init__(pcgym.make_env(parameters))
        self.setpoints = setpoints

    def reset(self, *, seed=None, options=None):
        if seed is not None:  # pcgym ignores the seed
            self.np_random = np.random.default_rng(seed)
        setpoints = self.setpoints or self.np_random.uniform(0.845, 0.9, 3)
        self.env.SP = {"Ca": create_schedule(setpoints)}
        self.env.disturbances = {"Ti": create_schedule(self.np_random.uniform(348, 352, 5))}
        obs, _ = self.env.reset()
        return np.float32(obs), {}

    def step(self, action):
        obs, reward, is_time_up, _, _ = self.env.step(action)
        concentration, temperature, setpoint, _ = obs
        info = {
            "tracking_error": abs(concentration - setpoint),
            "temperature": temperature,
            "overheating": max(temperature - MAX_TEMPERATURE, 0) * STEP_MINUTES,
        }
        return np.float32(obs), float(reward), False, is_time_up, info


def create_schedule(values):
    """Return one value for each time step, in segments of equal length."""
    return np.array(values)[np.arange(STEP_COUNT + 1) * len(values) // (STEP_COUNT + 1)]


create_production_reactor = functools.partial(Reactor, PRODUCTION_SETPOINTS)


class PiController:
    """PI control of the concentration, with anti-windup. `min_setpoint` limits the temperature."""

    def __init__(self, proportional_gain, integral_gain, min_setpoint):
        self.proportional_gain, self.integral_gain = proportional_gain, integral_gain
        self.min_setpoint = min_setpoint

    def reset(self):
        self.integral = 300.0  # the coolant temperature that sustains the initial state

    def __call__(self, obs):
        concentration, _, setpoint, _ = obs
        error = concentration - max(setpoint, self.min_setpoint)
        integral = self.integral + self.integral_gain * error * STEP_MINUTES
        self.integral = np.clip(integral, MIN_COOLANT, MAX_COOLANT)
        return [np.clip(self.integral + self.proportional_gain * error, MIN_COOLANT, MAX_COOLANT)]


def tune_controller(episodes=10):
    """Return the parameters on a grid with the highest return among those within the limit."""

    def compute_rank(parameters):
        controller = PiController(*parameters)
        score = rollick.evaluate(
            controller, create_production_reactor, episodes, seed=1, metrics={"overheating": "sum"}
        )
        return score.metrics["overheating"] <= CONSTRAINTS["overheating"], score.mean

    grid = itertools.product((50, 100, 200), (10, 30, 60), (0.86, 0.862, 0.864, 0.866))
    return max(grid, key=compute_rank)


def train_policy(steps=30_000, seed=0):
    """Train on random setpoints, and select the policy on the production schedule."""
    return rollick.train(
        Reactor,
        eval_env=create_production_reactor,
        metrics=METRICS,
        constraints=CONSTRAINTS,
        steps=steps,
        seed=seed,
    )


def compare_with_controller(policy, episodes=100):
    """Run both on the same episodes, which neither was tuned or selected on."""
    return rollick.compare(
        {"PI controller": PiController(*PI_PARAMETERS), "policy": policy},
        create_production_reactor,
        episodes,
        seed=2,
        metrics=METRICS | {"overheating": "sum"},
    )


if __name__ == "__main__":
    if "--tune" in sys.argv:
        print(tune_controller())
    else:
        print(compare_with_controller(train_policy().policy))
