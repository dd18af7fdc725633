import functools

import jax
import numpy as np
import pytest

from rollick.games import uct
from rollick.problems.gomoku import Gomoku


def test_playouts_match_outcome_probabilities_of_random_tic_tac_toe():
    game = Gomoku(3, 3)
    states = jax.tree.map(lambda leaf: np.stack([leaf] * 40_000), game.start())
    evaluate_leaves = jax.jit(functools.partial(uct.evaluate_by_playout, game, False))
    values = evaluate_leaves(states, np.uint32(1)).value
    frequencies = [np.mean(values == result) for result in (1, 0, -1)]
    assert frequencies == pytest.approx([737 / 1260, 8 / 63, 121 / 420], abs=0.008)
