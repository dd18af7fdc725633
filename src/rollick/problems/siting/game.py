"""The immutable state of a siting game."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from rollick.problems.siting.allocation import (
    NO_CELL,
    Allocation,
    allocate_demand,
    compute_neighborhoods,
)
from rollick.problems.siting.rules import Rules


class SitingGame:
    """A demand scenario and the actions taken so far.

    An action is the row-major index of the cell to build on, or `wait_action`. A plant's *gain* is
    the additional demand that is served in one turn because of it.

    Args:
        rules: The parameters of the game.
        scenario: The demand of every turn, with shape [turn, row, column].
        actions: One action for each completed turn.
    """

    def __init__(self, rules: Rules, scenario: np.ndarray, actions: Sequence[int] = ()):
        self.rules, self.scenario, self.actions = rules, scenario, tuple(actions)
        self.shape = scenario.shape[1:]
        self.cell_count = self.wait_action = scenario[0].size
        self.plants = np.array([x for x in self.actions if x != self.wait_action], int)
        self.turns_left = rules.turns - len(self.actions)
        self.demand = scenario[min(len(self.actions), rules.turns - 1)]

    def apply_action(self, action: int) -> "SitingGame":
        """Return the state at the next turn."""
        return SitingGame(self.rules, self.scenario, (*self.actions, int(action)))

    def roll_out(self, select_action: Callable[["SitingGame"], int]) -> "SitingGame":
        """Return the final state under the policy `select_action`."""
        game = self
        while game.turns_left:
            game = game.apply_action(select_action(game))
        return game

    @functools.cached_property
    def allocation(self) -> Allocation:
        """The allocation of this turn's demand if no plant is built."""
        return allocate_demand(self.rules, self.demand[None], self.plants[None])

    def sum_within_reach(self, values: np.ndarray) -> np.ndarray:
        """Sum `values` over the neighborhood of each cell. The result has shape [cell]."""
        return np.append(values, 0)[compute_neighborhoods(self.shape, self.rules.reach)].sum(1)

    @functools.cached_property
    def unserved(self) -> np.ndarray:
        """The unserved demand of each cell."""
        return (self.demand.ravel() - self.allocation.served[0]).clip(0)

    @functools.cached_property
    def reachable_unserved(self) -> np.ndarray:
        """The unserved demand within reach of each cell."""
        return self.sum_within_reach(self.unserved)

    @functools.cached_property
    def gain_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper bounds on the gain of a new plant on each cell."""
        underserved_demand = self.demand.ravel() * self.allocation.find_underserved_cells()
        max_gain = min(self.unserved.sum(), self.rules.capacity)
        lower = self.reachable_unserved.clip(max=self.rules.capacity)
        return lower, self.sum_within_reach(underserved_demand).clip(max=max_gain)

    def compute_gains(self, cells: np.ndarray) -> np.ndarray:
        """Return the exact gain of a new plant on each of `cells`."""
        plants = np.c_[np.tile(self.plants, (len(cells), 1)), cells]
        demand = np.broadcast_to(self.demand, (len(cells), *self.shape))
        served = allocate_demand(self.rules, demand, plants).served
        return served.sum(1) - self.allocation.served.sum()

    @functools.cached_property
    def profit(self) -> float:
        """The total profit of the completed turns."""
        return float(self.compute_turn_profits().sum())

    def compute_turn_profits(self, defer_build_costs: bool = False) -> np.ndarray:
        """Return each completed turn's profit. `defer_build_costs` charges them all to the last."""
        rules, build_counts = self.rules, np.not_equal(self.actions, self.wait_action).astype(int)
        demand, plant_counts = self.scenario[: len(build_counts)], build_counts.cumsum()
        plants = np.where(np.arange(len(self.plants)) < plant_counts[:, None], self.plants, NO_CELL)
        served_value = rules.unit_value * allocate_demand(rules, demand, plants).served.sum(1)
        if defer_build_costs:
            build_counts = np.r_[0 * build_counts[1:], build_counts.sum()]
        costs = rules.running_cost * plant_counts + rules.build_cost * build_counts
        return served_value - rules.penalty * demand.sum((1, 2)) - costs
