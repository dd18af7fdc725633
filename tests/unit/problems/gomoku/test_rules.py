"""Gomoku's rules and threat analysis, against a reference implementation in plain Python."""

import jax
import numpy as np
import pytest
from support.games import (
    compute_minimax_value,
    find_winning_cells,
    list_empty_cells,
    list_winning_lines,
    play_move,
    sample_position,
)

from rollick.games import UNKNOWN
from rollick.problems.gomoku import Gomoku


def stack_boards(game, positions):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *map(game.board, positions))


@pytest.mark.parametrize(("size", "line"), [(1, 1), (3, 2), (9, 5), (20, 6), (20, 20)])
def test_move_wins_exactly_when_it_completes_line(size, line):
    game, rng = Gomoku(size, line), np.random.default_rng(0)
    positions = [sample_position(game, rng, size**2 * 3 // 4) for _ in range(5)]
    for cells in rng.choice(list_winning_lines(size, line), 5):
        positions.append(np.isin(range(size**2), rng.permutation(cells)[1:]).astype(int))
    play_all_moves = jax.jit(jax.vmap(jax.vmap(game.play, (None, 0)), (0, None)))
    win_masks = play_all_moves(stack_boards(game, positions), np.arange(size**2)).is_lost
    for stones, is_win in zip(positions, np.array(win_masks), strict=True):
        winning_moves = {move for move in list_empty_cells(stones) if is_win[move]}
        assert winning_moves == find_winning_cells(game, stones, 1)


@pytest.mark.parametrize(("size", "line", "stone_count"), [(4, 3, 6), (5, 4, 16), (6, 5, 28)])
def test_insight_agrees_with_minimax_and_keeps_optimal_move(size, line, stone_count):
    game, rng = Gomoku(size, line), np.random.default_rng(1)
    positions = [sample_position(game, rng, stone_count + i % 3) for i in range(60)]
    masks, results = jax.device_get(jax.jit(jax.vmap(game.insight))(stack_boards(game, positions)))
    for stones, move_mask, result in zip(positions, masks, results, strict=True):
        move_values = [
            -compute_minimax_value(game, play_move(stones, move))
            for move in np.flatnonzero(move_mask)
        ]
        assert max(move_values) == compute_minimax_value(game, stones)
        assert result in (UNKNOWN, min(move_values))
    assert len(set(results)) >= 3


@pytest.mark.parametrize("game", [Gomoku(), Gomoku(4, 3)], ids=str)
def test_gomoku_is_recovered_from_its_name(game):
    assert Gomoku.from_name(game.name) == game


def test_symmetries_permute_stones_and_moves_identically():
    game = Gomoku(9)
    board = game.board(sample_position(game, np.random.default_rng(0), 20))
    symmetries = game.symmetries(board, board.stones * 0.5)
    assert all(np.array_equal(state.stones * 0.5, by_move) for state, by_move in symmetries)
    assert len({state.stones.tobytes() for state, _ in symmetries}) == 8
