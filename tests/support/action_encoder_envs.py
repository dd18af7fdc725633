"""One-step environments whose actions are the cells of a grid or the nodes of a graph."""

import gymnasium as gym
import numpy as np


class AdjacentCellEnv(gym.Env):
    """The correct action is the cell to the right of the nonzero one, or pass if all are zero."""

    def __init__(self, shape=(3, 4)):
        self.shape = shape
        self.observation_space = gym.spaces.Box(0, 1, (*shape, 1))
        self.action_space = gym.spaces.Discrete(shape[0] * shape[1] + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs, self.correct_action = (
            np.zeros((*self.shape, 1), np.float32),
            self.action_space.n - 1,
        )
        if self.np_random.random() < 0.7:
            row, column = self.np_random.integers((self.shape[0], self.shape[1] - 1))
            self.obs[row, column], self.correct_action = 1, row * self.shape[1] + column + 1
        return self.obs, {}

    def step(self, action):
        return self.obs, float(action == self.correct_action), True, False, {}


class LinkedActionEnv(gym.Env):
    """The correct action is the one that shares a node with the marked action."""

    def __init__(self, node_count=2):
        self.node_count, action_count = node_count, 2 * node_count
        shapes = {"links": (action_count, node_count), "options": (action_count, 2)}
        self.observation_space = gym.spaces.Dict(
            {key: gym.spaces.Box(0, 1, shape) for key, shape in shapes.items()}
        )
        self.action_space = gym.spaces.Discrete(action_count)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        order = self.np_random.permutation(2 * self.node_count)
        links = np.eye(self.node_count, dtype=np.float32)[order // 2]
        self.obs = {"links": links, "options": np.float32([order == 0, order >= 0]).T}
        self.correct_action = order.tolist().index(1)
        return self.obs, {}

    def step(self, action):
        return self.obs, float(action == self.correct_action), True, False, {}
