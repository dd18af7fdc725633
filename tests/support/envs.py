"""Small environments whose optimal policies and values are known."""

import os
import time
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

UNIT_BOX = spaces.Box(-1, 1, (1,), np.float32)
ZERO = np.zeros(1, np.float32)


class BanditEnv(gym.Env):
    """Episodes of one step. It asserts that each action is in its action space."""

    def __init__(self, action_space, reward, observation_space=UNIT_BOX, observe=lambda rng: ZERO):
        self.action_space, self.observation_space = action_space, observation_space
        self.reward, self.observe = reward, observe

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = self.observe(self.np_random)
        return self.obs, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.obs, float(self.reward(self.obs, action)), True, False, {}


class ChainEnv(gym.Env):
    """Advances through three states under any action. The terminal reward is `prize`."""

    observation_space, action_space = spaces.Discrete(3), UNIT_BOX

    def __init__(self, prize):
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return 0, {}

    def step(self, action):
        self.state += 1
        terminated = self.state == 3
        return min(self.state, 2), self.prize * terminated, terminated, False, {}


class NonTerminatingEnv(gym.Env):
    """Never ends. The reward is 1, but 0 at the first step, whose observation is distinct."""

    observation_space, action_space = UNIT_BOX, spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.is_first_step = True
        return ZERO - 1, {}

    def step(self, action):
        reward, self.is_first_step = float(not self.is_first_step), False
        return ZERO + 1, reward, False, False, {}


class ContinuousControlEnv(NonTerminatingEnv):
    """Never ends. The optimal action is 0.7."""

    action_space = UNIT_BOX

    def step(self, action):
        return ZERO, -((action[0] - 0.7) ** 2), False, False, {}


class CounterEnv(gym.Env):
    """The observation is [a random tag of the episode, its step]. Episodes last 3 to 7 steps.

    An odd tag ends in termination, and an even one in truncation. The reward is 1 + action.
    """

    observation_space = spaces.Box(0, 1000, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, reuses_array=False):
        self.reuses_array, self.array, self.info = reuses_array, np.zeros(2, np.float32), {}
        self.steps, self.closed = 0, False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tag, self.t = self.np_random.uniform(0, 1000), 0
        return self.observe(), self.info

    def step(self, action):
        self.t += 1
        self.steps += 1
        is_done, is_odd = self.t == 3 + int(self.tag) % 5, int(self.tag) % 2 == 1
        return self.observe(), 1.0 + action, is_done and is_odd, is_done and not is_odd, self.info

    def observe(self):
        self.array[:] = self.tag, self.t
        return self.array if self.reuses_array else self.array.copy()

    def close(self):
        self.closed = True


class SingleInstanceEnv(CounterEnv):
    """Raises if another instance is open."""

    alive: ClassVar[list] = []

    def __init__(self):
        if self.alive:
            raise RuntimeError("the licence is in use")
        super().__init__()
        self.alive.append(self)

    def close(self):
        self.alive.clear()


class CorridorEnv(gym.Env):
    """Sutton and Barto's example 13.1: three aliased states, of which one reverses the actions."""

    observation_space, action_space = UNIT_BOX, spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return ZERO, {}

    def step(self, action):
        moves_right = bool(action) != (self.state == 1)
        self.state = max(0, self.state + (1 if moves_right else -1))
        return ZERO, -1.0, self.state == 3, False, {}


class FailingEnv(CounterEnv):
    """At its step number `at`, it returns `spoil(*result)` in place of the result."""

    def __init__(self, at, spoil):
        super().__init__()
        self.at, self.spoil = at, spoil

    def step(self, action):
        result = super().step(action)
        return self.spoil(*result) if self.steps == self.at else result


class SlowEnv(CounterEnv):
    """Sleeps and prints at every step."""

    def step(self, action):
        time.sleep(0.002)
        print("simulator output")
        return super().step(action)


