"""Selects actions with a trained Q-network, directly or with Monte Carlo rollouts."""

import itertools
import math
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rollick.errors import Error
from rollick.problems.siting.game import SitingGame
from rollick.problems.siting.greedy import select_greedy_action
from rollick.problems.siting.observations import (
    PLANE_COUNT,
    GameObservation,
    compute_reward_scale,
    create_spaces,
    observe_game,
)

if TYPE_CHECKING:
    from rollick.policy import Policy

PRETRAINED_POLICY_PATH = Path(__file__).parent / "data/agent.safetensors"
LOOKAHEAD_ACTION_COUNT, LOOKAHEAD_SCENARIO_COUNT = 6, 8
# A larger map is scored in tiles, which overlap by more than the network's receptive field.
TILE_SIZE, TILE_MARGIN = 80, 8


class SitingAgent:
    """A policy resized to a map.

    Args:
        shape: The shape of the map.
        policy: A policy from `rollick site train`, or its path. Defaults to the pretrained one.

    Raises:
        Error: If `policy` was not trained on the siting game.
    """

    def __init__(
        self, shape: tuple[int, ...], policy: "Policy | str | os.PathLike[str] | None" = None
    ):
        from rollick.policy import resolve_policy  # imports JAX, which `plan` does not need

        policy = resolve_policy(policy or PRETRAINED_POLICY_PATH)
        if (policy.observation_space.shape or ())[2:] != (PLANE_COUNT,):
            raise Error(
                f"agent has observations of shape {policy.observation_space.shape}, not (rows, "
                f"columns, {PLANE_COUNT}). Pass a run from `rollick site train`."
            )
        self.policy = policy.resized(*create_spaces(tuple(min(side, TILE_SIZE) for side in shape)))

    def compute_q_values(self, game: SitingGame) -> np.ndarray:
        """Return each action's expected profit over the greedy baseline, or NaN if it is masked."""
        return self._compute_q_values(game, observe_game(game))

    def select_action(self, game: SitingGame) -> int:
        """Return the action with the highest Q-value."""
        return int(np.nanargmax(self.compute_q_values(game)))

    def select_lookahead_action(self, game: SitingGame, deadline: float = math.inf) -> int:
        """Compare the top actions and the greedy one by greedy rollouts on sampled scenarios.

        Args:
            game: The current state. Its future demand is not used.
            deadline: A `time.monotonic()` value, after which the top action is returned directly.
        """
        observation, rules, turn = observe_game(game), game.rules, len(game.actions)
        q_values = self._compute_q_values(game, observation)
        top_actions = np.argsort(-q_values)[:LOOKAHEAD_ACTION_COUNT]
        top_actions = top_actions[~np.isnan(q_values[top_actions])]
        actions = [*dict.fromkeys([*top_actions.tolist(), observation.greedy_action])]
        if len(actions) == 1 or time.monotonic() > deadline:
            return actions[0]
        profits, rng = np.zeros(len(actions)), np.random.default_rng(turn)
        for _ in range(1 if rules.is_deterministic else LOOKAHEAD_SCENARIO_COUNT):
            future_demand = rules.sample_scenario(game.demand, rng)[: game.turns_left]
            sampled = SitingGame(rules, np.r_[game.scenario[:turn], future_demand], game.actions)
            profits += [
                sampled.apply_action(action).roll_out(select_greedy_action).profit
                for action in actions
            ]
        return actions[profits.argmax()]

    def _compute_q_values(self, game: SitingGame, observation: GameObservation) -> np.ndarray:
        advantages, wait_values = np.zeros(game.shape), []  # advantages are relative to waiting
        tiles = itertools.product(*map(_split_into_tiles, game.shape))
        for (rows, inner_rows), (columns, inner_columns) in tiles:
            planes, inner = observation.planes[rows, columns], (inner_rows, inner_columns)
            values = self.policy.action_values(planes)
            tile_advantages = (values[:-1] - values[-1]).reshape(planes.shape[:2])
            advantages[rows, columns][inner] = tile_advantages[inner]
            wait_values.append(values[-1])
        q_values = np.append(advantages, 0) + np.mean(wait_values)
        return np.where(
            observation.action_mask, q_values * compute_reward_scale(game.rules), np.nan
        )


def _split_into_tiles(side: int) -> list[tuple[slice, slice]]:
    """Return each tile with the slice of it to keep. The next tile overwrites its far margin."""
    starts = [*range(0, side - TILE_SIZE, TILE_SIZE - 2 * TILE_MARGIN), max(side - TILE_SIZE, 0)]
    return [(slice(x, x + TILE_SIZE), slice(TILE_MARGIN if x else 0, None)) for x in starts]
