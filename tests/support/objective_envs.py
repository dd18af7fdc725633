"""Environments with metrics in `info`, and an agent whose policies are known in advance."""

import dataclasses

import gymnasium as gym
import jax
import numpy as np
from gymnasium import spaces

import rollick

ZERO = np.zeros(1, np.float32)


class TableEnv(gym.Env):
    """Each step's reward and `info` are the entries for its action, plus normal noise."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(4)

    def __init__(self, rewards=(0, 1, 2, 3), episode_length=5, noise=0.0, **info_tables):
        self.rewards, self.info_tables = rewards, info_tables
        self.episode_length, self.noise = episode_length, noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return ZERO, {}

    def step(self, action):
        self.step_count += 1
        noise = self.noise and self.np_random.normal(0, self.noise)
        info = {key: table[action] + noise for key, table in self.info_tables.items()}
        is_done = self.step_count == self.episode_length
        return ZERO, self.rewards[action] + noise, is_done, False, info


@dataclasses.dataclass(frozen=True)
class ScriptedAgent(rollick.PPO):
    """Learns nothing. It takes each of `actions` for three iterations, and then keeps the last."""

    actions: tuple[int, ...] = (0, 1, 2, 3)

    def precompile_update(self, model, example_rollouts):
        pass

    def learn(self, model, state, rollouts):
        action = self.actions[min(state.iteration_count // 3, len(self.actions) - 1)]
        actor = state.weights.actor
        heads = tuple(
            head._replace(bias=30 * np.eye(len(head.bias), dtype=np.float32)[action])
            for head in jax.tree.map(np.zeros_like, actor.heads)
        )
        weights = state.weights._replace(actor=actor._replace(heads=heads))
        state = state._replace(weights=weights, iteration_count=state.iteration_count + 1)
        return state, {"value_loss": 0.0}

    def get_policy_weights(self, model, state):
        return state.weights
