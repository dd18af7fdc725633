"""Base classes for vector environments that are written in NumPy."""

import abc
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space


class BatchedEnv(VectorEnv):
    """A vector environment whose `step` resets finished episodes and sets `info["final_obs"]`."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(self, observation_space: Space, action_space: Space, env_count: int):
        """The spaces are those of a single instance."""
        self.single_observation_space = observation_space
        self.single_action_space = action_space
        self.observation_space = batch_space(observation_space, env_count)
        self.action_space = batch_space(action_space, env_count)
        self.num_envs = env_count


class SingleStepEnv(BatchedEnv, abc.ABC):
    """A contextual bandit: each episode draws a context, and terminates after one action."""

    @abc.abstractmethod
    def draw_observations(self) -> np.ndarray:
        """Draw a context for each instance from `np_random`, and return its observation."""

    @abc.abstractmethod
    def compute_rewards(self, actions: np.ndarray) -> np.ndarray:
        """Return the reward of each instance's action in its current context, as [env]."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.obs = self.draw_observations()
        return self.obs, {}

    def step(self, actions: np.ndarray) -> tuple[Any, Any, Any, Any, dict]:
        rewards, info = self.compute_rewards(actions), {"final_obs": self.obs}
        terminated = np.ones(self.num_envs, bool)
        return self.reset()[0], rewards, terminated, ~terminated, info
