"""A small environment with arguments, attributes and `info` values, in Python and in JAX."""

import dataclasses

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import rollick

EPISODE_LENGTH = 6


class PumpEnv(gym.Env):
    """Action 1 earns `price` and costs 1. Each step reports `price` and `load` in `info`."""

    observation_space = spaces.Box(-10, 10, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, price=1.0, tag=None):
        self.price, self.load = price, 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._get_obs(), {}

    def step(self, action):
        self.time += 1
        is_on = float(np.ravel(action)[0] > 0)
        info = {"cost": is_on, "price": self.price, "load": self.load}
        reward = is_on * self.price - self.load * self.np_random.random()
        return self._get_obs(), reward, self.time == EPISODE_LENGTH, False, info

    def _get_obs(self):
        return np.float32([self.time, self.np_random.random()])


class ContinuousPumpEnv(PumpEnv):
    action_space = spaces.Box(-1, 1, (1,), np.float32)


@dataclasses.dataclass(frozen=True)
class CompiledPumpEnv(rollick.compiled.Env):
    price: float = 1.0
    load: float = 0.0

    observation_space = PumpEnv.observation_space
    action_space = PumpEnv.action_space

    def reset(self, key):
        return jnp.int32(0), jnp.array([0, jax.random.uniform(key)])

    def step(self, state, action, key):
        time, noise, is_on = state + 1, jax.random.uniform(key), action.astype(jnp.float32)
        info = {"cost": is_on, "price": jnp.float32(self.price), "load": jnp.float32(self.load)}
        reward = is_on * self.price - self.load * noise
        return time, jnp.array([time, noise]), reward, time == EPISODE_LENGTH, info


def apply_curriculum(progress):
    """Depend only on `progress`, so that any invocation of a run gives the same commands."""
    progress.set_env_attributes(load=progress.steps / 1024)
    progress.record_metric("level", progress.steps // 256)
    if progress.steps >= 256:
        progress.set_hyperparameters(gamma=0.9)
