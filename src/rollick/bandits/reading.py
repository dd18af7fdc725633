"""Reading a `Log` from one flat table, or from tables of events, users and items."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rollick import tables
from rollick.bandits import column_mapping
from rollick.bandits.column_mapping import DEFAULT_COLUMN_NAMES
from rollick.bandits.features import Frame, match_column_names, read_frame
from rollick.bandits.log import MAX_ITEMS, Log, hash_texts
from rollick.bandits.recommender import Recommender
from rollick.errors import Error
from rollick.tables.columns import factorize_keys
from rollick.tables.table import Table

MAX_LISTED_COLUMNS = 8
MAX_HASHED_VISITS = 10**6  # hashing holds every visit id in memory as a string


def read_log(
    source: Any,
    *,
    users: Any = None,
    items: Any = None,
    rewarded: Sequence[Any] = (),
    user_columns: Sequence[str] = (),
    item_columns: Sequence[str] = (),
    as_text: Sequence[str] = (),
    assume_uniform: bool = False,
    like: Recommender | None = None,
    **columns: str | int | None,
) -> Log:
    """Read logged bandit feedback.

    Args:
        source: A table with one row for each impression or event, in any form that
            `rollick.tables.read` accepts.
        users: An optional table of user ids and features.
        items: An optional table of item ids and features.
        rewarded: If the reward column contains event codes, those that count as a reward of 1.
        user_columns: The user features, in `users` or else in `source`, with the wildcard `*`.
        item_columns: The item features, in `items` or else in `source`.
        as_text: Numeric feature columns to treat as categorical.
        assume_uniform: Whether the logging policy was uniform, for a log without propensities.
        like: A model whose column names, features and event codes are the defaults.
        columns: Names or one-based numbers of the columns for `action`, `reward`, `propensity`,
            `visit`, `time`, `position` and `user`. An empty name means that there is none.

    Returns:
        The impressions, with the features of their users and items.

    Raises:
        Error: If a table is unreadable, a column is missing or ambiguous, or a value is invalid.
    """
    table, overrides = _open_log_table(source, columns, like)
    if like:
        user_columns = user_columns or like.user_features.names
        item_columns = item_columns or _get_model_item_columns(like, table, items is not None)
        as_text = [
            *as_text,
            *like.user_features.categorical_names,
            *like.item_features.categorical_names,
        ]
    inline_user_names = match_column_names(table, user_columns if users is None else ())
    inline_item_names = match_column_names(table, item_columns if items is None else ())
    roles = column_mapping.assign_roles(
        table, overrides, users is not None, inline_user_names + inline_item_names
    )
    codes = tuple(map(str, [rewarded] if isinstance(rewarded, str | int) else rewarded))
    if like and not codes and roles["reward"] == like.columns.get("reward"):
        codes = like.rewarded

    notes: list[str] = []
    catalog, (item_indices,) = table.categories(roles["action"])
    rewards = column_mapping.read_rewards(table, roles["reward"], codes, notes)
    if "visit" in roles:
        visits = table.get_group_indices(roles["visit"])
    else:
        visits = np.arange(len(table), dtype=np.int32)
    visit_id_hashes = None
    if "visit" in roles and visits.max() < MAX_HASHED_VISITS:
        visit_id_hashes = hash_texts(table.categories(roles["visit"])[0])
    rows: Any = slice(None)  # the table's first row of each impression
    if codes and "visit" in roles:  # a view and a click of one item in one visit are one impression
        impressions, rows = factorize_keys(visits.astype(np.int64) * len(catalog) + item_indices)
        rewards = (np.bincount(impressions, rewards) > 0).astype(np.float32)
        notes.append(f"{len(table):,} events make {len(rows):,} impressions, by item and visit.")
    elif codes:
        notes.append("The log has no visit column, so each event is a separate impression.")
    times = column_mapping.read_times(table, roles, "time" in overrides, notes)
    is_position_inferred = "position" in roles and "position" not in overrides
    if is_position_inferred and not table.is_numeric(roles["position"]):
        notes.append(f"The column {roles.pop('position')} is not used: it is not numeric.")
    slots = None
    if "position" in roles:
        slots = column_mapping.read_slots(table, roles["position"], rows)

    if users is None:
        user_rows = None if isinstance(rows, slice) else rows
        user_features = read_frame(table, inline_user_names, as_text)
    else:
        user_ids, (user_indices,) = table.categories(roles["user"], gaps=True)
        user_rows = user_indices[rows]
        _, user_features = _join_feature_table(
            users, "user", roles, user_ids, user_columns, as_text, notes
        )
    if items is None:
        inline_features = read_frame(table, inline_item_names, as_text)
        item_features = _select_first_values(inline_features, item_indices, notes)
    else:
        catalog, item_features = _join_feature_table(
            items, "action", roles, catalog, item_columns, as_text, notes
        )
    if len(catalog) > MAX_ITEMS:
        table.raise_error(f"it has {len(catalog):,} items, and the limit is {MAX_ITEMS:,}.")
    unused_names = column_mapping.get_unused_names(table, roles)
    notes += _describe_unused_features([*user_features, *item_features], unused_names, like)

    propensities = None
    if name := roles.get("propensity"):
        if assume_uniform:
            table.raise_error(f"it has propensities, in {name}. Omit --assume-uniform.")
        propensities = column_mapping.read_propensities(table, name, rows)
    elif assume_uniform:
        notes.append(f"The logging policy is assumed to be uniform over {len(catalog):,} items.")
        propensities = np.full(len(rewards), 1 / len(catalog))
    return Log(
        catalogue=catalog,
        items=item_indices[rows],
        rewards=rewards,
        propensities=propensities,
        visits=visits[rows],
        times=None if times is None else times[rows],
        slots=slots,
        users=user_rows,
        user_features=user_features,
        item_features=item_features,
        columns=roles,
        rewarded=codes,
        notes=tuple(notes),
        _visit_id_hashes=visit_id_hashes,
    )


def read_feature_table(
    source: Any,
    id_columns: Sequence[str],
    patterns: Sequence[str] = (),
    as_text: Sequence[str] = (),
) -> tuple[list[str], Frame]:
    """Read a table of users or items.

    Args:
        source: Anything that `rollick.tables.read` accepts.
        id_columns: Candidate names of the id column, by priority. The fallback is the first column.
        patterns: The feature columns. Defaults to all others.
        as_text: Numeric columns to treat as categorical.

    Returns:
        The ids, and the features in the same order.

    Raises:
        Error: If the table is unreadable, or an id is duplicated.
    """
    table = tables.read(source, [], maybe=id_columns, bare=True)
    id_column = table.get_column_name(next((name for name in id_columns if name in table), "1"))
    if not any(name in table for name in id_columns):
        # Unlike `user_id`, the word `user` is also part of feature names such as `user_age`.
        id_names = [name for name in id_columns if name.endswith("_id")]
        table.validate_no_near_matches(id_names, [id_column])
    ids, (indices,) = table.categories(id_column)
    if len(ids) < len(table):
        row = int(np.flatnonzero(indices != np.arange(len(indices)))[0])
        table.raise_error(
            f"the id {ids[indices[row]]!r:.100} is duplicated on {table.where(row)}. Keep one row."
        )
    other_names = [name for name in table.names if name and name != id_column]
    return ids, read_frame(table, match_column_names(table, patterns) or other_names, as_text)


def _open_log_table(
    source: Any, columns: Mapping[str, str | int | None], model: Recommender | None
) -> tuple[Table, dict[str, str]]:
    """Return the table, and the column names by role that `columns` or `model` specifies."""
    if unknown_roles := set(columns) - set(DEFAULT_COLUMN_NAMES):
        raise Error(
            f"read_log has no argument {unknown_roles.pop()!r}. The column arguments are "
            f"{', '.join(DEFAULT_COLUMN_NAMES)}."
        )
    overrides = {role: str(name) for role, name in columns.items() if name is not None}
    default_names = [
        name
        for role, names in DEFAULT_COLUMN_NAMES.items()
        if role not in overrides
        for name in names
    ]
    model_columns = {
        role: name
        for role, name in (model.columns if model else {}).items()
        if not (name.isdecimal() or name in DEFAULT_COLUMN_NAMES.get(role, name))
    }
    required_names = list(filter(None, overrides.values()))
    table = tables.read(source, required_names, maybe=[*default_names, *model_columns.values()])
    available_names = set(table.names) - set(map(table.get_column_name, required_names))
    inherited = {role: name for role, name in model_columns.items() if name in available_names}
    return table, inherited | overrides


def _get_model_item_columns(model: Recommender, table: Table, has_item_table: bool) -> list[str]:
    """The model stores its items' features, so the log itself may omit them."""
    names = model.item_features.names
    if has_item_table:
        return names
    return [name for name in names if not name.isdecimal() and name in table]


