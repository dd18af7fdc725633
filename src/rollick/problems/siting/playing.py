"""Plays one siting game with every method, and reads demand maps."""

import dataclasses
import os
import time
from typing import TYPE_CHECKING, Any

import numpy as np

from rollick import tables
from rollick.errors import Error, validate_number
from rollick.files import to_path, validate_input_file, wrap_read_errors
from rollick.problems.siting.agent import SitingAgent
from rollick.problems.siting.game import SitingGame
from rollick.problems.siting.greedy import select_greedy_action
from rollick.problems.siting.hindsight import solve_with_hindsight
from rollick.problems.siting.rules import MAX_MAP_SIDE, Rules, validate_map_shape

if TYPE_CHECKING:
    from rollick.policy import Policy

DEFAULT_SECONDS = 5


@dataclasses.dataclass(frozen=True)
class Played:
    """The result of `play`."""

    method: str  # the selected key of `games`
    games: dict[str, SitingGame] = dataclasses.field(repr=False)  # by method, on one scenario
    bound: float  # an upper bound on the profit, even with hindsight
    agent: SitingAgent = dataclasses.field(repr=False)

    @property
    def game(self) -> SitingGame:
        """The game of the selected method, with its `profit` and `actions`."""
        return self.games[self.method]


def play(
    demand: Any = None,
    rules: Rules | None = None,
    *,
    size: int = 12,
    seed: int = 0,
    agent: "Policy | str | os.PathLike[str] | None" = None,
    seconds: float = DEFAULT_SECONDS,
) -> Played:
    """Play one demand scenario with the methods greedy, agent, look-ahead and exact.

    Args:
        demand: The initial map, as an array, a .npy file or a table. Defaults to a random map.
        rules: The parameters of the game. Defaults to `Rules()`.
        size: The side of a random map.
        seed: The seed of the random map and of the demand scenario.
        agent: A policy from `rollick site train`, or its path. Defaults to the pretrained one.
        seconds: The time limit for the look-ahead, and again for the exact solver.

    Returns:
        All four games. With constant demand, the most profitable is selected. Otherwise the
        look-ahead is, because the exact solver uses future demand.

    Raises:
        Error: If the map or an argument is invalid.
    """
    validate_number("seed", seed, 0, integer=True)
    validate_number("seconds", seconds, 0)
    rules, rng = rules or Rules(), np.random.default_rng([seed, 2])  # not a training stream
    demand = rules.sample_map((size, size), rng) if demand is None else read_map(demand)
    initial = SitingGame(rules, rules.sample_scenario(demand, rng))
    player = SitingAgent(demand.shape, agent)
    games = {
        "greedy": initial.roll_out(select_greedy_action),
        "agent": initial.roll_out(player.select_action),
    }
    deadline = time.monotonic() + seconds
    games["look-ahead"] = initial.roll_out(lambda x: player.select_lookahead_action(x, deadline))
    incumbent = max(games.values(), key=lambda game: game.profit)
    games["exact"], bound = solve_with_hindsight(initial, seconds, incumbent)
    best_method = max(games, key=lambda method: games[method].profit)
    return Played(
        best_method if rules.is_deterministic else "look-ahead", games, float(bound), player
    )


def read_map(source: Any) -> np.ndarray:
    """Read demand with shape [row, column] from an array, a .npy file or a headerless table.

    Raises:
        Error: If the map is too large, or a value is not a non-negative number.
    """
    path = to_path(source) if isinstance(source, str | os.PathLike) else None
    if path and path.suffix.lower() != ".npy":
        table = tables.read(source, ["1"], bare=True)
        validate_map_shape((len(table), len(table.header)))
        source = np.stack(table.numbers(*table.header), 1)
        first_row = source[0]
        if len(first_row) > 3 and (first_row == np.arange(len(first_row))).all():
            table.raise_error(
                "its first row seems to be a header. Remove it, or pass the map as .npy."
            )
    with wrap_read_errors(path or "the map", "Pass rows of numbers."):
        if path and path.suffix.lower() == ".npy":
            validate_input_file(path, 32 * MAX_MAP_SIDE**2)
            source = np.lib.format.open_memmap(path, "r")
        validate_map_shape(np.shape(source))
        demand = np.array(np.real(source), float)
        if np.iscomplexobj(source) or not ((demand >= 0) & (demand < 1e15)).all():
            raise Error("the demand in each cell must be a number from 0 to 1e15.")
    return demand
