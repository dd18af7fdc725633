"""The entry point for reading every kind of table."""

import glob
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rollick.errors import Error
from rollick.files import to_path, validate_input_file, wrap_read_errors
from rollick.tables.arff import is_arff, load_arff
from rollick.tables.columns import MAX_SMALL_TABLE_ROWS, MemoryColumnStore, validate_column_count
from rollick.tables.databases import DatabaseLocation, fetch_columns
from rollick.tables.delimited import MAX_FILE_BYTES, load_delimited
from rollick.tables.duckdb_store import OUT_OF_MEMORY, DuckDBColumnStore, DuckDBSession
from rollick.tables.header import detect_layout
from rollick.tables.table import Table

MAX_PARQUET_CELLS = 2**32  # as many as fit in a text file
FORMAT_HINT = "Pass a table as .csv, .tsv, .arff or .parquet, or as DATABASE#TABLE."

_LoadedColumns = tuple[list[str], MemoryColumnStore | DuckDBColumnStore]  # with the header


def read(
    source: Any,
    columns: Sequence[str],
    *,
    maybe: Sequence[str] = (),
    bare: bool = False,
    keep_empty_rows: bool = False,
) -> Table:
    """Read a table from a file, a database or a data frame.

    Args:
        source: A CSV, TSV, ARFF or Parquet path, DATABASE#TABLE, DATABASE#QUERY, a data frame or
            a dict of columns.
        columns: Names of the required columns, which locate the header of a text file. If all
            are 1-based column numbers, the header is optional.
        maybe: Names of optional columns, which also locate the header.
        bare: Whether the header of a text file is optional.
        keep_empty_rows: Whether to keep rows in which every cell is empty, such as `,,,`. Pass
            True to write one output row for each input row. A blank line is not a row.

    Returns:
        The table, with at least one row.

    Raises:
        Error: The source is unreadable or malformed, exceeds a limit, or lacks a required column.
    """
    if isinstance(columns, str) or not (columns or maybe):
        raise Error(f"columns must be a list of required column names, not {columns!r:.100}.")
    location = DatabaseLocation.from_source(source)
    is_path = isinstance(source, str | os.PathLike)
    title = str(location or source) if is_path else "the table"
    with wrap_read_errors(title, FORMAT_HINT):
        try:
            if location:
                table = _create_table(fetch_columns(location), title, keep_empty_rows)
            elif is_path:
                names = [name for name in (*columns, *maybe) if not name.isdecimal()]
                is_numbered = bool(columns) and all(name.isdecimal() for name in columns)
                is_header_optional = bare or is_numbered or not names
                table = _load_file(to_path(source), names, is_header_optional, keep_empty_rows)
            else:
                table = _create_table(_load_frame(source), title, keep_empty_rows)
        except UnicodeDecodeError as error:
            raise Error("it is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
        except MemoryError as error:
            raise Error(OUT_OF_MEMORY) from error
    for name in columns:
        table.get_column_name(name)
    if not len(table):
        table.raise_error("it has no rows below its header.")
    return table


def _load_file(
    path: Path, names: Sequence[str], is_header_optional: bool, keep_empty_rows: bool
) -> Table:
    validate_input_file(path, MAX_FILE_BYTES)
    if is_arff(path):
        return load_arff(path)
    if path.suffix.lower() == ".parquet":
        return _create_table(_load_parquet(path), str(path), keep_empty_rows)
    return load_delimited(path, detect_layout(path, names, is_header_optional), keep_empty_rows)


def _create_table(columns: _LoadedColumns, title: str, keep_empty_rows: bool) -> Table:
    header, store = columns
    removed_rows = np.zeros(0, int) if keep_empty_rows else store.remove_empty_rows()

    def describe_row(row: int) -> str:
        source_rows = np.delete(np.arange(store.row_count + len(removed_rows)), removed_rows)
        return f"row {source_rows[row] + 1}"

    return Table(store, title, header, describe_row)


def _load_parquet(path: Path) -> _LoadedColumns:
    def create_view(connection: Any) -> tuple[int, int]:
        pattern = glob.escape(str(path.resolve()))
        relation = connection.read_parquet(pattern, hive_partitioning=False)
        relation.create_view("source")
        return relation.shape

    session = DuckDBSession()
    row_count, column_count = session.run_operation(create_view)
    if row_count * column_count > MAX_PARQUET_CELLS:
        raise Error(f"it has over {MAX_PARQUET_CELLS:,} cells. Use a sample of its rows.")
    return _load_source_view(session)


def _load_frame(frame: Any) -> _LoadedColumns:
    if isinstance(frame, Mapping):
        columns = list(frame.items())
    elif hasattr(frame, "reset_index") and hasattr(frame, "columns"):  # pandas
        index_columns = [
            (name, frame.index.get_level_values(level))
            for level, name in enumerate(frame.index.names)
            if name is not None and name not in frame.columns
        ]
        columns = [*frame.items(), *index_columns]
    elif hasattr(frame, "__arrow_c_stream__"):
        session = DuckDBSession()
        session.register_source(frame)
        return _load_source_view(session)
    else:
        raise Error(f"{frame!r:.100} is not a path, a data frame or a dict of columns.")
    validate_column_count(len(columns))
    store = MemoryColumnStore.from_values([values for _, values in columns])
    return [str(title) for title, _ in columns], store


def _load_source_view(session: DuckDBSession) -> _LoadedColumns:
    header = session.run_operation(lambda connection: connection.view("source").columns)
    validate_column_count(len(header))
    session.limit_memory(len(header))
    aliases = ", ".join(f"c{index}" for index in range(len(header)))
    session.execute_query(f"create table cells as from source as renamed({aliases})")
    store = DuckDBColumnStore(session)
    return header, store.copy_to_memory() if store.row_count <= MAX_SMALL_TABLE_ROWS else store
