"""Threat analysis, independent of the board size.

A window is a run of cells that could form a winning line. It is open for a player if it contains
none of the opponent's stones.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rollick.games.game import UNKNOWN
from rollick.problems.gomoku.lines import LineTable
from rollick.types import Array

MISSING_STONE_COUNTS = 2, 3, 4  # open windows are counted for each of these


class Threats(NamedTuple):
    """The effect of one player's move at each cell. Fields are [cell] unless noted."""

    is_winning: Array
    is_forcing: Array  # threatens to win with the next move
    is_fork: Array  # threatens to win at two cells
    open_window_count: Array
    window_histogram: Array  # [missing stone count, direction, cell], of open windows


def analyze_tactics(table: LineTable, stones: Array) -> tuple[Array, Array]:
    """Prune the moves of `stones`, [cell], by immediate threats.

    Returns:
        A move mask, [cell], that includes an optimal move, and the proven result or `UNKNOWN`.
    """
    player, opponent = _compute_both_threats(table, stones)
    is_relevant = (stones == 0) & (player.open_window_count + opponent.open_window_count > 0)
    # Each rule is (condition, move mask, result). The first one that applies takes precedence.
    rules = [
        (player.is_winning.any(), player.is_winning, 1.0),
        (opponent.is_winning.sum() > 1, opponent.is_winning, -1.0),
        (opponent.is_winning.any(), opponent.is_winning, UNKNOWN),
        (player.is_fork.any(), player.is_fork, 1.0),
        # A fork can only be blocked within its windows, or delayed by a forcing move.
        (opponent.is_fork.any(), opponent.is_forcing | player.is_forcing, UNKNOWN),
        # An extra stone is never a disadvantage, so cells outside all open windows are dominated.
        (is_relevant.any(), is_relevant, UNKNOWN),
    ]
    move_mask, result = stones == 0, jnp.float32(0)
    for condition, rule_mask, rule_result in reversed(rules):
        move_mask = jnp.where(condition, rule_mask, move_mask)
        result = jnp.where(condition, rule_result, result)
    return move_mask, result


def compute_feature_planes(table: LineTable, stones: Array) -> Array:
    """Map `stones`, [cell], to the network's input features, [cell, 32]."""
    planes = [stones == 1, stones == -1]
    for threats in _compute_both_threats(table, stones):
        planes += [
            threats.is_winning,
            threats.is_fork,
            threats.open_window_count / (2 * table.winning_length),
            threats.window_histogram.reshape(-1, len(stones)) / 2,
        ]
    return jnp.vstack(planes, dtype=np.float32).T


def _compute_both_threats(table: LineTable, stones: Array) -> tuple[Threats, Threats]:
    """Return the threats of the player to move, and those of the opponent."""
    player_bits = table.compute_cell_bitboards(stones == 1)
    opponent_bits = table.compute_cell_bitboards(stones == -1)
    is_empty = stones == 0
    return (
        _compute_threats(table, player_bits, opponent_bits, is_empty),
        _compute_threats(table, opponent_bits, player_bits, is_empty),
    )


def _compute_threats(
    table: LineTable, player_bits: Array, opponent_bits: Array, is_empty: Array
) -> Threats:
    masks = table.window_masks
    missing_bits = jnp.where(masks & opponent_bits, 0, masks & ~player_bits)
    missing_counts = jax.lax.population_count(missing_bits)
    # Two windows can lack the same two stones, so count cells instead of windows.
    pair_bits = jnp.bitwise_or.reduce(jnp.where(missing_counts == 2, missing_bits, 0))
    threat_counts = is_empty * jnp.maximum(jax.lax.population_count(pair_bits) - 1, 0).sum(0)
    return Threats(
        is_winning=is_empty & (missing_counts == 1).any((0, 1)),
        is_forcing=threat_counts > 0,
        is_fork=threat_counts > 1,
        open_window_count=(missing_counts > 0).sum((0, 1)),
        window_histogram=jnp.stack(
            [(missing_counts == count).sum(0) for count in MISSING_STONE_COUNTS]
        ),
    )
