"""Reading of transitions from a table or a .npz archive. docs/logs.md describes the format."""

import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rollick import tables
from rollick.datasets.fields import assign_columns
from rollick.errors import Error
from rollick.files import validate_input_file, wrap_read_errors
from rollick.tables.names import normalize_name

MAX_FILE_BYTES = 2**31
FORMAT_HINT = "Pass a dataset of transitions, as a table or .npz."


class TransitionTable(NamedTuple):
    """Arrays of shape [row, column]. `truncated`, `mask` and `next_mask` may have no columns."""

    obs: np.ndarray
    next_obs: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    mask: np.ndarray
    next_mask: np.ndarray
    obs_names: list[str]  # the normalized name of each column of `obs`


class RowLocator(NamedTuple):
    """Maps a row index to its location in the file, for error messages."""

    describe_row: Callable[[int], str]

    def reject_rows(self, is_invalid: np.ndarray, description: str) -> None:
        """Raise an `Error` for the first row in which `is_invalid`, [row, ...], is true."""
        if len(indices := np.argwhere(is_invalid)):
            raise Error(f"{self.describe_row(indices[0][0])} has {description}.")


class _DatasetColumns(NamedTuple):
    field_titles: dict[str, list[str]]
    arrays: dict[str, np.ndarray]  # by title
    locator: RowLocator


def read_transition_table(path: Path) -> tuple[TransitionTable, RowLocator]:
    """Read and validate the transitions in a table or .npz file.

    Returns:
        The transitions, and the locator of their rows.

    Raises:
        Error: The file is unreadable, lacks a required column or contains an invalid value.
    """
    with wrap_read_errors(path, FORMAT_HINT):
        validate_input_file(path, MAX_FILE_BYTES)
    columns = _read_archive(path) if path.suffix.lower() == ".npz" else _read_table(path)
    with wrap_read_errors(path, FORMAT_HINT):
        return _create_transition_table(columns), columns.locator


def _read_table(path: Path) -> _DatasetColumns:
    table = tables.read(path, ["reward"])
    with wrap_read_errors(path, FORMAT_HINT):
        field_titles = assign_columns(table.header)
    titles = [title for titles in field_titles.values() for title in titles]
    arrays = dict(zip(titles, table.numbers(*titles), strict=True))
    return _DatasetColumns(field_titles, arrays, RowLocator(table.where))


def _read_archive(path: Path) -> _DatasetColumns:
    with wrap_read_errors(path, FORMAT_HINT):
        try:
            with zipfile.ZipFile(path) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > MAX_FILE_BYTES:
                    raise Error(f"decompressed, it is over the limit of {MAX_FILE_BYTES:,} bytes.")
            with np.load(path, allow_pickle=False) as entries:
                field_titles = assign_columns(list(entries))
                titles = [title for titles in field_titles.values() for title in titles]
                arrays = {title: np.asarray(entries[title]) for title in titles}
        except (zipfile.BadZipFile, MemoryError, RuntimeError) as error:
            raise ValueError(error) from error
    return _DatasetColumns(field_titles, arrays, RowLocator("row {}".format))


def _create_transition_table(columns: _DatasetColumns) -> TransitionTable:
    field_titles, arrays, locator = columns
    row_count = len(arrays[field_titles["reward"][0]])
    for title, array in arrays.items():
        if len(array) != row_count or not row_count or array.dtype.kind not in "fiub":
            raise Error(f"{title} must contain numbers, in as many rows as reward ({row_count}).")
        locator.reject_rows(~np.isfinite(array), f"a {title} that is not finite")
    fields = {}
    for field, titles in field_titles.items():
        blocks = [arrays[title].reshape(row_count, -1) for title in titles]
        fields[field] = np.hstack(blocks) if blocks else np.zeros((row_count, 0))

    for field in "terminated", "truncated", "mask", "next_mask":
        locator.reject_rows(~np.isin(fields[field], (0, 1)), f"a {field} that is not 0 or 1")
    # `truncated` and `TimeLimit.truncated` may both be present.
    if fields["truncated"].size and len(field_titles["truncated"]) == fields["truncated"].shape[1]:
        fields["truncated"] = fields["truncated"].max(axis=1, keepdims=True)
    for field in "reward", "terminated", "truncated":
        if fields[field].shape[1] > 1:
            raise Error(f"it has several columns for {field}. Keep one.")
    for field in "obs", "mask":
        if fields[field].shape != fields[f"next_{field}"].shape:
            raise Error(f"its {field} and next_{field} differ in size.")
    if "done" in field_titles["terminated"][0].lower() and fields["truncated"].size:
        # `done` means terminated or truncated.
        fields["terminated"] = fields["terminated"] > fields["truncated"]
    obs_names = [
        normalize_name(title) for title in field_titles["obs"] for _ in range(arrays[title][0].size)
    ]
    return TransitionTable(**fields, obs_names=obs_names)
