"""UCT (Kocsis and Szepesvári, 2006): UCB1 selection, and one random playout for each leaf."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from rollick.games.game import Game, State, compute_clipped_score, compute_default_insight
from rollick.games.tree import Edges, LeafEvaluation
from rollick.types import Array

EXPLORATION_CONSTANT = 2**0.5
UNVISITED_SCORE = 10  # above any UCB1 score


def compute_ucb1_scores(edges: Edges, node_values: Array) -> Array:
    """Return Q + c sqrt(ln(1 + N) / n) for each move, [node, move].

    Unvisited moves rank first, in the random order that `edges.prior` stores.
    `node_values` is unused, and is part of `SelectionFunction`.
    """
    log_total_visits = jnp.log(1 + edges.visit_count.sum(-1, keepdims=True))
    bonus = EXPLORATION_CONSTANT * (log_total_visits / jnp.maximum(edges.visit_count, 1)) ** 0.5
    return jnp.where(edges.visit_count > 0, edges.q_value + bonus, UNVISITED_SCORE + edges.prior)


def evaluate_by_playout(
    game: Game, use_insight: bool, states: State, seed: Array
) -> LeafEvaluation:
    """Evaluate each state by one uniformly random playout.

    Args:
        game: The rules.
        use_insight: Whether `game.insight` prunes and proves tree nodes. Playouts never use it.
        states: [batch, ...].
        seed: A uint32 scalar.

    Returns:
        The evaluation, whose `prior` contains random sort keys in [0, 1].
    """

    def evaluate_state(state: State, state_seed: Array) -> LeafEvaluation:
        move_mask, result = (
            game.insight(state) if use_insight else compute_default_insight(game, state)
        )
        sort_keys = _hash_uint32(~state_seed + np.arange(move_mask.size, dtype=np.uint32)) / 2.0**32
        return LeafEvaluation(sort_keys, _run_playout(game, state, state_seed), move_mask, result)

    batch_size = len(jax.tree.leaves(states)[0])
    state_seeds = _hash_uint32(_hash_uint32(seed) + np.arange(batch_size, dtype=np.uint32))
    return jax.vmap(evaluate_state)(states, state_seeds)


def _run_playout(game: Game, state: State, seed: Array) -> Array:
    def sample_move_id(state: State, ply: Array) -> Array:
        """Return a uniformly random legal move plus 1, or 0 in a terminal state."""
        # The id is stored in the low bits of a random key, since `max` is far faster than `argmax`.
        legal_mask = game.legal(state)
        move_ids = np.arange(1, legal_mask.size + 1, dtype=np.uint32)
        id_bits = np.uint32(2 ** legal_mask.size.bit_length() - 1)
        random_bits = _hash_uint32(seed + ply * np.uint32(legal_mask.size) + move_ids)
        keys = random_bits & ~id_bits | move_ids
        return (_compute_vectorized_max(keys * legal_mask) & id_bits).astype(int)

    def should_continue(carry: tuple[State, Array, Array]) -> Array:
        _, ply, move_id = carry
        return (move_id > 0) & (ply < game.move_limit)

    def play_move(carry: tuple[State, Array, Array]) -> tuple[State, Array, Array]:
        state, ply, move_id = carry
        state = game.play(state, move_id - 1)
        return state, ply + 1, sample_move_id(state, ply + 1)

    initial_carry = state, np.uint32(0), sample_move_id(state, np.uint32(0))
    state, ply, move_id = jax.lax.while_loop(should_continue, play_move, initial_carry)
    sign = jnp.where(ply % 2, -1.0, 1.0)
    return jnp.where(move_id > 0, 0, sign * compute_clipped_score(game, state))


def _compute_vectorized_max(values: Array) -> Array:
    """Reduce over chunks, which may overlap, since XLA's own reduction is not vectorized."""
    size = len(values)
    chunk_size = min(size, max(16, size // 32))
    starts = (min(start, size - chunk_size) for start in range(0, size, chunk_size))
    chunks = (values[start:][:chunk_size] for start in starts)
    return jax.lax.optimization_barrier(functools.reduce(jnp.maximum, chunks)).max()


def _hash_uint32(x: Array) -> Array:
    """Apply the MurmurHash3 finalizer. `jax.random` would cost more than the game itself."""
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return x ^ x >> 16
