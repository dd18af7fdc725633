import functools

import numpy as np
import pytest
from support.games import find_winning_cells, load_cached_player, sample_position

from rollick import games
from rollick.problems.gomoku import Gomoku, openings


def test_pretrained_player_takes_win_and_blocks_loss_without_search_time():
    game, rng = Gomoku(9), np.random.default_rng(2)
    covered_cases = set()
    for stone_count in rng.integers(20, 70, 200):
        stones = sample_position(game, rng, stone_count)
        wins, blocks = (find_winning_cells(game, stones, player) for player in (1, -1))
        if wins or blocks:
            assert load_cached_player(game).move(game.board(stones), seconds=0) in (wins or blocks)
            covered_cases.add((bool(wins), min(len(blocks), 2)))
    assert len(covered_cases) == 5


@pytest.mark.parametrize("game", [Gomoku(9), Gomoku(13)], ids=str)
@pytest.mark.extra
def test_pretrained_player_beats_uct_with_50_times_more_simulations(game):
    player = functools.partial(load_cached_player(game).move, simulations=20)
    opponent = functools.partial(games.Player(game).move, simulations=1000)
    assert games.match(game, player, opponent, 4, openings=openings(game, 2)).wins == 4