class FailsInWorkerEnv(CounterEnv):
    """Fails at step 21 in a worker process, where it also creates a file named after the pid.

    `failure` is "raises", "dies", or "forks": dies while a forked child lives on.
    """

    def __init__(self, parent_pid, directory, failure):
        super().__init__()
        self.is_in_worker = os.getpid() != parent_pid
        self.directory, self.failure = directory, failure
        if self.is_in_worker:
            (directory / str(os.getpid())).touch()

    def step(self, action):
        if self.is_in_worker and self.steps == 20:
            if self.failure == "forks" and not os.fork():
                while (self.directory / "keep-alive").exists():
                    time.sleep(0.05)
                os._exit(0)
            if self.failure != "raises":
                os._exit(7)
            raise ValueError("simulated failure")
        return super().step(action)


class AllFeaturesEnv(gym.Env):
    """Random observations with the requested features. It asserts that actions are legal."""

    def __init__(self, reals=False, masks=None, goals=False, pixels=False):
        self.masks = masks
        self.action_space = UNIT_BOX if reals else spaces.MultiDiscrete([3, 2])
        subspaces = {"cue": spaces.Discrete(3), "place": spaces.Box(-9, 9, (2,))}
        if goals:
            subspaces |= dict.fromkeys(["achieved_goal", "desired_goal"], spaces.Box(-9, 9, (2,)))
            self.compute_reward = lambda achieved, desired, info: -abs(achieved - desired).sum(-1)
        if pixels:
            subspaces["screen"] = spaces.Box(0, 255, (9, 8, 2), np.uint8)
        if masks == "observation":
            subspaces["action_mask"] = spaces.MultiBinary(5)
        if masks == "method":
            self.action_masks = lambda: self.mask.tolist()
        self.observation_space = spaces.Dict(subspaces)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal, self.t = np.float32(self.np_random.normal(size=2)), 0
        return self.observe()

    def step(self, action):
        assert not self.masks or self.mask[[action[0], 3 + action[1]]].all()
        self.t += 1
        obs, info = self.observe()
        reward = action[0] - abs(obs["place"] - self.goal).sum()
        return obs, float(reward), self.np_random.random() < 0.1, self.t == 11, info

    def observe(self):
        rng = self.np_random
        self.mask = np.int8([*rng.permutation([0, 1, 1]), *rng.permutation([1, rng.integers(2)])])
        position = np.float32(rng.normal(size=2))
        obs = dict(cue=int(rng.integers(3)), place=position, action_mask=self.mask)
        obs |= dict(achieved_goal=position, desired_goal=self.goal)
        obs["screen"] = rng.integers(256, size=(9, 8, 2), dtype=np.uint8)
        info = {"action_mask": self.mask} if self.masks == "info" else {}
        return {key: obs[key] for key in self.observation_space}, info


class CueRecallEnv(gym.Env):
    """Rewards the action that the first observation named, `delay` steps later. One is masked."""

    observation_space, action_space = spaces.Box(0, 1, (5,)), spaces.Discrete(4)

    def __init__(self, delay=4):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.masked_action = self.np_random.permutation(4)[:2]
        self.t = 0
        return np.eye(5, dtype=np.float32)[self.cue], {}

    def action_masks(self):
        return (np.arange(4) != self.masked_action) | (self.t < self.delay)

    def step(self, action):
        assert self.action_masks()[action]
        terminated, self.t = self.t == self.delay, self.t + 1
        obs = np.float32([0, 0, 0, 0, self.t == self.delay])
        return obs, float(terminated and action == self.cue), terminated, False, {}


class BitFlippingEnv(gym.Env):
    """The bit-flipping task of Andrychowicz et al. (2017). `compute_reward` is not batched."""

    def __init__(self, bits):
        self.action_space, bits = spaces.Discrete(bits), spaces.MultiBinary(bits)
        self.observation_space = spaces.Dict(achieved_goal=bits, desired_goal=bits)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.action_space.n), dtype="i1")
        self.t = 0
        return {"achieved_goal": self.bits.copy(), "desired_goal": self.goal}, {}

    def step(self, action):
        self.bits[action] ^= 1
        self.t += 1
        obs = {"achieved_goal": self.bits.copy(), "desired_goal": self.goal}
        reward = self.compute_reward(self.bits, self.goal, {})
        return obs, reward, reward == 0, self.t == 2 * len(self.bits), {}

    def compute_reward(self, achieved, desired, info):
        return -float((achieved != desired).any(-1).any())
