"""The siting game as a Gymnasium environment."""

import dataclasses
from typing import Any

import gymnasium as gym
import numpy as np

from rollick.problems.siting.game import SitingGame
from rollick.problems.siting.greedy import select_greedy_action
from rollick.problems.siting.observations import (
    MAX_MIXED_GROWTH,
    MAX_MIXED_SHIFT,
    compute_reward_scale,
    create_spaces,
    observe_game,
)
from rollick.problems.siting.rules import Rules, validate_map_shape


class SitingEnv(gym.Env):
    """The siting game on random maps.

    The reward is the change in the final profit of a greedy rollout. The return is therefore the
    advantage over the greedy baseline, which removes most of the variance from the map and demand.

    Args:
        rules: The parameters of the game. Defaults to `Rules()`.
        side: The side of the square map, in cells.
        mixed: Whether half of the episodes draw their own `growth` and `shift`.
    """

    def __init__(self, rules: Rules | None = None, side: int = 12, mixed: bool = False):
        validate_map_shape((side, side))
        self.rules, self.shape, self.mixed = rules or Rules(), (side, side), mixed
        self.observation_space, self.action_space = create_spaces(self.shape)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        """Draw a map and a demand scenario, and return the observation and an empty info."""
        super().reset(seed=seed)
        rules, rng = self.rules, self.np_random
        if self.mixed and rng.random() < 0.5:
            fractions = rng.uniform(-0.3, 1.1, 2).clip(0)
            growth, shift = (fractions * (MAX_MIXED_GROWTH, MAX_MIXED_SHIFT)).tolist()
            rules = dataclasses.replace(rules, growth=growth, shift=shift)
        self.game = SitingGame(rules, rules.sample_scenario(rules.sample_map(self.shape, rng), rng))
        self.greedy_rollout = self.game.roll_out(select_greedy_action)
        self.observation = observe_game(self.game)
        return self.observation.planes, {}

    def action_masks(self) -> np.ndarray:
        """Return the action mask: one entry for each cell, and a last one for waiting."""
        return self.observation.action_mask

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Build on the cell with the row-major index `action`, or wait with the last action."""
        previous_profit = self.greedy_rollout.profit
        self.game = self.game.apply_action(action)
        if action != self.observation.greedy_action:
            self.greedy_rollout = self.game.roll_out(select_greedy_action)
        advantage = self.greedy_rollout.profit - previous_profit
        reward = advantage / compute_reward_scale(self.game.rules)
        self.observation = observe_game(self.game)
        return self.observation.planes, reward, not self.game.turns_left, False, {}
