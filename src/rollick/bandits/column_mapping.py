"""The assignment of a log's columns to roles, and the validated reading of each role."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rollick.errors import Error
from rollick.tables.table import Table

MAX_POSITION = 10**4
MAX_REWARD = 1e15
MIN_PROPENSITY = 1e-12
DEFAULT_COLUMN_NAMES = {
    "action": ("item", "item_id", "action", "arm"),
    "reward": ("reward", "click", "clicked", "event"),
    "propensity": ("propensity", "propensity_score", "pscore"),
    "visit": ("visit", "visit_id", "session", "session_id"),
    "time": ("timestamp", "datetime", "time", "date"),
    "position": ("position", "slot"),
    "user": ("user", "user_id"),
}
IRREGULAR_PLURALS = {"propensity": ("propensities",)}


def get_id_column_names(role: str, roles: Mapping[str, str]) -> list[str]:
    """Return the candidate names of the id column of a user or item table, by priority.

    Args:
        role: "user" or "action".
        roles: The log's column names, by role.
    """
    log_name = roles.get(role, "")
    log_names = [log_name] if log_name and not log_name.isdecimal() else []
    return [*log_names, *DEFAULT_COLUMN_NAMES[role], "id"]


def assign_roles(
    table: Table, overrides: Mapping[str, str], has_user_table: bool, feature_names: list[str]
) -> dict[str, str]:
    """Return the column name of each role that the log has.

    Args:
        table: The log.
        overrides: Column names by role. An empty name disables an optional role.
        has_user_table: Whether the role "user" is required.
        feature_names: The feature columns, which take no optional role but "propensity".

    Raises:
        Error: If a role is ambiguous, a required one is missing, an unused column nearly
            matches a role's name, or a feature leaks the outcome.
    """
    roles = {role: table.get_column_name(name) for role, name in overrides.items() if name}
    for role in DEFAULT_COLUMN_NAMES:
        is_required = role in ("action", "reward") or (role == "user" and has_user_table)
        if role in roles or (not is_required and (role in overrides or role == "user")):
            continue
        assigned_names = list(roles.values())
        if role not in ("action", "reward", "propensity"):
            assigned_names += feature_names
        matches = _find_default_columns(table, role, allow_plural=is_required)
        matches = [name for name in matches if name not in assigned_names]
        if len(matches) > 1 and role != "time":
            table.raise_error(
                f"{' or '.join(matches)} could be the {role}. Select one with --{role}."
            )
        if is_required and not matches:
            names = ", ".join(filter(None, table.names))
            table.raise_error(f"it has no {role} column. Select one of {names:.300} with --{role}.")
        if matches:
            roles[role] = matches[0]
    if roles["action"] == roles["reward"]:
        table.raise_error(f"{roles['action']} cannot be both the action and the reward.")
    if leaked_names := {roles["reward"], roles.get("propensity")} & set(feature_names):
        raise Error(
            f"{leaked_names.pop()} is unknown before the recommendation, so it cannot be a feature."
        )
    used_names = [*roles.values(), *feature_names]
    for role in DEFAULT_COLUMN_NAMES:
        if role not in overrides and (role != "user" or has_user_table):
            _validate_no_near_match(table, role, roles.get(role), used_names)
    return roles


def get_unused_names(table: Table, roles: Mapping[str, str]) -> list[str]:
    """Return the named columns of `table` that have no role."""
    return [name for name in table.names if name and name not in roles.values()]


def read_times(
    table: Table, roles: dict[str, str], is_explicit: bool, notes: list[str]
) -> np.ndarray | None:
    """Return the times in seconds, or None, and update `roles["time"]` to match.

    Unless the column `is_explicit`, each default name is tried in turn, and `notes` records those
    that cannot be parsed.
    """
    assigned_name = roles.pop("time", None)
    if not assigned_name:
        return None
    default_names = _find_default_columns(table, "time", allow_plural=False)
    for name in [assigned_name] if is_explicit else default_names:
        times = table.times(name, or_none=not is_explicit)
        if times is not None:
            roles["time"] = name
            return times
        notes.append(f"The column {name} is not used: not all of its values are times.")
    return None


def read_rewards(
    table: Table, name: str, rewarded_codes: Sequence[str], notes: list[str]
) -> np.ndarray:
    """Return the column `name` as float32: its numbers, or 1 for events in `rewarded_codes`.

    Raises:
        Error: If a reward is invalid, or no event is in `rewarded_codes`.
    """
    if not rewarded_codes:
        if name == "event" or not table.is_numeric(name):
            codes = ", ".join(table.categories(name, gaps=True)[0][:10])
            table.raise_error(
                f"{name} contains the codes {codes:.200}. Select the rewarded ones with --rewarded."
            )
        (rewards,) = table.numbers(name)
        is_valid = abs(rewards) <= MAX_REWARD
        _validate_cells(table, name, slice(None), is_valid, f"at most {MAX_REWARD:g} in magnitude")
        return rewards.astype(np.float32)
    labels, (label_indices,) = table.categories(name)
    event_codes = [label.casefold() for label in labels]
    expected_codes = {code.strip().casefold() for code in rewarded_codes}
    if expected_codes.isdisjoint(event_codes):
        table.raise_error(
            f"{name} is never {' or '.join(sorted(expected_codes))}, only {labels[:10]!r:.200}."
        )
    notes += [f"No event is {code!r}." for code in sorted(expected_codes - set(event_codes))]
    return np.isin(event_codes, list(expected_codes)).astype(np.float32)[label_indices]


def read_propensities(table: Table, name: str, rows: Any) -> np.ndarray:
    """Return `rows` of the column `name`. Raise `Error` unless all are in (0, 1]."""
    propensities = table.numbers(name, gaps=True)[0][rows]
    is_valid = (propensities >= MIN_PROPENSITY) & (propensities <= 1)
    _validate_cells(table, name, rows, is_valid, "above 0, and at most 1")
    return propensities


def read_slots(table: Table, name: str, rows: Any) -> np.ndarray:
    """Return `rows` of the position column `name`, zero-based. Raise `Error` if one is invalid."""
    positions = table.numbers(name, gaps=True)[0][rows]
    is_valid = (positions >= 0) & (positions <= MAX_POSITION) & (positions % 1 == 0)
    _validate_cells(table, name, rows, is_valid, f"an integer from 0 or 1 to {MAX_POSITION:,}")
    return (positions - min(positions.min(), 1)).astype(np.int16)


def _validate_no_near_match(
    table: Table, role: str, assigned_name: str | None, used_names: list[str]
) -> None:
    advice = f"Alternatively, select a column with --{role}"
    if assigned_name:
        known_names = [assigned_name]
    else:
        advice += f', or none with --{role} ""'
        known_names = [*DEFAULT_COLUMN_NAMES[role], *IRREGULAR_PLURALS.get(role, ())]
        for name in known_names:
            if name in table and table.get_column_name(name) not in used_names:
                table.raise_error(
                    f"column {table.get_column_title(name)!r} could be the {role} or a count. "
                    f"Rename it. {advice}."
                )
    try:
        table.validate_no_near_matches(known_names, used_names)
    except Error as error:
        raise Error(f"{error} {advice}.") from None


def _find_default_columns(table: Table, role: str, allow_plural: bool) -> list[str]:
    """A plural such as `visits` could be a count, so it takes no optional role by default."""
    names = dict.fromkeys(
        table.get_column_name(name) for name in DEFAULT_COLUMN_NAMES[role] if name in table
    )
    return [name for name in names if allow_plural or not name.endswith("s")]


def _validate_cells(
    table: Table, name: str, rows: Any, is_valid: np.ndarray, requirement: str
) -> None:
    if not is_valid.all():
        row = int(np.arange(len(table))[rows][is_valid.argmin()])
        table.raise_error(f"{name} on {table.where(row)} must be {requirement}.")
