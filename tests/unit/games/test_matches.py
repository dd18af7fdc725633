import jax.numpy as jnp
import pytest
from support.games import Nim, NonTerminatingNim

import rollick
from rollick import games


def select_optimal_move(pile):
    return jnp.maximum(pile % 4 - 1, 0)


def test_match_swaps_sides_on_each_opening():
    result = games.match(Nim(), select_optimal_move, select_optimal_move, 4, openings=[[], [1]])
    assert result.results == (1, -1, -1, 1)
    assert result.moves[2] == result.moves[3]
    assert (result.wins, result.draws, result.losses) == (2, 0, 2)


def test_match_rejects_illegal_move():
    with pytest.raises(rollick.Error, match=r"7 is not a legal move after \[0\]"):
        games.match(Nim(), select_optimal_move, lambda _: 7, openings=[[]])


def test_match_draws_game_at_move_limit():
    result = games.match(NonTerminatingNim(), lambda _: 0, lambda _: 1, 2)
    assert result.draws == 2
    assert len(result.moves[0]) == 20
