"""Environments whose instances depend on one another, on earlier episodes, or on the program."""

import itertools
import random

import gymnasium as gym
import numpy as np
from gymnasium import spaces

SIMULATOR = gym.make("CartPole-v1").unwrapped
REWARD_OFFSET = 0.0
SETTINGS = {"offset": 0.0}
DAY_COUNTER = itertools.count()


class SharedSimulatorEnv(gym.Env):
    """Every instance steps the module's one CartPole."""

    observation_space, action_space = SIMULATOR.observation_space, SIMULATOR.action_space

    def __init__(self, uses_seed=True):
        self.uses_seed = uses_seed

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return SIMULATOR.reset(seed=seed if self.uses_seed else None)

    def step(self, action):
        SIMULATOR.steps_beyond_terminated = None
        obs, reward, terminated, _, info = SIMULATOR.step(action)
        self.step_count += 1
        return obs, reward, terminated, self.step_count == 200, info


class RecordedDaysEnv(gym.Env):
    """Each reset advances to the next day. The return of day d is d."""

    observation_space, action_space = spaces.Box(-9, 999, (2,)), spaces.Discrete(2)

    def __init__(self, day_count=365, draw_noise=lambda env: 0):
        self.day_count, self.draw_noise, self.day = day_count, draw_noise, -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = self.get_next_day()
        return self.get_observation(), {}

    def step(self, action):
        return self.get_observation(), float(self.day), True, False, {}

    def get_next_day(self):
        return (self.day + 1) % self.day_count

    def get_observation(self):
        return np.float32([self.day, self.draw_noise(self)])


class GlobalCursorEnv(RecordedDaysEnv):
    """All instances in a process advance one cursor."""

    def get_next_day(self):
        return next(DAY_COUNTER) % self.day_count


class FixedGeneratorEnv(RecordedDaysEnv):
    """Every instance draws the same sequence of days, whatever the seeds."""

    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)

    def get_next_day(self):
        return self.rng.integers(self.day_count)


class GlobalGeneratorEnv(RecordedDaysEnv):
    """Ignores the seed, but its instances are independent."""

    def get_next_day(self):
        return random.randrange(self.day_count)


class UnseededCartPoleEnv(gym.Wrapper):
    """Ignores the seed, but its instances are independent."""

    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))

    def reset(self, *, seed=None, options=None):
        return self.env.reset()


class OffsetRewardEnv(gym.Env):
    """Episodes of one step, whose reward is the sum of several variables."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)
    class_offset = 0.0

    def __init__(self, get_offset=lambda: 0):
        self.get_offset, self.settings = get_offset, SETTINGS

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        reward = REWARD_OFFSET + self.class_offset + self.settings["offset"] + self.get_offset()
        return 0, reward, True, False, {}
