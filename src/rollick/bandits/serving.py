"""Batch recommendations for tables of users and items."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rollick.bandits.column_mapping import get_id_column_names
from rollick.bandits.feature_map import iterate_chunks
from rollick.bandits.reading import read_feature_table
from rollick.bandits.recommender import Recommender, Slate
from rollick.errors import Error


def import_item_table(recommender: Recommender, source: Any) -> list[str]:
    """Add or update the items of the table `source`, and return their names."""
    encoder = recommender.item_features
    id_columns = get_id_column_names("action", recommender.columns)
    names, frame = read_feature_table(source, id_columns, encoder.names, encoder.categorical_names)
    recommender.import_items(names, frame if encoder.size > 1 else {})
    return names


def recommend_for_users(
    recommender: Recommender,
    source: Any,
    user_ids: Sequence[str],
    k: int,
    candidates: list[str] | None,
) -> dict[str, Slate]:
    """Return a slate for each user of a table, by id.

    Args:
        recommender: Selects the slates.
        source: A table of user ids and features.
        user_ids: The users to serve. Empty means all.
        k: The slate length.
        candidates: The eligible items, or None for all.

    Raises:
        Error: If the table lacks a feature or one of `user_ids`.
    """
    encoder = recommender.user_features
    id_columns = get_id_column_names("user", recommender.columns)
    ids, frame = read_feature_table(source, id_columns, encoder.names, encoder.categorical_names)
    row_by_id, encode_users = {name: row for row, name in enumerate(ids)}, encoder.bind_frame(frame)
    if unknown_ids := [name for name in user_ids if name not in row_by_id]:
        raise Error(f"There is no user {unknown_ids[0]!r:.100}. Describe a new user with --with.")
    candidate_indices, slates = recommender.get_candidate_indices(candidates), {}
    all_rows = np.array([row_by_id[name] for name in user_ids or ids])
    for rows in iterate_chunks(all_rows, encoder.size):
        for row, context in zip(rows, encode_users(rows), strict=True):
            slates[ids[row]] = recommender.select_slate(context, k, candidate_indices)
    return slates


def parse_user_features(recommender: Recommender, values: Mapping[str, str]) -> Any:
    """Convert `--with` values to the `user` argument. Unnamed features are x1, x2 and so on.

    Raises:
        Error: If the model has unnamed features, and `values` does not have exactly those.
    """
    if recommender.user_features.columns:
        return values
    names = [f"x{index + 1}" for index in range(recommender.user_features.raw_size)]
    if set(values) != set(names):
        raise Error(
            f"--with must set the model's user features: {', '.join(names) or 'none':.300}."
        )
    return [values[name] for name in names]


def tabulate_slates(slates: Mapping[str, Slate]) -> dict[str, Sequence[Any]]:
    """Return the columns user, position, item and propensity, with one row for each slot."""
    rows = [
        (user, position, item, propensity)
        for user, slate in slates.items()
        for position, (item, propensity) in enumerate(zip(*slate, strict=True), 1)
    ]
    names = "user", "position", "item", "propensity"
    return dict(zip(names, zip(*rows, strict=True), strict=True))
