"""Games with known solutions, and a reference implementation of gomoku in plain Python.

A gomoku position is a flat tuple of stones: 1 for the player to move, -1 for the opponent.
"""

import dataclasses
import functools
import random

import jax.numpy as jnp
import numpy as np

from rollick import games
from rollick.problems.gomoku import trained

SMALL_ALPHAZERO = games.AlphaZero(
    games=8, simulations=8, width=16, depth=2, batch=32, trials=2, replay=300, learning_rate=0.01
)
STEPS_PER_ITERATION = 128  # with SMALL_ALPHAZERO

load_cached_player = functools.cache(trained)  # shares the compiled search between tests


@dataclasses.dataclass(frozen=True)
class Nim(games.Game):
    """Take 1 to 3 sticks; taking the last one wins. Multiples of 4 are losing positions."""

    pile: int = 13

    def start(self):
        return jnp.int32(self.pile)

    def legal(self, state):
        return jnp.arange(3) < state

    def play(self, state, move):
        return state - move - 1

    def score(self, state):
        return -3  # clipped to -1

    def observe(self, state):
        return jnp.arange(self.pile + 1) == state


class NonTerminatingNim(Nim):
    move_limit = 20

    def play(self, state, move):
        return state


def predict_nim_piles(player):
    """Return the network's greedy move and value for piles 1 to 13, without search."""
    logits, raw_values = player.network(np.eye(14, dtype=np.float32)[1:, None, None])
    return np.where(np.tri(13, 3), logits, -np.inf).argmax(1), np.tanh(raw_values)


@functools.cache
def list_winning_lines(size, line):
    return [
        [(row + i * row_step) * size + column + i * column_step for i in range(line)]
        for row in range(size)
        for column in range(size)
        for row_step, column_step in ((0, 1), (1, 0), (1, 1), (1, -1))
        if row + (line - 1) * row_step < size and 0 <= column + (line - 1) * column_step < size
    ]


def has_line(game, stones, player):
    lines = list_winning_lines(game.size, game.line)
    return any(all(stones[cell] == player for cell in cells) for cells in lines)


def find_winning_cells(game, stones, player):
    lines, stones = np.array(list_winning_lines(game.size, game.line)), np.array(stones)
    open_lines = lines[(stones[lines] * player).sum(1) == game.line - 1]
    return set(open_lines[stones[open_lines] == 0].tolist())


def play_move(stones, move):
    return tuple(-1 if cell == move else -stone for cell, stone in enumerate(stones))


def list_empty_cells(stones):
    return [cell for cell, stone in enumerate(stones) if not stone]


@functools.cache
def compute_minimax_value(game, stones):
    if has_line(game, stones, -1):
        return -1
    best_value = -1 if list_empty_cells(stones) else 0
    for move in list_empty_cells(stones):
        best_value = max(best_value, -compute_minimax_value(game, play_move(stones, move)))
        if best_value == 1:
            break
    return best_value


def sample_position(game, rng, stone_count):
    """Return a position with `stone_count` stones, or fewer if more would complete a line."""
    stones = np.zeros(game.size**2, int)
    lines = np.array(list_winning_lines(game.size, game.line))
    for move in rng.permutation(len(stones)):
        stones[move] = 1
        if np.count_nonzero(stones) > stone_count or (stones[lines] == 1).all(1).any():
            stones[move] = 0
        else:
            stones = -stones
    return tuple(stones.tolist())


def generate_mutated_lines(templates, count):
    """Yield random `templates`, filled with random digits. Half of the lines contain a typo."""
    rng, typos = random.Random(0), [*" ,-.\t\0²٣ß", "", "9" * 5000]
    for template in rng.choices(templates, k=count):
        line = template.format(*rng.choices(range(10), k=2))
        index = rng.randrange(len(line))
        mutated_line = line[:index] + rng.choice(typos) + line[index + rng.randrange(2) :]
        yield rng.choice([line, mutated_line])
