"""Gumbel search, against values worked by hand."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from support.games import Nim

from rollick.games.game import UNKNOWN
from rollick.games.gumbel_search import compute_halving_schedule, run_gumbel_search
from rollick.games.tree import LeafEvaluation


class FirstMoveGame(Nim):
    """The first move determines the value of all later states, which search cannot prove."""

    def play(self, state, move):
        return jnp.where(state == 0, move + 1, -state)


def test_halving_schedule_matches_hand_computed_values():
    assert compute_halving_schedule(4, 16) == (0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5)
    assert compute_halving_schedule(1, 3) == (0, 1, 2)


def test_gumbel_search_matches_hand_computed_policy():
    prior = np.float32([0.5, 0.3, 0.2])
    state_values = jnp.float32([0.1, 0.4, -0.2, 0.9])

    def evaluate_leaves(states, _):
        values = jnp.where(states > 0, -1, 1) * state_values[abs(states)]
        move_mask = jnp.ones((len(states), 3), bool)
        return LeafEvaluation(prior * move_mask, values, move_mask, jnp.full(len(states), UNKNOWN))

    run_search = functools.partial(
        run_gumbel_search,
        FirstMoveGame(),
        evaluate_leaves,
        simulation_count=6,
        max_considered_moves=2,
    )
    gumbel_noise = np.float32([[0, 0, 0], [0, 0, 5]])  # considers moves 0 and 1, then 0 and 2
    output = jax.jit(run_search)(np.zeros(2, np.int32), gumbel_noise)
    assert output.move.tolist() == [0, 2]
    mixed_value = (0.1 + 6 * (0.5 * 0.4 + 0.3 * -0.2) / 0.8) / 7
    weights = prior * np.exp(0.15 * (50 + 3) * np.array([0.4, -0.2, mixed_value]))
    np.testing.assert_allclose(output.policy[0], weights / weights.sum(), rtol=1e-4)
