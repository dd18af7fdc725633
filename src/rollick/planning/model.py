"""The sparse representation of a finite MDP: one matrix row for each state-action pair."""

import concurrent.futures
import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from rollick.system import get_cpu_count

MIN_ENTRIES_PER_THREAD = 200_000


class SparseTransitionModel:
    """Transition probabilities and expected rewards, with one row for each state-action pair.

    Rows are sorted by state, and every state has at least one. A model with exactly one row for
    each state is the Markov chain of a policy.

    Args:
        probabilities: CSR matrix of shape [row, next state]. One minus the sum of a row is its
            termination probability.
        rewards: Expected reward, shape [row].
        row_states: State index of each row, shape [row].
        can_terminate: Whether the termination probability is positive, shape [row].
    """

    def __init__(
        self,
        probabilities: Any,
        rewards: np.ndarray,
        row_states: np.ndarray,
        can_terminate: np.ndarray,
    ):
        self.probabilities = probabilities
        self.rewards = rewards
        self.row_states = row_states
        self.can_terminate = can_terminate
        self.row_count, self.state_count = probabilities.shape

    @functools.cached_property
    def first_rows(self) -> np.ndarray:
        """The index of the first row of each state, shape [state]."""
        return np.flatnonzero(np.diff(self.row_states, prepend=-1))

    def select_rows(self, rows: np.ndarray) -> "SparseTransitionModel":
        """Return the model that consists of the row indices `rows`."""
        return SparseTransitionModel(
            self.probabilities[rows],
            self.rewards[rows],
            self.row_states[rows],
            self.can_terminate[rows],
        )

    def replace_rewards(self, rewards: np.ndarray) -> "SparseTransitionModel":
        """Return a model with the same transitions and `rewards` of shape [row]."""
        return SparseTransitionModel(
            self.probabilities, rewards, self.row_states, self.can_terminate
        )

    def compute_q_values(self, values: np.ndarray, gamma: float) -> np.ndarray:
        """Return the Bellman backup `r + gamma * P @ values` of `values` [state], shape [row]."""
        q_values = np.empty(self.row_count)
        discounted_values = gamma * values

        def back_up_block(block: tuple[slice, Any]) -> None:
            rows, probabilities = block
            np.add(probabilities @ discounted_values, self.rewards[rows], out=q_values[rows])

        map_blocks = _get_thread_pool().map if len(self._row_blocks) > 1 else map
        list(map_blocks(back_up_block, self._row_blocks))
        return q_values

    def maximize_over_actions(self, q_values: np.ndarray) -> np.ndarray:
        """Reduce `q_values` [row] to the maximum of each state, shape [state]."""
        if len(q_values) == self.state_count:
            return q_values
        return np.maximum.reduceat(q_values, self.first_rows)

    def find_first_rows(self, row_mask: np.ndarray) -> np.ndarray:
        """Return each state's first row in `row_mask` [row], or -1 if it has none."""
        rows = np.flatnonzero(row_mask)
        rows = rows[np.diff(self.row_states[rows], prepend=-1) > 0]
        first_rows = np.full(self.state_count, -1)
        first_rows[self.row_states[rows]] = rows
        return first_rows

    def find_greedy_rows(self, q_values: np.ndarray, max_values: np.ndarray) -> np.ndarray:
        """Return each state's first row whose entry in `q_values` attains `max_values` [state]."""
        return self.find_first_rows(q_values >= max_values[self.row_states])

    def bound_rounding_error(self, values: np.ndarray) -> float:
        """Return an upper bound on the float64 rounding error of one backup of `values`."""
        magnitude = abs(values).max() + self._max_absolute_reward
        return float(np.finfo(float).eps * self._max_term_count * magnitude)

    @functools.cached_property
    def _max_term_count(self) -> int:
        return int(np.diff(self.probabilities.indptr).max()) + 3

    @functools.cached_property
    def _max_absolute_reward(self) -> float:
        return abs(self.rewards).max()

    @functools.cached_property
    def _row_blocks(self) -> list[tuple[slice, Any]]:
        """One view of the matrix for each CPU core. SciPy multiplies them in parallel."""
        matrix = self.probabilities
        block_count = max(1, min(get_cpu_count(), matrix.nnz // MIN_ENTRIES_PER_THREAD))
        boundaries = np.linspace(0, self.row_count, block_count + 1).astype(int)
        blocks = []
        for start, stop in itertools.pairwise(boundaries):
            block = scipy.sparse.csr_array((stop - start, self.state_count))
            entries = slice(matrix.indptr[start], matrix.indptr[stop])
            block.data, block.indices = matrix.data[entries], matrix.indices[entries]
            block.indptr = matrix.indptr[start : stop + 1] - matrix.indptr[start]
            blocks.append((slice(start, stop), block))
        return blocks


class MdpDefinition:
    """A transition model with the names of its states and actions.

    Args:
        model: The transitions and rewards.
        row_actions: Action index of each row; -1 for the single empty row of a terminal state.
        states: State names, by index.
        actions: Action names, by index.
        env_id: The registered Gymnasium id that the model came from, if any.
    """

    def __init__(
        self,
        model: SparseTransitionModel,
        row_actions: np.ndarray,
        states: Sequence[Any],
        actions: Sequence[Any],
        env_id: str | None = None,
    ):
        self.model = model
        self.row_actions = row_actions
        self.states = states
        self.actions = actions
        self.env_id = env_id


class SolverResult(NamedTuple):
    """The output of every solver."""

    values: np.ndarray  # [state]
    policy_rows: np.ndarray  # [state]: the row of the greedy action
    error_bound: float
    next_values: np.ndarray  # [state]: the values after one step, which give the Q-values
    schedule: np.ndarray | None = None  # [step, state]: `policy_rows` of a finite horizon


@functools.cache
def _get_thread_pool() -> concurrent.futures.Executor:
    return concurrent.futures.ThreadPoolExecutor(get_cpu_count(), "rollick-planning")
