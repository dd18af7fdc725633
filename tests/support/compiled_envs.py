"""Small JAX environments whose optimal policies and values are known."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from rollick import compiled
from support.envs import UNIT_BOX


@dataclasses.dataclass(frozen=True)
class ConstantRewardEnv(compiled.Env):
    """Never terminates. The reward is `pay`, but 0 at the first step, which is distinct."""

    pay: float = 1.0
    action_space: spaces.Space = dataclasses.field(default_factory=lambda: spaces.Discrete(2))
    episode_limit: int | None = 5
    observation_space = UNIT_BOX

    def reset(self, key):
        return 0, jnp.array([-1.0])  # an integer state, which step() promotes to a float

    def step(self, state, action, key):
        return state + 0.25, jnp.ones(1), self.pay * (state > 0), False


@dataclasses.dataclass(frozen=True)
class Match(compiled.Env):
    """One step. It rewards the observed action, counted from the other end if `mirror`."""

    options: int = 2
    mirror: bool = False

    observation_space = action_space = property(lambda self: spaces.Discrete(self.options, start=3))

    def reset(self, key):
        cue = 3 + jax.random.randint(key, (), 0, self.options)
        return cue, cue

    def step(self, cue, action, key):
        return cue, cue, action == (self.options + 5 - cue if self.mirror else cue), True


@dataclasses.dataclass(frozen=True)
class MaskedCueRecallEnv(compiled.Env):
    """Rewards recalling a cue after three steps. Action 2 is masked, and has the best reward."""

    observation_space = spaces.Dict(cue=spaces.Box(-1, 1, (2,)), time=spaces.Discrete(5))
    action_space = spaces.Discrete(3)

    def reset(self, key):
        cue = jax.random.bernoulli(key)
        state = {"cue": cue, "time": 0, "key": key, "far": np.inf}
        return state, {"cue": jnp.full(2, 2.0 * cue - 1), "time": 0}

    def step(self, state, action, key):
        state = state | {"time": state["time"] + 1, "key": jax.random.split(state["key"])[0]}
        terminated = state["time"] == 4
        reward = 100.0 * (action == 2) + terminated * (action == state["cue"])
        return state, {"cue": jnp.zeros(2), "time": state["time"]}, reward, terminated

    def action_masks(self, state):
        return jnp.array([True, True, False])


@dataclasses.dataclass(frozen=True)
class FaultInjectionEnv(compiled.Env):
    """Its state counts its steps. `spoil` transforms the result of each step."""

    spoil: Callable = lambda *result: result
    observation_space, action_space, episode_limit = UNIT_BOX, spaces.Discrete(2), 1000

    def reset(self, key):
        return jnp.zeros(()), jnp.zeros(1)

    def step(self, count, action, key):
        return self.spoil(count + 1, jnp.zeros(1), 1.0 * action, False)


class ImageGoalEnv(compiled.Env):
    """Observations with an image and goals, all of them random."""

    observation_space = spaces.Dict(
        achieved_goal=UNIT_BOX, desired_goal=UNIT_BOX, image=spaces.Box(0, 255, (8, 8, 3), np.uint8)
    )
    action_space, episode_limit = spaces.Discrete(2), 7

    def reset(self, key):
        noise = jax.random.uniform(key, (8, 8, 3))
        goals = {"achieved_goal": noise[0, 0, :1], "desired_goal": -noise[1, 0, :1]}
        return (), goals | {"image": (255 * noise).astype(np.uint8)}

    def step(self, state, action, key):
        return *self.reset(key), jax.random.uniform(key), False

    def compute_reward(self, achieved, desired, info):
        return -abs(achieved - desired).sum(-1)
