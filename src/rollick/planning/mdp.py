"""`MDP`: a finite Markov decision process with a known model."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from rollick.errors import Error, validate_choice, validate_number
from rollick.planning import sources
from rollick.planning.discounted import solve_discounted, solve_finite_horizon
from rollick.planning.model import MdpDefinition, SolverResult, SparseTransitionModel
from rollick.planning.solution import Solution

METHODS = "auto", "value", "policy"
MAX_HORIZON = 10**6
MAX_SCHEDULE_ENTRIES = 2**28  # horizon times the number of states


class MDP(MdpDefinition):
    """A finite MDP. Create one with `from_table`, `from_arrays` or `from_gymnasium`."""

    def __init__(self, described: MdpDefinition):
        vars(self).update(vars(described))

    @classmethod
    def from_table(cls, source: Any, **columns: str | int | None) -> "MDP":
        """Read a table with the columns state, action, next_state, probability and reward.

        Args:
            source: Anything that `rollick.tables.read` accepts.
            columns: Other names or one-based numbers for these columns, as in `state="From"`.
                With `cost` instead of `reward`, the rewards are that column's negatives.

        Raises:
            Error: If the table is unreadable, or its probabilities or rewards are invalid.
        """
        return cls(sources.read_transition_table(source, columns))

    @classmethod
    def from_arrays(cls, transitions: Any, rewards: Any) -> "MDP":
        """Create an MDP from arrays. A state with no transitions is terminal.

        Args:
            transitions: Probabilities of shape [state, action, next state], or a sparse matrix
                with one row for each state-action pair.
            rewards: Shape [state, action] or [state, action, next state]. Minus infinity marks an
                unavailable action.

        Raises:
            Error: If the shapes disagree, or the probabilities or rewards are invalid.
        """
        return cls(sources.convert_arrays(transitions, rewards))

    @classmethod
    def from_gymnasium(cls, env: Any) -> "MDP":
        """Read the transition table `P` of a toy-text environment, ignoring its time limit.

        Args:
            env: An environment, its id, or a function that creates it. It is reset and stepped,
                to check `P` against its actual dynamics.

        Raises:
            Error: If the environment has no valid table `P`, or its steps contradict `P`.
        """
        return cls(sources.read_toy_text_env(env))

    def solve(
        self,
        gamma: float = 1,
        *,
        horizon: int | None = None,
        method: str = "auto",
        tolerance: float = 1e-6,
    ) -> Solution:
        """Compute the optimal values and policy.

        Args:
            gamma: Discount factor in [0, 1].
            horizon: Number of steps, or None for an infinite horizon.
            method: "value" or "policy" iteration, or "auto" for modified policy iteration.
            tolerance: Target for `Solution.error`.

        Returns:
            The values, actions and error bound.

        Raises:
            Error: If an argument is out of range, or a value is unbounded at `gamma` = 1.
        """
        result = self._run_solver(self.model, gamma, horizon, method, tolerance)
        return Solution(self, gamma, result.error_bound, result, _is_optimal=True)

    def evaluate(
        self,
        policy: Any,
        gamma: float = 1,
        *,
        horizon: int | None = None,
        method: str = "auto",
        tolerance: float = 1e-6,
    ) -> Solution:
        """Compute the values of a fixed policy. The other arguments are those of `solve`.

        Args:
            policy: "uniform"; a dict from each state to an action or to probabilities by action;
                an array of shape [state] or [state, action]; or a deterministic `Policy`.

        Returns:
            The values and their error bound, without actions.

        Raises:
            Error: If `policy` is invalid, or as `solve` does.
        """
        model, row_probabilities = self.model, self._compute_row_probabilities(policy)
        rows = np.flatnonzero(row_probabilities)
        policy_matrix = scipy.sparse.csr_array(
            (row_probabilities[rows], (model.row_states[rows], rows)),
            (model.state_count, model.row_count),
        )
        chain = SparseTransitionModel(
            probabilities=policy_matrix @ model.probabilities,
            rewards=policy_matrix @ model.rewards,
            row_states=np.arange(model.state_count),
            can_terminate=policy_matrix @ model.can_terminate > 0,
        )
        result = self._run_solver(chain, gamma, horizon, method, tolerance)._replace(schedule=None)
        return Solution(self, gamma, result.error_bound, result, _is_optimal=False)

    def __repr__(self) -> str:
        return f"<MDP of {len(self.states):,} states and {len(self.actions):,} actions>"

    def _run_solver(
        self,
        model: SparseTransitionModel,
        gamma: float,
        horizon: int | None,
        method: str,
        tolerance: float,
    ) -> SolverResult:
        validate_number("gamma", gamma, 0, 1)
        validate_number("tolerance", tolerance, 1e-300)
        validate_choice("method", method, *METHODS)
        if horizon is not None:
            max_horizon = min(MAX_SCHEDULE_ENTRIES // model.state_count, MAX_HORIZON)
            validate_number("horizon", horizon, 1, max_horizon, integer=True)
            return solve_finite_horizon(model, gamma, horizon)
        if gamma < 1:
            return solve_discounted(model, gamma, method, tolerance)
        from rollick.planning.undiscounted import UnboundedValueError, solve_undiscounted

        try:
            return solve_undiscounted(model, tolerance)
        except UnboundedValueError as error:
            raise Error(
                f"With gamma=1, the value of state {self.states[error.state]!r} is unbounded or "
                f"undefined: from that state, {error.reason}. Set gamma below 1, or set a horizon."
            ) from None

    @functools.cached_property
    def _state_indices(self) -> dict[Any, int]:
        return {state: index for index, state in enumerate(self.states)}

    @functools.cached_property
    def _action_indices(self) -> dict[Any, int]:
        return {action: index for index, action in enumerate(self.actions)}

    def _compute_row_probabilities(self, policy: Any) -> np.ndarray:
        """Return the probability of each row's action in its state, shape [row]."""
        row_states = self.model.row_states
        if isinstance(policy, str):
            validate_choice("policy", policy, "uniform")
            return 1 / np.bincount(row_states)[row_states]
        matrix = scipy.sparse.csr_array(self._to_policy_matrix(policy))
        is_terminal = self.row_actions < 0
        probabilities = np.where(is_terminal, 1, matrix[row_states, self.row_actions.clip(0)])
        totals = np.bincount(row_states, probabilities)
        has_negative = np.bincount(row_states, probabilities < 0) > 0
        is_invalid = ~(abs(totals - 1) <= sources.PROBABILITY_SUM_TOLERANCE) | has_negative
        if is_invalid.any():
            state = int(is_invalid.argmax())
            raise Error(
                f"In state {self.states[state]!r}, the policy's probabilities of the available "
                f"actions sum to {totals[state]:g}. They must be non-negative and sum to 1."
            )
        return probabilities / totals[row_states]

    def _to_policy_matrix(self, policy: Any) -> Any:
        """Return action probabilities, shape [state, action]."""
        shape = len(self.states), len(self.actions)
        if hasattr(policy, "act"):
            policy = self._query_policy(policy)
        if isinstance(policy, Mapping):
            return self._convert_policy_dict(policy)
        array = np.asarray(policy)
        if array.shape == shape[:1] and array.dtype.kind in "iu":
            return array[:, None] == np.arange(shape[1])
        if array.shape != shape or array.dtype.kind not in "fiub":
            raise Error(
                f"policy must be integers of shape {shape[:1]} or probabilities of shape {shape}, "
                f"not {array.dtype} of shape {array.shape}."
            )
        return array

    def _convert_policy_dict(self, policy: Mapping[Any, Any]) -> Any:
        entries = []
        try:
            for state, choice in policy.items():
                distribution = choice if isinstance(choice, Mapping) else {choice: 1}
                entries += [
                    (self._state_indices[state], self._action_indices[action], probability)
                    for action, probability in distribution.items()
                ]
            states, actions, probabilities = np.array(entries, float).reshape(-1, 3).T
        except (KeyError, TypeError, ValueError) as error:
            raise Error(
                f"policy has an unknown state, action or an invalid probability: {error}."
            ) from None
        return scipy.sparse.csr_array(
            (probabilities, (states.astype(int), actions.astype(int))),
            (len(self.states), len(self.actions)),
        )

    def _query_policy(self, policy: Any) -> Sequence[int]:
        if policy.stochastic or policy.memory_size:
            raise Error("policy is stochastic or recurrent. Pass its probabilities as an array.")
        action_mask = np.zeros((len(self.states), len(self.actions)), bool)
        action_mask[self.model.row_states, self.row_actions] = True
        return policy.act(np.arange(len(self.states)), action_mask)