def _describe_unused_features(
    feature_names: list[str], unused_names: list[str], model: Recommender | None
) -> list[str]:
    if model:
        new_names = set(feature_names) - {*model.user_features.names, *model.item_features.names}
        if new_names:
            listed = ", ".join(sorted(new_names))
            return [f"The model does not use {listed:.200}. Fit a new model to add features."]
    if feature_names or not unused_names:
        return []
    suffix = " and more" if len(unused_names) > MAX_LISTED_COLUMNS else ""
    listed = ", ".join(unused_names[:MAX_LISTED_COLUMNS])
    return [f"No features are used. The log also has {listed}{suffix}."]


def _select_first_values(frame: Frame, item_indices: np.ndarray, notes: list[str]) -> Frame:
    """Keep each item's first row, since later values could leak the rewards in between."""
    if not frame:
        return {}
    first_rows = factorize_keys(item_indices)[1]
    for name, (values, _) in frame.items():
        if not np.array_equal(values[first_rows][item_indices], values, equal_nan=True):
            notes.append(f"Each item keeps its first {name}. Use --items for later values.")
    return {name: column.select_rows(first_rows) for name, column in frame.items()}


def _join_feature_table(
    source: Any,
    role: str,
    roles: Mapping[str, str],
    log_ids: list[str],
    patterns: Sequence[str],
    as_text: Sequence[str],
    notes: list[str],
) -> tuple[list[str], Frame]:
    """Return `log_ids` (for items, followed by the table's other ids) and their features."""
    id_columns = column_mapping.get_id_column_names(role, roles)
    table_ids, frame = read_feature_table(source, id_columns, patterns, as_text)
    row_by_id = {name: row for row, name in enumerate(table_ids)}
    entity = "item" if role == "action" else role
    missing_ids = [name for name in log_ids if name not in row_by_id]
    if len(missing_ids) == len(log_ids):
        raise Error(
            f"No {entity} id of the log, such as {log_ids[0]!r:.50}, is in the table of {entity}s, "
            f"which has ids such as {table_ids[0]!r:.50}. Use the same ids and id column name."
        )
    is_headerless_text = "2" in frame and all(column.labels for column in frame.values())
    if entity == "item" and is_headerless_text and table_ids[0] not in log_ids:
        raise Error(
            f"The table of items begins with {table_ids[0]!r:.50}, which could be a header or an "
            "item. Add a header that names the id column 'item'."
        )
    if missing_ids:
        notes.append(
            f"{len(missing_ids):,} {entity}s have no features, such as {missing_ids[0]!r:.50}."
        )
    ids = list(dict.fromkeys(log_ids + table_ids)) if entity == "item" else log_ids
    rows = np.fromiter((row_by_id.get(name, -1) for name in ids), int)
    return ids, {name: column.select_rows(rows) for name, column in frame.items()}
