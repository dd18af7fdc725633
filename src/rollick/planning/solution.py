"""The result of solving or evaluating an MDP, by name, by index and as a `Policy`."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from rollick.errors import Error, validate_number
from rollick.planning.model import MdpDefinition, SolverResult

if TYPE_CHECKING:
    from rollick.policy import Policy


@dataclasses.dataclass(frozen=True, eq=False)
class Solution:
    """The state values of an `MDP` and, from `solve`, its optimal policy."""

    mdp: MdpDefinition  # the `MDP` that was solved
    gamma: float  # the discount factor
    error: float  # upper bound on the error of every value, and on the suboptimality of `actions`
    _result: SolverResult = dataclasses.field(repr=False)
    _is_optimal: bool = dataclasses.field(repr=False)  # False for the result of `evaluate`

    @functools.cached_property
    def value_array(self) -> np.ndarray:
        """The state values, in the order of `mdp.states`."""
        is_terminal = self.mdp.row_actions[self.mdp.model.first_rows] < 0
        return np.where(is_terminal, 0, self._result.values)

    @functools.cached_property
    def values(self) -> dict[Any, float]:
        """The state values, by state name."""
        return dict(zip(self.mdp.states, self.value_array.tolist(), strict=True))

    @functools.cached_property
    def q_array(self) -> np.ndarray:
        """The action values, shape [state, action]; minus infinity for an unavailable action."""
        states, actions, q_values = self._compute_q_entries()
        table = np.full((len(self.mdp.states), len(self.mdp.actions)), -np.inf)
        table[states, actions] = q_values
        return table

    @functools.cached_property
    def q(self) -> dict[Any, dict[Any, float]]:
        """The action values, by state name and action name. Terminal states are omitted."""
        q_by_state: dict[Any, dict[Any, float]] = {}
        columns = (column.tolist() for column in self._compute_q_entries())
        for state, action, value in zip(*columns, strict=True):
            q_by_state.setdefault(self.mdp.states[state], {})[self.mdp.actions[action]] = value
        return q_by_state

    @functools.cached_property
    def actions(self) -> dict[Any, Any]:
        """The optimal action of each non-terminal state; with a horizon, at the first step."""
        return self.actions_at(0)

    def actions_at(self, step: int) -> dict[Any, Any]:
        """Return the optimal action name of each non-terminal state, by state name.

        Args:
            step: Zero-based time step within a finite horizon.

        Raises:
            Error: As `action_array` does.
        """
        pairs = zip(self.mdp.states, self.action_array(step).tolist(), strict=True)
        return {state: self.mdp.actions[action] for state, action in pairs if action >= 0}

    def action_array(self, step: int = 0) -> np.ndarray:
        """Return each state's optimal action as an index into `mdp.actions`; -1 if terminal.

        Args:
            step: Zero-based time step within a finite horizon.

        Raises:
            Error: If `step` is outside the horizon, or this is the result of `evaluate`.
        """
        if not self._is_optimal:
            raise Error("The result of evaluate has values but no actions. Use solve for actions.")
        schedule = self._result.schedule
        if schedule is None:
            return self.mdp.row_actions[self._result.policy_rows]
        validate_number("step", step, 0, len(schedule) - 1, integer=True)
        return self.mdp.row_actions[schedule[step]]

    @functools.cached_property
    def policy(self) -> "Policy":
        """A `Policy` that maps an index into `mdp.states` to an index into `mdp.actions`."""
        from rollick.planning.lookup_policy import create_lookup_policy

        actions = self.action_array()
        if self._result.schedule is not None:
            raise Error("With a horizon, the optimal action depends on the step. Use actions_at.")
        return create_lookup_policy(actions, self.value_array, self.q_array, self.mdp.env_id)

    def _compute_q_entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the state index, action index and Q-value of every available pair."""
        model, actions = self.mdp.model, self.mdp.row_actions
        q_values = model.compute_q_values(self._result.next_values, self.gamma)
        is_available = actions >= 0
        return model.row_states[is_available], actions[is_available], q_values[is_available]
