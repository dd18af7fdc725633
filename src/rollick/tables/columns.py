"""The storage interface behind `Table`, and its implementation for columns in memory."""

import contextlib
import unicodedata
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from rollick.errors import Error, validate_number
from rollick.tables.number_formats import CELL_DELIMITER, NUMBER_WORDS

MAX_COLUMNS = 20_000
# Each DuckDB query costs time in proportion to the column count, which only long tables amortize.
MAX_SMALL_TABLE_ROWS = 10_000
SPACES = " \t\xa0\u202f\u3000"

# An array of numbers, a list of texts, or (compactly) texts joined by CELL_DELIMITER.
MemoryColumn = np.ndarray | list[str] | str


class ColumnStore(Protocol):
    """Raw cells by column index. A null cell is the empty text."""

    row_count: int

    def has_number_type(self, index: int) -> bool:
        """Return whether the column is stored as numbers or booleans."""

    def has_fixed_decimal_point(self, index: int) -> bool:
        """Return whether the source guarantees that a point in this column is a decimal mark."""

    def parse_plain_numbers(self, index: int, decimal_mark: str) -> np.ndarray | None:
        """Return floats [row], NaN where missing, or None unless all cells are plain numbers."""

    def join_texts(self, index: int, row_limit: int) -> str:
        """Return the first `row_limit` texts, joined by CELL_DELIMITER. Repeats may be omitted."""

    def encode_texts(self, index: int) -> tuple[list[str], np.ndarray]:
        """Return the distinct texts in order of appearance, and each row's index into them."""


def validate_column_count(count: int) -> None:
    """Raise an `Error` unless `count` is from 1 to `MAX_COLUMNS`."""
    validate_number("The number of columns", count, 1, MAX_COLUMNS, integer=True)


def clean_text(text: str) -> str:
    """Return `text` without surrounding spaces, in Unicode normal form C."""
    return unicodedata.normalize("NFC", text.strip(SPACES))


