"""Validated conversion of tables, arrays and toy-text environments to an `MdpDefinition`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, cast

import numpy as np
import scipy.sparse

from rollick import tables
from rollick.errors import Error
from rollick.planning.model import MdpDefinition, SparseTransitionModel

COLUMN_ROLES = "state", "action", "next_state", "probability", "reward"
# Covers rounding to float32 or to six decimals. Accepted rows are renormalized to sum to 1.
PROBABILITY_SUM_TOLERANCE = 1e-5
MAX_REWARD = 1e100


class OutcomeColumns(NamedTuple):
    """One entry for each outcome of each state-action pair."""

    states: np.ndarray
    actions: np.ndarray
    next_states: np.ndarray  # the number of states denotes termination
    probabilities: np.ndarray
    rewards: np.ndarray


def read_transition_table(source: Any, columns: Mapping[str, str | int | None]) -> MdpDefinition:
    """Implement `MDP.from_table`, which documents the arguments."""
    overrides = {role: str(name) for role, name in columns.items() if name is not None}
    has_costs = "cost" in overrides
    roles = (*COLUMN_ROLES[:-1], "cost") if has_costs else COLUMN_ROLES
    if unexpected_roles := sorted(overrides.keys() - set(roles)):
        raise Error(
            f"Cannot use the column argument {unexpected_roles[0]}. Name columns only for "
            f"{', '.join(COLUMN_ROLES)} or else cost."
        )
    names = [overrides.get(role, role) for role in roles]
    state_column, action_column, next_state_column, *numeric_columns = names
    table = tables.read(source, names)
    if not has_costs and "reward" not in overrides and "cost" in table:
        table.raise_error(
            "it has both a reward and a cost column. Select one with --reward or --cost."
        )
    table.validate_no_near_matches([role for role in roles if role not in overrides], names)
    state_names, (states, next_states) = table.categories(state_column, next_state_column)
    action_names, (actions,) = table.categories(action_column)
    probabilities, rewards = table.numbers(*numeric_columns)
    if has_costs:
        rewards = 0 - rewards  # unary minus would give -0.0
    # `categories` lists the states that have rows first.
    _validate_terminal_names(table, state_names, non_terminal_count=int(states.max()) + 1)
    del table  # frees its memory before the matrices are built
    outcomes = OutcomeColumns(states, actions, next_states, probabilities, rewards)
    return _convert_outcomes(outcomes, state_names, action_names)


def read_toy_text_env(source: Any) -> MdpDefinition:
    """Implement `MDP.from_gymnasium`, which documents the argument."""
    from rollick.envs.source import get_registered_id, open_single_env
    from rollick.planning.model_check import validate_transition_table

    with open_single_env(source, "An MDP") as env:
        definition = _convert_toy_text_table(env)
        validate_transition_table(env, cast(Any, env.unwrapped).P)
    definition.env_id = get_registered_id(source)
    return definition


def _convert_toy_text_table(env: Any) -> MdpDefinition:
    transition_table = getattr(env.unwrapped, "P", None)
    state_count = getattr(env.observation_space, "n", 0)
    action_count = getattr(env.action_space, "n", 0)
    if not (isinstance(transition_table, dict) and state_count and action_count):
        raise Error(
            "The environment has no table `P` of its transitions with Discrete spaces, as toy-text "
            "environments have. Use MDP.from_table or MDP.from_arrays."
        )
    entries = [
        (state, action, state_count if terminated else next_state, probability, reward)
        for state, outcomes_by_action in transition_table.items()
        for action, outcomes in outcomes_by_action.items()
        for probability, next_state, reward, terminated in outcomes
    ]
    *indices, probabilities, rewards = np.array(entries, float).T
    states, actions, next_states = (column.astype(np.int32) for column in indices)
    columns = OutcomeColumns(states, actions, next_states, probabilities, rewards)
    return _convert_outcomes(columns, range(state_count), range(action_count))


def convert_arrays(transitions: Any, rewards: Any) -> MdpDefinition:
    """Implement `MDP.from_arrays`, which documents the arguments."""
    try:
        rewards = np.asarray(rewards, float)
        if not scipy.sparse.issparse(transitions):
            transitions = np.asarray(transitions, float)
    except (TypeError, ValueError) as error:
        raise Error(f"transitions and rewards must be numeric arrays ({error}).") from None
    state_count, action_count = (*rewards.shape, 0, 0)[:2]
    flat_shape = state_count * action_count, state_count
    if (
        not rewards.size
        or transitions.shape not in ((state_count, action_count, state_count), flat_shape)
        or rewards.shape[2:] not in ((), (state_count,))
    ):
        raise Error(
            f"transitions of shape {transitions.shape} do not match rewards of shape "
            f"{rewards.shape}. Pass transitions as [state, action, next state], and rewards in "
            "that shape or as [state, action]."
        )
    matrix = scipy.sparse.csr_array(transitions.reshape(flat_shape), dtype=float, copy=True)
    matrix.eliminate_zeros()
    if rewards.ndim == 3:
        entries = matrix.tocoo()
        weighted_rewards = entries.data * rewards.reshape(flat_shape)[entries.coords]
        normalized_rewards = weighted_rewards / matrix.sum(1)[entries.row]
        rewards = np.bincount(entries.row, normalized_rewards, matrix.shape[0])
    rewards = rewards.ravel()
    has_transitions = np.diff(matrix.indptr[::action_count]) > 0
    pair_ids = np.flatnonzero(np.repeat(has_transitions, action_count) & (rewards != -np.inf))
    if len(pair_ids) < matrix.shape[0]:
        matrix = matrix[pair_ids]
    return _build_definition(
        matrix, rewards[pair_ids], pair_ids, range(state_count), range(action_count)
    )


def read_policy_table(
    source: Any, state_names: Sequence[Any], action_names: Sequence[Any]
) -> dict[Any, Any]:
    """Read a policy from a table with the columns state, action and optionally probability.

    Args:
        source: Anything that `rollick.tables.read` accepts. A row with an empty action belongs to
            a terminal state, and is skipped.
        state_names: The states of the MDP, which cells are matched to by their text.
        action_names: Likewise its actions.

    Returns:
        Probabilities by state and action.
    """
    table = tables.read(source, ["state", "action"])
    table.validate_no_near_matches(["state", "action", "probability"], [])
    has_probabilities = "probability" in table
    probabilities = table.numbers("probability")[0] if has_probabilities else np.ones(len(table))
    state_by_text = {str(name): name for name in state_names}
    action_by_text = {str(name): name for name in action_names}
    policy: dict[Any, Any] = {}
    rows = zip(table.text("state"), table.text("action"), probabilities, strict=True)
    for state_text, action_text, probability in rows:
        if action_text:
            distribution = policy.setdefault(state_by_text.get(state_text, state_text), {})
            action = action_by_text.get(action_text, action_text)
            distribution[action] = distribution.get(action, 0) + probability
    return policy


def _validate_terminal_names(
    table: tables.Table, state_names: list[str], non_terminal_count: int
) -> None:
    """Reject a terminal state whose name looks like a misspelling of a non-terminal one."""

    def normalize_state_name(name: str) -> str:
        return name.casefold().removesuffix(".0").rstrip(".")

    terminal_names = {normalize_state_name(name): name for name in state_names[non_terminal_count:]}
    if not terminal_names:
        return
    for name in state_names[:non_terminal_count]:
        if terminal_name := terminal_names.get(normalize_state_name(name)):
            table.raise_error(
                f"the state {terminal_name!r} has no rows, which would make it terminal, but "
                f"{name!r} has rows. Use the same spelling, or clearly different names."
            )


def _convert_outcomes(
    outcomes: OutcomeColumns, state_names: Sequence[Any], action_names: Sequence[Any]
) -> MdpDefinition:
    states, actions, next_states, probabilities, rewards = outcomes
    pair_ids = states.astype(np.int64) * len(action_names) + actions
    if (pair_ids[1:] < pair_ids[:-1]).any():
        order = np.argsort(pair_ids, kind="stable")
        pair_ids, next_states = pair_ids[order], next_states[order]
        probabilities, rewards = probabilities[order], rewards[order]
    starts = np.flatnonzero(np.diff(pair_ids, prepend=-1))
    with np.errstate(all="ignore"):
        totals = np.add.reduceat(probabilities, starts)
        expected_rewards = np.add.reduceat(probabilities * rewards, starts) / totals
    row_pointers = np.r_[starts, len(pair_ids)].astype(next_states.dtype)
    matrix = scipy.sparse.csr_array(
        (probabilities, next_states, row_pointers), (len(starts), len(state_names) + 1)
    )
    return _build_definition(matrix, expected_rewards, pair_ids[starts], state_names, action_names)


def _build_definition(
    matrix: Any,
    rewards: np.ndarray,
    pair_ids: np.ndarray,
    state_names: Sequence[Any],
    action_names: Sequence[Any],
) -> MdpDefinition:
    """Validate and normalize `matrix` in place. A pair id is `state * action_count + action`."""
    state_count, action_count = len(state_names), len(action_names)

    def raise_invalid_row(row: Any, description: str) -> NoReturn:
        state, action = divmod(int(pair_ids[row]), action_count)
        raise Error(
            f"State {state_names[state]!r} with action {action_names[action]!r} has {description}."
        )

    def find_entry_rows(is_selected: np.ndarray) -> np.ndarray:
        return matrix.indptr.searchsorted(np.flatnonzero(is_selected), "right") - 1

    if len(rows := find_entry_rows(matrix.data < 0)):
        raise_invalid_row(rows[0], "a probability below 0")
    totals = matrix @ np.ones(matrix.shape[1])
    if len(rows := np.flatnonzero(~(abs(totals - 1) <= PROBABILITY_SUM_TOLERANCE))):
        suffix = f", as do {len(rows) - 1:,} more" if len(rows) > 1 else ""
        raise_invalid_row(
            rows[0], f"probabilities that sum to {totals[rows[0]]:.7g}, not 1{suffix}"
        )
    if len(rows := np.flatnonzero(~(abs(rewards) < MAX_REWARD))):
        raise_invalid_row(rows[0], f"a reward that is not within ±{MAX_REWARD:g}")
    matrix.data /= np.repeat(totals, np.diff(matrix.indptr))

    is_termination = matrix.indices == state_count
    can_terminate = np.zeros(len(pair_ids), bool)
    can_terminate[find_entry_rows(is_termination & (matrix.data > 0))] = True
    matrix.data[is_termination] = 0
    matrix.eliminate_zeros()

    # Insert one empty row for each terminal state.
    row_states, row_actions = (ids.astype(np.int32) for ids in np.divmod(pair_ids, action_count))
    terminal_states = np.flatnonzero(np.bincount(row_states, minlength=state_count) == 0)
    insert_at = row_states.searchsorted(terminal_states)
    index_dtype = scipy.sparse.get_index_dtype(maxval=max(matrix.nnz, state_count))
    row_pointers = np.insert(matrix.indptr, insert_at, matrix.indptr[insert_at])
    indices = (array.astype(index_dtype, copy=False) for array in (matrix.indices, row_pointers))
    model = SparseTransitionModel(
        scipy.sparse.csr_array((matrix.data, *indices), (len(row_pointers) - 1, state_count)),
        rewards=np.insert(rewards, insert_at, 0),
        row_states=np.insert(row_states, insert_at, terminal_states),
        can_terminate=np.insert(can_terminate, insert_at, True),
    )
    return MdpDefinition(model, np.insert(row_actions, insert_at, -1), state_names, action_names)
