"""Collectors without a trainer, and environments whose observations reveal their time."""

import contextlib
import dataclasses
import json
import math

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import rollick
from rollick.collection.collector import CollectorConfig
from rollick.collection.device import DeviceCollector
from rollick.collection.host import HostCollector
from rollick.envs.factory import open_env
from rollick.envs.info import InfoSpec
from rollick.envs.protocol import CompiledEnvHandle
from rollick.timer import PhaseTimer

CLOCK_SPACE = spaces.Box(-np.inf, np.inf, (3,))


class ClockEnv(gym.Env):
    """Observes its step, `level`, and the `level` at its reset. Step t reports the load t."""

    observation_space, action_space = CLOCK_SPACE, spaces.Discrete(2)

    def __init__(self, length=5, level=0.0, extra_info=None, length_choices=1):
        self.length, self.level, self.extra_info = length, level, extra_info or {}
        self.length_choices = length_choices

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.initial_level = 0, self.level
        self.final_step = self.length + self.np_random.integers(self.length_choices)
        return np.float32([0, self.level, self.level]), {"load": 1000}

    def step(self, action):
        self.t += 1
        is_done = bool(self.t == self.final_step)
        info = {"load": self.t, **self.extra_info} | ({"is_success": True} if is_done else {})
        obs = np.float32([self.t, self.level, self.initial_level])
        return obs, self.level + float(action), is_done, False, info


@dataclasses.dataclass(frozen=True)
class CompiledClockEnv(rollick.compiled.Env):
    """`ClockEnv` in JAX. Its code branches on `mode`, which therefore cannot be traced."""

    length: int = 5
    level: float = 0.0
    mode: int = 0
    extra_info: dict = dataclasses.field(default_factory=dict)
    observation_space, action_space = CLOCK_SPACE, spaces.Discrete(2)

    def reset(self, key):
        obs = jnp.array([0, self.level, self.level], np.float32)
        return obs, obs

    def step(self, state, action, key):
        t = state[0] + 1
        obs = jnp.array([t, -self.level if self.mode else self.level, state[2]], np.float32)
        info = {"load": t, "is_success": t == self.length, **self.extra_info}
        return obs, obs, self.level + action, t == self.length, info


class CollectorDriver:
    """Collects with the initial weights of a small A2C agent."""

    def __init__(self, handle, agent):
        spec, self.pool = handle.pool.spec, handle.pool
        model, env_indices = agent.model((spec.task_spec,)), handle.training_env_indices
        config = CollectorConfig(spec, model, 0, agent.collection, env_indices, 0, 0)
        collector_class = DeviceCollector
        if not isinstance(self.pool, CompiledEnvHandle):
            collector_class = HostCollector
            if self.pool.is_remote:
                from rollick.collection.remote import RemoteCollector as collector_class
        self.collector = collector_class(self.pool, config, PhaseTimer())
        self._weights = agent.init(model, (self.collector.create_example_rollout(),), 0).weights

    def collect_rollout(self):
        return self.collector.collect_rollout(self._weights.actor_weights, math.inf, math.inf)

    def resume_from(self, other):
        header, arrays = other.collector.get_snapshot().save_state()
        self.collector.load_state(json.loads(json.dumps(header)), arrays)
        assert self.collector.restore_episodes() is None


@contextlib.contextmanager
def open_collector(source, metrics=None, cost_keys=None, envs=4, processes=1, **settings):
    """Yield a `CollectorDriver`. By default its rollouts have 8 time steps of 4 instances."""
    agent = rollick.A2C(**{"width": 4, "rollout_steps": 32} | settings)
    info_spec = InfoSpec.from_arguments(metrics, cost_keys)
    with open_env(source, envs, lambda _: envs, processes, info_spec=info_spec) as handle:
        yield CollectorDriver(handle, agent)


def assert_rollouts_equal(actual, expected):
    for name, field in expected._asdict().items():
        np.testing.assert_array_equal(getattr(actual, name), field, name)
