"""Reachability and end components in the transition graph of an MDP."""

import itertools
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse import csgraph

from rollick.planning.model import SparseTransitionModel

ITERATIONS_PER_PRUNING = 16  # most models converge before the first pruning


def find_rows_toward_goals(
    model: SparseTransitionModel, is_allowed: np.ndarray, is_goal: np.ndarray
) -> np.ndarray:
    """Return for each state an allowed row on a shortest path to a goal row, or -1 if none exists.

    Args:
        model: The transitions.
        is_allowed: Rows that the path may use, shape [row].
        is_goal: Rows that end the path, shape [row].
    """
    graph = _build_reverse_graph(model, is_allowed, is_goal)
    predecessors = csgraph.breadth_first_order(graph, graph.shape[0] - 1)[1][: model.state_count]
    return np.where(predecessors >= 0, predecessors - model.state_count, -1)


def find_proper_policy(model: SparseTransitionModel) -> np.ndarray:
    """Return for each state a row from which termination is reachable, or -1 if none exists."""
    return find_rows_toward_goals(model, np.ones(model.row_count, bool), model.can_terminate)


def count_steps_to_termination(model: SparseTransitionModel) -> np.ndarray:
    """Return each state's shortest path length to termination, ignoring the probabilities."""
    graph = _build_reverse_graph(model, np.ones(model.row_count, bool), model.can_terminate)
    return csgraph.dijkstra(graph, indices=graph.shape[0] - 1)[: model.state_count] / 2


def find_zero_reward_components(model: SparseTransitionModel) -> tuple[np.ndarray, np.ndarray]:
    """Find the maximal end components (de Alfaro, 1997) among the rows with zero reward.

    Returns:
        Whether each row stays inside an end component, shape [row], and the component index of
        each state, shape [state]. A state in no end component has an index of its own.
    """
    is_internal = (model.rewards == 0) & ~model.can_terminate
    entries = model.probabilities.tocoo()
    changes_state = model.row_states[entries.row] != entries.col
    rows, next_states = entries.row[changes_state], entries.col[changes_state]
    for iteration in itertools.count(1):
        rows, next_states = rows[is_internal[rows]], next_states[is_internal[rows]]
        states = model.row_states[rows]
        graph = scipy.sparse.csr_array(
            (np.ones(len(rows)), (states, next_states)), (model.state_count, model.state_count)
        )
        components = csgraph.connected_components(graph, connection="strong")[1]
        exit_rows = rows[components[states] != components[next_states]]
        if not len(exit_rows):
            break
        is_internal[exit_rows] = False
        if iteration % ITERATIONS_PER_PRUNING == 0:
            is_remaining = is_internal[rows]
            _prune_rows_into_sinks(
                model, is_internal, rows[is_remaining], next_states[is_remaining]
            )
    return is_internal, components


def collapse_components(
    model: SparseTransitionModel, is_internal: np.ndarray, components: np.ndarray
) -> tuple[SparseTransitionModel, np.ndarray]:
    """Replace each end component with one state that has an extra zero-reward stop action.

    Args:
        model: The transitions and rewards.
        is_internal: From `find_zero_reward_components`.
        components: From `find_zero_reward_components`.

    Returns:
        The quotient model, and the original index of each of its rows (-1 for a stop action).
    """
    stop_states = np.unique(components[model.row_states[is_internal]])
    stop_count, kept_rows = len(stop_states), np.flatnonzero(~is_internal)
    membership = scipy.sparse.csr_array(
        (np.ones(model.state_count), (np.arange(model.state_count), components))
    )
    probabilities = model.probabilities[kept_rows] @ membership
    probabilities.resize(len(kept_rows) + stop_count, probabilities.shape[1])
    unsorted_model = SparseTransitionModel(
        probabilities,
        rewards=np.r_[model.rewards[kept_rows], np.zeros(stop_count)],
        row_states=np.r_[components[model.row_states[kept_rows]], stop_states],
        can_terminate=np.r_[model.can_terminate[kept_rows], np.ones(stop_count, bool)],
    )
    order = np.argsort(unsorted_model.row_states, kind="stable")
    return unsorted_model.select_rows(order), np.r_[kept_rows, np.full(stop_count, -1)][order]


def _build_reverse_graph(
    model: SparseTransitionModel, is_allowed: np.ndarray, is_goal: np.ndarray
) -> Any:
    """Nodes: states, rows, a root. Edges: root to goal row, next state to row, row to its state."""
    row_offset, root = model.state_count, model.state_count + model.row_count
    entries = model.probabilities.tocoo()
    is_entry_allowed = is_allowed[entries.row]
    allowed_rows, goal_rows = np.flatnonzero(is_allowed), np.flatnonzero(is_goal)
    sources = np.r_[
        np.full(len(goal_rows), root), entries.col[is_entry_allowed], row_offset + allowed_rows
    ]
    targets = np.r_[
        row_offset + goal_rows,
        row_offset + entries.row[is_entry_allowed],
        model.row_states[allowed_rows],
    ]
    return scipy.sparse.csr_array((np.ones(len(sources)), (sources, targets)), (root + 1, root + 1))


def _prune_rows_into_sinks(
    model: SparseTransitionModel, is_internal: np.ndarray, rows: np.ndarray, next_states: np.ndarray
) -> None:
    """Clear `is_internal` transitively. On a path graph, one SCC pass removes only one state."""
    incoming = scipy.sparse.csr_array(
        (np.ones(len(rows)), (next_states, rows)), (model.state_count, model.row_count)
    )
    out_degrees = np.bincount(model.row_states[np.unique(rows)], minlength=model.state_count)
    sinks = np.unique(next_states[out_degrees[next_states] == 0]).tolist()
    for sink in sinks:
        for row in incoming.indices[incoming.indptr[sink] : incoming.indptr[sink + 1]].tolist():
            if is_internal[row]:
                is_internal[row] = False
                state = model.row_states[row]
                out_degrees[state] -= 1
                if not out_degrees[state]:
                    sinks.append(state)
