"""The search of `Player`, against exact game values."""

import functools

import jax.numpy as jnp
import pytest
from support.games import (
    Nim,
    NonTerminatingNim,
    compute_minimax_value,
    has_line,
    list_empty_cells,
    play_move,
)

import rollick
from rollick import games
from rollick.games import search
from rollick.problems.gomoku import Gomoku, trained

TIC_TAC_TOE = Gomoku(3, 3)


class SortedNim(Nim):
    """Nim with an operation that XLA cannot compile into a single kernel."""

    def legal(self, state):
        return jnp.sort(jnp.array([2, 0, 1]) - state) < 0


@pytest.fixture(scope="module")
def nim_player():
    return games.Player(Nim())


@pytest.fixture(scope="module", params=[games.Player, trained], ids=["uct", "network"])
def tic_tac_toe_player(request):
    return request.param(TIC_TAC_TOE)


@pytest.mark.extra
def test_player_is_optimal_against_every_tic_tac_toe_opponent(tic_tac_toe_player):
    @functools.cache
    def check_subtree(stones, is_player_turn):
        is_lost = has_line(TIC_TAC_TOE, stones, -1)
        assert not (is_player_turn and is_lost)
        moves = list_empty_cells(stones)
        if is_lost or not moves:
            return
        if is_player_turn:
            thought = tic_tac_toe_player.think(TIC_TAC_TOE.board(stones), simulations=50_000)
            expected = compute_minimax_value(TIC_TAC_TOE, stones)
            assert -compute_minimax_value(TIC_TAC_TOE, play_move(stones, thought.move)) == expected
            assert not thought.is_proven or thought.value == expected
            moves = [thought.move]
        for move in moves:
            check_subtree(play_move(stones, move), not is_player_turn)

    check_subtree((0,) * 9, True)
    check_subtree((0,) * 9, False)
    assert check_subtree.cache_info().currsize > 300


def test_player_values_forced_draw_at_zero(tic_tac_toe_player):
    cases = ([1, -1, 1, 1, -1, -1, -1, 1, 0], 8), ([1, -1, 1, -1, -1, 1, 0, 0, -1], 7)
    for stones, expected_move in cases:
        thought = tic_tac_toe_player.think(TIC_TAC_TOE.board(stones))
        assert (thought.move, thought.value) == (expected_move, 0)


def test_uct_proves_nim_results(nim_player):
    for pile in range(1, 14):
        thought = nim_player.think(pile, simulations=10**5)
        assert (thought.value, thought.is_proven) == (1 if pile % 4 else -1, True)
        assert pile % 4 == 0 or thought.move + 1 == pile % 4


def test_uct_visits_depend_on_seed_and_not_on_kernel_fusion(nim_player):
    def get_visits(player, seed):
        return player.think(40, simulations=300, seed=seed).visits.tolist()

    visits = get_visits(nim_player, 1)
    assert sum(visits) == 300
    assert get_visits(games.Player(SortedNim()), 1) == visits
    assert get_visits(nim_player, 2) != visits


def test_player_rejects_terminal_state(nim_player):
    with pytest.raises(rollick.Error, match="The game is over"):
        nim_player.move(0)


def test_player_rejects_state_of_wrong_shape(nim_player):
    with pytest.raises(rollick.Error, match=r"state must have the types int32\[\]"):
        nim_player.move([1, 2])


def test_search_continues_when_tree_is_full(monkeypatch):
    monkeypatch.setattr(search, "MAX_NODE_COUNT", 16)
    thought = games.Player(NonTerminatingNim()).think(5, simulations=500)
    assert (thought.value, thought.is_proven, thought.simulations) == (0, False, 500)


@pytest.mark.parametrize("name", ["seconds", "simulations"])
@pytest.mark.parametrize("value", [-1, "1", float("nan")])
def test_player_rejects_invalid_limit(nim_player, name, value):
    with pytest.raises(rollick.Error, match=f"{name} must be"):
        nim_player.move(5, **{name: value})
