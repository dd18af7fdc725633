"""Connect Four, as an example of a user-defined game. Train on it with:

rollick self-play examples/connect_four.py:ConnectFour --steps 200000 --out runs/four

Then run this file on runs/four, for a match against UCT.
"""

import functools
import sys

import jax.numpy as jnp

from rollick import games

ROWS, COLUMNS = 6, 7


class ConnectFour(games.Game):
    """The state is the board, bottom row first: 1 for the player to move, -1 for the opponent."""

    def start(self):
        return jnp.zeros((ROWS, COLUMNS), jnp.int8)

    def legal(self, state):
        return (state[-1] == 0) & ~has_four_in_row(state == -1)

    def play(self, state, move):
        return -state.at[jnp.count_nonzero(state[:, move]), move].set(1)

    def score(self, state):
        return jnp.where(has_four_in_row(state == -1), -1.0, 0.0)

    def observe(self, state):
        """Include each player's winning cells as features, which speeds up learning."""
        threats = [find_completing_cells(state == player) & (state == 0) for player in (1, -1)]
        odd_rows = jnp.indices(state.shape)[0] % 2
        return jnp.stack([state == 1, state == -1, state == 0, odd_rows, *threats], -1)

    def symmetries(self, state, by_move):
        return [(state, by_move), (state[:, ::-1], by_move[::-1])]


def find_completing_cells(discs):
    """Return a mask of the cells that form a line with three of `discs`."""
    padded, is_completing = jnp.pad(discs, 3), False
    for row_step, column_step in (0, 1), (1, 0), (1, 1), (1, -1):
        neighbors = [
            padded[3 + offset * row_step :, 3 + offset * column_step :][:ROWS, :COLUMNS]
            for offset in (-3, -2, -1, 1, 2, 3)
        ]
        for start in range(4):
            is_completing |= neighbors[start] & neighbors[start + 1] & neighbors[start + 2]
    return is_completing


def has_four_in_row(discs):
    return (find_completing_cells(discs) & discs).any()


if __name__ == "__main__":
    game = ConnectFour()
    trained_player = functools.partial(games.Player.load(sys.argv[1], game).move, simulations=200)
    uct_player = functools.partial(games.Player(game).move, simulations=10_000)
    print(games.match(game, trained_player, uct_player, 20))
