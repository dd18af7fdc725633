"""Writing of tables to files and databases."""

import csv
import io
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rollick.errors import Error
from rollick.files import to_path, validate_output, validate_output_suffix, write_atomically
from rollick.tables.databases import DatabaseLocation, store_columns
from rollick.tables.dependencies import TableOutput
from rollick.tables.duckdb_store import DuckDBSession
from rollick.tables.formulas import escape_formula


def write(
    destination: str | os.PathLike[str], columns: Mapping[str, Any], *, replace: bool = False
) -> None:
    """Write a table atomically.

    Args:
        destination: A .csv, .tsv or .parquet path, or DATABASE#TABLE.
        columns: The values of each column, by title.
        replace: Whether to replace an existing file or table.

    Raises:
        Error: The columns differ in length, the destination exists, or the write fails.
    """
    cells = {
        title: values.tolist() if isinstance(values, np.ndarray) else list(values)
        for title, values in columns.items()
    }
    if len({len(values) for values in cells.values()}) != 1:
        raise Error("A table needs one or more columns, all of one length.")
    if location := DatabaseLocation.from_source(destination):
        try:
            return store_columns(location, cells, replace)
        except Error as error:
            raise Error(f"Cannot write {location}: {error}") from error
    require_writable(destination, replace=replace)
    path = to_path(destination)
    if path.suffix.lower() == ".parquet":
        content = _serialize_parquet(cells)
    else:
        content = _serialize_delimited(cells, "\t" if path.suffix.lower() == ".tsv" else ",")
    write_atomically(path, content)


def require_writable(destination: str | os.PathLike[str], *, replace: bool = False) -> None:
    """Validate a destination before long work.

    Args:
        destination: A path, or DATABASE#TABLE.
        replace: Whether an existing file or table may be replaced.

    Raises:
        Error: The suffix is unsupported, or the destination exists and `replace` is False.
    """
    table = TableOutput.from_destination(destination)
    output = table or validate_output_suffix(destination, ".csv", ".tsv", ".parquet")
    validate_output(output, replace=replace)


def _serialize_delimited(cells: Mapping[str, Sequence[Any]], separator: str) -> bytes:
    """Quote all text, so that a spreadsheet cannot split it at another separator."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(escape_formula(str(title)) for title in cells)
    writer.writerows(
        [escape_formula(cell) if isinstance(cell, str) else cell for cell in row]
        for row in zip(*cells.values(), strict=True)
    )
    return buffer.getvalue().encode()


def _serialize_parquet(cells: Mapping[str, Sequence[Any]]) -> bytes:
    arrays = {str(title): _create_array(values) for title, values in cells.items()}
    session = DuckDBSession(len(arrays))
    # DuckDB infers the type of an object array from a sample, and rounds the other values.
    row_count = len(next(iter(arrays.values())))
    session.execute_query(f"set pandas_analyze_sample = {row_count + 1}")
    session.register_source(arrays)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.parquet")
        session.run_operation(lambda connection: connection.view("source").write_parquet(str(path)))
        return path.read_bytes()


def _create_array(values: Sequence[Any]) -> np.ndarray:
    array = np.asarray(values)
    return np.array(values, object) if array.dtype.kind == "U" else array
