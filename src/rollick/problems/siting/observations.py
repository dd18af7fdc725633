"""The feature planes and the action mask of a siting game."""

from typing import NamedTuple

import gymnasium as gym
import numpy as np

from rollick.problems.siting.allocation import MAX_BATCH_CELLS, allocate_demand
from rollick.problems.siting.game import SitingGame
from rollick.problems.siting.greedy import select_greedy_action
from rollick.problems.siting.rules import Rules, shift_demand

PLANE_COUNT = 18
MAX_EXACT_GAINS = 32
TURN_SCALE = 10
MAX_MIXED_GROWTH, MAX_MIXED_SHIFT = 0.1, 1.0
# A cell is masked if its optimistic gain is below this fraction of the best pessimistic gain.
MIN_GAIN_FRACTION = 0.85
# Waiting is masked if a plant's profit exceeds this fraction of its value at full capacity.
MAX_WAIT_PROFIT_FRACTION = 0.25


class GameObservation(NamedTuple):
    """What the agent observes. Amounts are relative to `capacity`, so any unit works."""

    planes: np.ndarray  # [row, column, plane]
    action_mask: np.ndarray  # [cell + 1]
    greedy_action: int


def create_spaces(shape: tuple[int, ...]) -> tuple[gym.spaces.Box, gym.spaces.Discrete]:
    """Return the observation space and the action space for a map of this `shape`."""
    observation_space = gym.spaces.Box(-np.inf, np.inf, (*shape, PLANE_COUNT))
    return observation_space, gym.spaces.Discrete(int(np.prod(shape)) + 1)


def compute_reward_scale(rules: Rules) -> float:
    """Return the profit that equals a reward of 1: the value of a full plant over a game."""
    return rules.unit_value * rules.capacity * rules.turns


def observe_game(game: SitingGame) -> GameObservation:
    """Compute the observation of the current turn. It does not depend on future demand."""
    rules, allocation, turns_left = game.rules, game.allocation, game.turns_left
    demand, greedy_action = game.demand.ravel(), select_greedy_action(game)
    min_gains, max_gains = _refine_gain_bounds(game)
    future_gains = min_gains if rules.is_deterministic else _estimate_future_gains(game)
    plant_counts = np.bincount(game.plants, minlength=game.cell_count)
    utilization = np.bincount(game.plants, allocation.output[0] / rules.capacity, game.cell_count)
    spare_capacity = plant_counts - utilization
    amounts = 4 * demand, 4 * game.unserved, game.reachable_unserved, game.sum_within_reach(demand)
    planes = [
        *(np.log1p(amount / rules.capacity) for amount in amounts),
        *(
            2 * rules.compute_plant_profit(gains, turns_left) / compute_reward_scale(rules)
            for gains in (min_gains, max_gains, future_gains)
        ),
        *((8 * (x - x.max()) / rules.capacity).clip(-2) for x in (min_gains, future_gains)),
        np.arange(game.cell_count) == greedy_action,
        greedy_action == game.wait_action,
        spare_capacity,
        plant_counts,
        game.sum_within_reach(spare_capacity),
        allocation.find_underserved_cells(),
        min(turns_left / TURN_SCALE, 1.5),
        rules.growth / MAX_MIXED_GROWTH,
        rules.shift / MAX_MIXED_SHIFT,
    ]
    features = np.stack(np.broadcast_arrays(*planes), 1).clip(-4, 4).astype(np.float32)
    action_mask = _compute_action_mask(game, min_gains, max_gains, future_gains)
    action_mask[greedy_action] = True
    return GameObservation(features.reshape(*game.shape, PLANE_COUNT), action_mask, greedy_action)


def _compute_action_mask(
    game: SitingGame, min_gains: np.ndarray, max_gains: np.ndarray, future_gains: np.ndarray
) -> np.ndarray:
    rules, turns_left = game.rules, game.turns_left
    optimistic_gains = np.maximum(max_gains, future_gains)
    is_near_best = optimistic_gains >= MIN_GAIN_FRACTION * np.minimum(min_gains, future_gains).max()
    is_profitable = rules.compute_plant_profit(optimistic_gains, turns_left) > 0
    max_wait_profit = MAX_WAIT_PROFIT_FRACTION * (rules.unit_value * rules.capacity) * turns_left
    can_wait = rules.compute_plant_profit(min_gains.max(), turns_left) < max_wait_profit
    return np.r_[is_near_best & is_profitable, can_wait]


def _refine_gain_bounds(game: SitingGame) -> tuple[np.ndarray, np.ndarray]:
    """Replace the bounds of the most promising cells with their exact gains."""
    lower, upper = (bound.copy() for bound in game.gain_bounds)
    priorities = np.where(upper - lower > 1e-4 * game.rules.capacity, lower + upper, 0)
    count = min(MAX_EXACT_GAINS, np.count_nonzero(priorities), MAX_BATCH_CELLS // game.cell_count)
    if len(cells := np.argsort(-priorities, kind="stable")[:count]):
        lower[cells] = upper[cells] = game.compute_gains(cells)
    return lower, upper


def _estimate_future_gains(game: SitingGame) -> np.ndarray:
    """Average the gains halfway to the end, with mean growth, over four diagonal drifts."""
    rules, horizon = game.rules, max(game.turns_left - 1, 0) / 2
    offsets = rules.shift * horizon**0.5 * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    demand = np.array([shift_demand(game.demand, offset) for offset in offsets])
    demand = demand * (1 + rules.growth) ** horizon
    served = allocate_demand(rules, demand, np.tile(game.plants, (len(offsets), 1))).served
    unserved = demand.reshape(len(offsets), -1) - served
    return np.mean([game.sum_within_reach(x).clip(0, rules.capacity) for x in unserved], 0)