def factorize_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct keys from 0, in order of appearance.

    Args:
        keys: Numbers, of shape [row].

    Returns:
        The code of each row, [row], and the first row of each code, [code].
    """
    order = np.argsort(keys, kind="stable").astype(np.int32)
    is_first = np.r_[True, np.diff(keys[order]) != 0]
    first_rows = order[is_first]
    ranks = np.empty(len(first_rows), np.int32)
    ranks[np.argsort(first_rows)] = np.arange(len(first_rows), dtype=np.int32)
    codes = np.empty(len(keys), np.int32)
    codes[order] = ranks[is_first.cumsum(dtype=np.int32) - 1]
    return codes, np.sort(first_rows)


class MemoryColumnStore:
    """A `ColumnStore` of Python and NumPy objects.

    Args:
        columns: Columns of `row_count` cells each.
        row_count: Number of rows.
        fixed_point_indices: Text columns in which a point is always a decimal mark.
    """

    def __init__(
        self,
        columns: Sequence[MemoryColumn],
        row_count: int,
        fixed_point_indices: Sequence[int] = (),
    ):
        self.row_count = row_count
        self._columns = list(columns)
        self._fixed_point_indices = set(fixed_point_indices)

    @classmethod
    def from_values(
        cls, columns: Sequence[Any], fixed_point_indices: Sequence[int] = ()
    ) -> "MemoryColumnStore":
        """Create a store from arrays, pandas series or sequences of any Python values.

        Raises:
            Error: The columns are not one-dimensional, or differ in length.
        """
        converted, indices = [], list(fixed_point_indices)
        for index, values in enumerate(columns):
            column, has_formatted_numbers = _convert_column(values)
            converted.append(column)
            if has_formatted_numbers:
                indices.append(index)
        if len({len(column) for column in converted}) != 1:
            raise Error("its columns must be lists of one length.")
        return cls(converted, len(converted[0]), indices)

    def has_number_type(self, index: int) -> bool:
        return isinstance(self._columns[index], np.ndarray)

    def has_fixed_decimal_point(self, index: int) -> bool:
        return self.has_number_type(index) or index in self._fixed_point_indices

    def parse_plain_numbers(self, index: int, decimal_mark: str) -> np.ndarray | None:
        if isinstance(column := self._columns[index], np.ndarray):
            return column.astype(np.float64)
        text = self.join_texts(index, self.row_count)
        # float() would accept 1_000.
        if "_" in text or ("," if decimal_mark == "." else ".") in text:
            return None
        cells = text.replace(",", ".").split(CELL_DELIMITER)
        if len(cells) != self.row_count:  # a cell contains the delimiter
            return None
        # Looking up words such as NA doubles the cost, so it is only the second attempt.
        for numbers in cells, (NUMBER_WORDS.get(cell.lower(), cell) for cell in cells):
            with contextlib.suppress(ValueError):
                return np.fromiter(map(float, numbers), np.float64, len(cells))
        return None

    def join_texts(self, index: int, row_limit: int) -> str:
        if isinstance(column := self._columns[index], str) and row_limit >= self.row_count:
            return column
        return CELL_DELIMITER.join(self._get_texts(index, row_limit))

    def encode_texts(self, index: int) -> tuple[list[str], np.ndarray]:
        if isinstance(column := self._columns[index], np.ndarray):
            codes, first_rows = factorize_keys(column)
            return [_format_cell(value) for value in column[first_rows]], codes
        texts = self._get_texts(index, self.row_count)
        text_codes = {text: code for code, text in enumerate(dict.fromkeys(texts))}
        return list(text_codes), np.fromiter(map(text_codes.get, texts), np.int32, len(texts))

    def remove_empty_rows(self) -> np.ndarray:
        """Remove the rows in which every cell is empty, and return their former indices."""
        rows = np.arange(self.row_count)
        for index, column in enumerate(self._columns):
            if not len(rows):
                return rows
            if isinstance(column, np.ndarray):
                rows = rows[np.isnan(column[rows])]
            else:
                texts = self._get_texts(index, self.row_count)
                rows = rows[[not texts[row].strip(SPACES) for row in rows.tolist()]]
        if len(rows):
            kept_rows = np.delete(np.arange(self.row_count), rows)
            for index, column in enumerate(self._columns):
                if isinstance(column, np.ndarray):
                    self._columns[index] = column[kept_rows]
                else:
                    texts = self._get_texts(index, self.row_count)
                    self._columns[index] = [texts[row] for row in kept_rows.tolist()]
            self.row_count = len(kept_rows)
        return rows

    def _get_texts(self, index: int, row_limit: int) -> list[str]:
        column = self._columns[index]
        if isinstance(column, np.ndarray):
            return [_format_cell(value) for value in column[:row_limit]]
        cells = column.split(CELL_DELIMITER, row_limit) if isinstance(column, str) else column
        return cells[:row_limit]


def _convert_column(values: Any) -> tuple[np.ndarray | list[str], bool]:
    """Convert without loss. The flag tells whether numbers were formatted as text."""
    if hasattr(values, "isna"):
        values = _convert_series(values)
    if isinstance(values, str | bytes) or not hasattr(values, "__len__"):
        raise Error(f"a column must be a list, not {values!r:.50}.")
    if hasattr(values, "__array__"):
        values = np.asanyarray(values)
        if values.ndim != 1:
            raise Error(f"a column must have one dimension, not the shape {values.shape}.")
        if values.dtype.kind == "f":
            return np.ma.filled(values, np.nan).copy(), False
        if values.dtype.kind in "iub" and not np.ma.is_masked(values):
            return np.array(values), False
        if values.dtype.kind == "M":
            values = np.where(np.isnat(values), "", values.astype(str))
        values = values.tolist()
    cell_types = set(map(type, values))
    if cell_types <= {str}:
        return list(values), False
    if cell_types <= {float, type(None)}:
        return np.array(list(values), np.float64), False
    if cell_types == {int} and min(values) >= -(2**63) and max(values) < 2**63:
        return np.array(list(values), np.int64), False
    # Any common number type could round some values, but their text is exact.
    return [_format_cell(value) for value in values], not cell_types <= {str, type(None)}


def _convert_series(series: Any) -> np.ndarray:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "fiubM":
        return series.to_numpy()
    return np.where(series.isna(), np.array(None), series.astype(object).to_numpy())


def _format_cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating):
        # An integer id becomes a float in a column with missing values, and must still match.
        return "" if value != value else str(value).removesuffix(".0")
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
