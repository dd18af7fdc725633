"""Batched Monte Carlo tree search, with the proof propagation of MCTS-Solver.

A search is parameterized by a `LeafEvaluator` and a `SelectionFunction`. The trees of a batch share
one node table, whose first rows are the roots. Values are for the player to move.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rollick.games.game import UNKNOWN, Game, State
from rollick.types import Array

MASKED = -4.0  # sentinel in `Edges.proven_result`, for an illegal or pruned move
PROOF_SCORE_OFFSET = 1e5


class Edges(NamedTuple):
    """The statistics of the moves from a batch of nodes. Each field is [node, move].

    The properties accept NumPy and JAX arrays.
    """

    prior: Array
    visit_count: Array
    value_sum: Array
    proven_result: Array  # the result under optimal play, UNKNOWN or MASKED
    child_index: Array  # 0 if the move is not expanded, or is proven

    @property
    def is_proven(self) -> Array:
        """Whether the result of each move is proven, [node, move]."""
        return abs(self.proven_result) <= 1

    @property
    def q_value(self) -> Array:
        """The proven result of each move, or else its mean backed-up value, [node, move]."""
        xp = self.proven_result.__array_namespace__()
        mean_value = self.value_sum / xp.maximum(self.visit_count, 1)
        return xp.where(self.is_proven, self.proven_result, mean_value)

    @property
    def lower_bound(self) -> Array:
        """The best proven result among the moves, or -1 if none is proven, [node]."""
        xp = self.proven_result.__array_namespace__()
        return xp.where(self.is_proven, self.proven_result, -1).max(-1)

    @property
    def node_result(self) -> Array:
        """The result of each node, [node]: UNKNOWN until a move wins or all moves are proven."""
        xp = self.proven_result.__array_namespace__()
        lower_bound = self.lower_bound
        return xp.where(lower_bound == 1, lower_bound, self.proven_result.max(-1))

    def select_unproven_move(self, scores: Array) -> Array:
        """Return the unproven move with the highest of `scores`, [node].

        Proven moves need no further visits, since backups include them through `lower_bound`.
        """
        return jnp.where(self.proven_result == UNKNOWN, scores, -np.inf).argmax(-1)

    def apply_proofs(self, scores: Array) -> Array:
        """Offset `scores` so that proven wins rank first, and dominated and masked moves last.

        Args:
            scores: [node, move], with magnitudes below 1e4.
        """
        result = self.proven_result
        xp = result.__array_namespace__()
        is_dominated = self.is_proven & (result < self.lower_bound[..., None]) | (result == -1)
        scores = scores + xp.where(result == 1, PROOF_SCORE_OFFSET, 0)
        scores = scores - xp.where(is_dominated, PROOF_SCORE_OFFSET, 0)
        return xp.where(result == MASKED, -np.inf, scores)


class LeafEvaluation(NamedTuple):
    """The evaluation of a batch of states."""

    prior: Array  # [batch, move]
    value: Array  # [batch]
    move_mask: Array  # [batch, move]: the moves to search
    result: Array  # [batch]: the proven result, or UNKNOWN


# Maps a batch of states and a uint32 seed to their evaluation.
LeafEvaluator = Callable[[State, Array], LeafEvaluation]
# Maps edges [node, move] and node values [node] to selection scores [node, move].
SelectionFunction = Callable[[Edges, Array], Array]


class SearchTree(NamedTuple):
    """The node table of a batch of search trees."""

    edge_table: Array  # [node, field of Edges, move]
    node_values: Array  # [node], from the leaf evaluator
    parent_edges: Array  # [node, 2]: the parent's index and move, or -1 for a root
    node_count: Array

    @classmethod
    def create_empty(cls, capacity: int, move_count: int) -> "SearchTree":
        """Allocate a table for `capacity` nodes, without initializing the edges."""
        return cls(
            edge_table=jax.lax.empty((capacity, len(Edges._fields), move_count), np.float32),
            node_values=jnp.zeros(capacity),
            parent_edges=jnp.zeros((capacity, 2), np.int32),
            node_count=jnp.int32(0),
        )

    def get_edges(self, node_indices: Any) -> Edges:
        """Return the edges of the nodes at `node_indices`, an index array or a slice."""
        return Edges(*jnp.unstack(self.edge_table[node_indices], axis=1))

    def initialize_roots(self, evaluation: LeafEvaluation) -> "SearchTree":
        """Discard all nodes, and add one root for each state in `evaluation`."""
        parent_edges = jnp.full((len(evaluation.value), 2), -1, np.int32)
        return self._replace(node_count=jnp.int32(0)).append_nodes(evaluation, parent_edges, True)

    def append_nodes(
        self, evaluation: LeafEvaluation, parent_edges: Array, should_keep: Array
    ) -> "SearchTree":
        """Write a batch of nodes at `node_count`, which advances only if `should_keep`."""

        def write_rows(array: Array, rows: Array) -> Array:
            rows = rows.astype(array.dtype)
            return jax.lax.dynamic_update_slice_in_dim(array, rows, self.node_count, 0)

        zeros = jnp.zeros_like(evaluation.prior)
        edges = Edges(
            prior=evaluation.prior,
            visit_count=zeros,
            value_sum=zeros,
            proven_result=jnp.where(evaluation.move_mask, UNKNOWN, MASKED),
            child_index=zeros,
        )
        return SearchTree(
            edge_table=write_rows(self.edge_table, jnp.stack(edges, 1)),
            node_values=write_rows(self.node_values, evaluation.value),
            parent_edges=write_rows(self.parent_edges, parent_edges),
            node_count=self.node_count + should_keep * len(zeros),
        )


class _TraversedEdge(NamedTuple):
    """The last edge that each simulation of a batch has followed. Each field is [batch]."""

    node_index: Array
    move: Array
    next_state: State
    proven_result: Array
    child_index: Array


class _Backup(NamedTuple):
    """The edge that each simulation updates next, and the value of its child, as [batch]."""

    node_index: Array  # -1 after the root has been updated
    move: Array
    child_index: Array
    child_value: Array
    child_result: Array


def run_simulation(
    game: Game,
    tree: SearchTree,
    root_states: State,
    root_moves: Array,
    evaluate_leaves: LeafEvaluator,
    score_moves: SelectionFunction,
    seed: Array,
) -> SearchTree:
    """Run one simulation from each root: selection, evaluation, expansion and backup.

    Args:
        game: The rules.
        tree: The node table, whose first rows are the roots.
        root_states: The state of each root, [batch, ...].
        root_moves: The first move of each simulation, [batch].
        evaluate_leaves: Evaluates the states that the selection reaches.
        score_moves: Selects the moves below the root.
        seed: A uint32 scalar for `evaluate_leaves`.

    Returns:
        The updated tree.
    """
    edge = _select_leaves(game, tree, root_states, root_moves, score_moves)
    evaluation = evaluate_leaves(edge.next_state, seed)
    result = jnp.where(edge.proven_result == UNKNOWN, evaluation.result, -edge.proven_result)
    # The last rows of a full table are scratch space for leaves that are not kept.
    batch_size = len(root_moves)
    has_capacity = tree.node_count + 2 * batch_size <= len(tree.node_values)
    is_expanded = (result == UNKNOWN) & has_capacity
    child_indices = jnp.where(is_expanded, tree.node_count + jnp.arange(batch_size), 0)
    parent_edges = jnp.stack([edge.node_index, edge.move], 1)
    tree = tree.append_nodes(evaluation, parent_edges, is_expanded.any())
    backup = _Backup(edge.node_index, edge.move, child_indices, evaluation.value, result)
    return _back_up_values(tree, backup)


def _select_leaves(
    game: Game,
    tree: SearchTree,
    root_states: State,
    root_moves: Array,
    score_moves: SelectionFunction,
) -> _TraversedEdge:
    def traverse_edge(node_indices: Array, moves: Array, states: State) -> _TraversedEdge:
        edge = Edges(*tree.edge_table[node_indices, :, moves].T)
        next_states = jax.vmap(game.play)(states, moves)
        return _TraversedEdge(
            node_indices, moves, next_states, edge.proven_result, edge.child_index.astype(int)
        )

    def descend_level(edge: _TraversedEdge) -> _TraversedEdge:
        node_indices = edge.child_index
        edges = tree.get_edges(node_indices)
        moves = edges.select_unproven_move(score_moves(edges, tree.node_values[node_indices]))
        next_edge = traverse_edge(node_indices, moves, edge.next_state)
        return select_rows(node_indices > 0, next_edge, edge)

    root_edge = traverse_edge(jnp.arange(len(root_moves)), root_moves, root_states)
    return jax.lax.while_loop(lambda edge: edge.child_index.any(), descend_level, root_edge)


def _back_up_values(tree: SearchTree, leaf_backup: _Backup) -> SearchTree:
    def ascend_level(carry: tuple[Array, _Backup]) -> tuple[Array, _Backup]:
        edge_table, backup = carry
        node_indices = backup.node_index
        is_unproven = backup.child_result == UNKNOWN
        value = -jnp.where(is_unproven, backup.child_value, backup.child_result)
        edge = Edges(*edge_table[node_indices, :, backup.move].T)
        updated_edge = edge._replace(
            visit_count=edge.visit_count + 1,
            value_sum=edge.value_sum + value,
            proven_result=jnp.where(is_unproven, UNKNOWN, value),
            child_index=backup.child_index * is_unproven,
        )
        # Finished simulations index out of bounds, which drops their writes.
        rows = jnp.where(node_indices < 0, len(edge_table), node_indices)
        edge_table = edge_table.at[rows, :, backup.move].set(
            jnp.stack(updated_edge, 1), mode="drop"
        )
        edges = tree._replace(edge_table=edge_table).get_edges(node_indices)
        parents, moves = jnp.where(node_indices < 0, -1, tree.parent_edges[node_indices].T)
        return edge_table, _Backup(
            node_index=parents,
            move=moves,
            child_index=node_indices,
            child_value=jnp.maximum(value, edges.lower_bound),
            child_result=edges.node_result,
        )

    edge_table, _ = jax.lax.while_loop(
        lambda carry: (carry[1].node_index >= 0).any(), ascend_level, (tree.edge_table, leaf_backup)
    )
    return tree._replace(edge_table=edge_table)


def select_rows(condition: Array, on_true: Any, on_false: Any) -> Any:
    """Apply `jnp.where` along the first axis of two pytrees, with a `condition` of [batch]."""

    def select_row(flag: Array, true_row: Any, false_row: Any) -> Any:
        return jax.tree.map(lambda a, b: jnp.where(flag, a, b), true_row, false_row)

    return jax.vmap(select_row)(condition, on_true, on_false)
