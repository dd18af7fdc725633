"""A loaded table: access to columns by name, with errors that identify the cell."""

import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NoReturn

import numpy as np

from rollick.errors import Error
from rollick.tables import number_formats
from rollick.tables.columns import ColumnStore, clean_text, factorize_keys
from rollick.tables.duckdb_store import DuckDBColumnStore
from rollick.tables.formulas import unescape_formula
from rollick.tables.names import (
    NameIndex,
    describe_near_match,
    is_near_match,
    normalize_name,
    remove_unit,
)
from rollick.tables.number_formats import (
    CELL_DELIMITER,
    DECIMAL_MARKS,
)
from rollick.tables.timestamps import parse_timestamps

TYPE_SAMPLE_ROWS = 100_000
DECIMAL_MARK_SAMPLE_ROWS = 1000


class Table:
    """The result of `read`. Returns each column by name, as text, numbers, categories or times.

    Every method that takes a column name also accepts a 1-based column number, such as "2", and
    raises `Error` if the name matches no column or several.

    Attributes:
        title: The source, for error messages.
        header: Column titles, as the source spells them.
        names: Normalized column names, such as `unit_price`.
        where: Maps a row index to its location in the source, such as "line 7".
    """

    def __init__(
        self,
        store: ColumnStore,
        title: str,
        header: Sequence[str],
        where: Callable[[int], str],
        *,
        nominal_indices: Collection[int] = (),
        is_semicolon_separated: bool = False,
        has_escaped_formulas: bool = False,
    ):
        self._store = store
        self._nominal_indices = nominal_indices
        self._is_semicolon_separated = is_semicolon_separated
        self._has_escaped_formulas = has_escaped_formulas
        self.title = title
        self.where = where
        self.header = [column_title.strip() for column_title in self._clean_texts(header)]
        self.names = [normalize_name(column_title) for column_title in self.header]
        self._name_index = NameIndex(self.names)
        self._title_indices: dict[str, list[int]] = {}
        for index, column_title in enumerate(self.header):
            self._title_indices.setdefault(column_title, []).append(index)

    def __len__(self) -> int:
        return self._store.row_count

    def __contains__(self, name: str) -> bool:
        return bool(self._find_indices(name))

    def has_header_name(self, name: str) -> bool:
        """Return whether `name` is in the header. Unlike `in`, it accepts no column number."""
        return bool(self._name_index.find_indices(name))

    def get_column_name(self, name: str) -> str:
        """Return the normalized name of a column."""
        return self.names[self._get_index(name)] or name

    def get_column_title(self, name: str) -> str:
        """Return the title of a column, as the header spells it."""
        return self.header[self._get_index(name)]

    def find_column(self, *names: str) -> str | None:
        """Find an optional column.

        Args:
            *names: The preferred name, and then its synonyms.

        Returns:
            The normalized name of the column, or None if there is none.

        Raises:
            Error: The preferred name is absent, and several synonyms are present.
        """
        matches = list(dict.fromkeys(self.get_column_name(name) for name in names if name in self))
        if len(matches) > 1 and names[0] not in self:
            self.raise_error(
                f"{' or '.join(matches)} could be {names[0]}. Rename the right one to {names[0]}."
            )
        return matches[0] if matches else None

    def validate_no_near_matches(
        self, known_names: Iterable[str], used_columns: Iterable[str | None]
    ) -> None:
        """Check that no unused column nearly matches a name that the caller looks for.

        Call it after resolving the columns, so that a misnamed optional column is not ignored:

            capacity = table.find_column("capacity", "supply")
            table.validate_no_near_matches(["capacity", "supply"], [name, demand, capacity])

        A known name plus a bracketed unit (`Capacity (t)`) is always a near match. If the table
        has no column of that name, so are extra words (`TimeLimit.truncated`, `maxCapacity`,
        `capacity_t`) and a typo (`capacty`). Each synonym is checked separately, so omit the
        synonyms of a column that was found. A column that `name in table` finds is never reported.

        Args:
            known_names: Names that the caller looks for.
            used_columns: Columns that the caller reads or was told to ignore. None is skipped.

        Raises:
            Error: An unused column nearly matches a known name. The message names both.
        """
        matches = {name: self._name_index.find_indices(name) for name in known_names}
        resolved = {index for name in used_columns if name for index in self._find_indices(name)}
        resolved.update(*matches.values())
        for index, title in enumerate(self.header):
            if index in resolved or not title:
                continue
            without_unit = NameIndex([normalize_name(remove_unit(title))])
            for name, indices in matches.items():
                if without_unit.find_indices(name) or (not indices and is_near_match(title, name)):
                    self.raise_error(describe_near_match(title, name))

    def raise_error(self, cause: str) -> NoReturn:
        """Raise an `Error` that names this table and `cause`."""
        raise Error(f"Cannot load {self.title}: {cause}")

    def is_declared(self, name: str) -> bool:
        """Return whether the file declares the column as nominal, with a list of its values."""
        return self._get_index(name) in self._nominal_indices

    def is_numeric(self, name: str) -> bool:
        """Return whether 80% or more of the distinct values in the first rows are numbers."""
        index = self._get_index(name)
        if index in self._nominal_indices:
            return False
        if self._store.has_number_type(index):
            return True
        sample = self._store.join_texts(index, TYPE_SAMPLE_ROWS)
        if any(number_formats.is_plain_column(sample, mark) for mark in DECIMAL_MARKS):
            return True
        texts = self._clean_texts(set(sample.split(CELL_DELIMITER)))
        return number_formats.is_mostly_numeric(set(texts))

    def text(self, name: str) -> list[str]:
        """Return the cells of a column, without surrounding spaces. "NA" and "007" are kept."""
        texts, codes = self._encode_texts(name)
        return np.array(texts, object)[codes].tolist()

    def categories(self, *names: str, gaps: bool = False) -> tuple[list[str], list[np.ndarray]]:
        """Encode columns as indices into one shared list of categories.

        Args:
            *names: Column names.
            gaps: Whether to allow empty cells, as the category "".

        Returns:
            The categories in order of appearance, and the indices [row] for each column.

        Raises:
            Error: A cell is empty, and `gaps` is False.
        """
        category_codes: dict[str, int] = {}
        columns = []
        for name in names:
            texts, codes = self._encode_texts(name)
            if not gaps and "" in texts:
                self._raise_empty_cell(name, codes == texts.index(""))
            shared_codes = [category_codes.setdefault(text, len(category_codes)) for text in texts]
            columns.append(np.array(shared_codes, np.int32)[codes])
        return list(category_codes), columns

    def get_group_indices(self, name: str) -> np.ndarray:
        """Return the indices that `categories` would, without holding millions of strings.

        Raises:
            Error: A cell is empty.
        """
        if not isinstance(self._store, DuckDBColumnStore):
            return self.categories(name)[1][0]
        text = self._store.get_clean_text_expression(self._get_index(name))
        hashes = self._store.evaluate_expression(f"case when {text} <> '' then hash({text}) end")
        if np.ma.is_masked(hashes):
            self._raise_empty_cell(name, np.ma.getmaskarray(hashes))
        return factorize_keys(np.ma.getdata(hashes))[0]

    def times(self, name: str, or_none: bool = False) -> np.ndarray | None:
        """Parse a column of numbers or dates. A date without a time zone is in UTC.

        Args:
            name: Column name.
            or_none: Whether to return None, instead of raising, if a cell is not a time.

        Returns:
            Seconds, of shape [row].

        Raises:
            Error: A cell is not a time, or day-first and month-first order the rows differently.
        """
        store, index = self._store, self._get_index(name)
        if not isinstance(store, DuckDBColumnStore):
            store, index = DuckDBColumnStore.from_texts(self.text(name)), 0
        candidates, first_invalid_row = parse_timestamps(store, index)
        if not candidates:
            if or_none:
                return None
            cell = self._describe_cell(name, first_invalid_row)
            self.raise_error(f"{cell}, not a time such as 2024-12-31 23:59.")
        for other in candidates[1:]:
            if (np.sign(np.diff(candidates[0])) != np.sign(np.diff(other))).any():
                self.raise_error(
                    f"in {name}, the day or the month could come first. Write 2024-12-31."
                )
        return candidates[0]

    def numbers(self, *names: str, gaps: bool = False) -> list[np.ndarray]:
        """Parse columns of finite numbers.

        Args:
            *names: Column names.
            gaps: Whether to allow missing values, such as "" and "NA", as NaN.

        Returns:
            A float64 array of shape [row] for each column.

        Raises:
            Error: A cell is not a finite number, or a column's decimal mark is ambiguous.
        """
        columns = []
        for name in names:
            values = self._parse_plain_numbers(self._get_index(name))
            if values is None:
                values = self._parse_formatted_numbers(name)
            if (is_invalid := np.isinf(values) if gaps else ~np.isfinite(values)).any():
                row = int(is_invalid.argmax())
                if np.isinf(values[row]) or self._get_cell(name, row).lower() == "nan":
                    self.raise_error(f"{self.where(row)} has a {name} that is not finite.")
                self._raise_not_a_number(name, row)
            columns.append(values)
        return columns

    def _parse_plain_numbers(self, index: int) -> np.ndarray | None:
        """The fast path, for ungrouped numbers whose decimal mark is certain."""
        for mark in DECIMAL_MARKS:
            if (values := self._store.parse_plain_numbers(index, mark)) is None:
                continue
            if mark == "." and self._store.has_fixed_decimal_point(index):
                return values
            magnitudes = abs(values[np.isfinite(values)])
            has_large_integers = (magnitudes >= 1000).any() and not (magnitudes % 1).any()
            if has_large_integers or ((magnitudes > 0) & (magnitudes < 1)).any():
                return values
            cells = self._store.join_texts(index, len(self))
            if mark not in cells or number_formats.proves_decimal_mark(cells, mark):
                return values
            return values if self._resolve_decimal_mark(cells, mark) == mark else None
        return None

    def _parse_formatted_numbers(self, name: str) -> np.ndarray:
        """Parse the distinct cells with each decimal mark, and require a unique reading."""
        texts, codes = self._encode_texts(name)

        def get_first_row(code: int) -> int:
            return int((codes == code).argmax())

        readings = {
            mark: [number_formats.parse_number(text, mark) for text in texts]
            for mark in DECIMAL_MARKS
        }
        pairs = list(zip(readings["."], readings[","], strict=True))
        if (None, None) in pairs:
            self._raise_not_a_number(name, get_first_row(pairs.index((None, None))))
        cells = CELL_DELIMITER.join(texts)
        if len(signs := sorted(set(number_formats.CURRENCY_SIGN.findall(cells)))) > 1:
            self.raise_error(f"{name} has amounts in {' and '.join(signs)}. Use one currency.")
        values = {
            mark: np.array(reading) for mark, reading in readings.items() if None not in reading
        }
        if not values:
            point_cell, comma_cell = (
                self._describe_cell(name, get_first_row(readings[mark].index(None)))
                for mark in ",."
            )
            self.raise_error(f"{comma_cell}, but {point_cell}. Use one decimal mark.")
        if len(values) == 1 or np.array_equal(values["."], values[","], equal_nan=True):
            return next(iter(values.values()))[codes]

        code = int(((values["."] != values[","]) & ~np.isnan(values["."])).argmax())
        mark = "," if "," in texts[code] else "."
        if decimal_mark := self._resolve_decimal_mark(cells, mark):
            return values[decimal_mark][codes]
        cell = self._describe_cell(name, get_first_row(code))
        if mark == "." and "," in self._proven_decimal_marks:
            self.raise_error(
                f"{cell}, but other columns have decimal commas. Use one decimal mark."
            )
        small, large = sorted((values["."][code], values[","][code]), key=abs)
        self.raise_error(
            f"{cell}, which could be a fraction or thousands. Write it as {large:g} or {small:.4f}."
        )

    def _resolve_decimal_mark(self, joined_cells: str, mark: str) -> str | None:
        return number_formats.resolve_decimal_mark(
            joined_cells, mark, self._proven_decimal_marks, self._is_semicolon_separated
        )

    @functools.cached_property
    def _proven_decimal_marks(self) -> set[str]:
        """The decimal marks that numeric text columns use unambiguously in their first rows."""
        marks = set()
        for index in range(len(self.header)):
            if self._store.has_number_type(index):
                continue
            cells = self._store.join_texts(index, DECIMAL_MARK_SAMPLE_ROWS)
            for mark in DECIMAL_MARKS:
                if mark in marks or not number_formats.proves_decimal_mark(cells, mark):
                    continue
                texts = self._clean_texts(cells.split(CELL_DELIMITER))
                if all(number_formats.parse_number(text, mark) is not None for text in texts):
                    marks.add(mark)
        return marks

    def _encode_texts(self, name: str) -> tuple[list[str], np.ndarray]:
        """Return cleaned texts, which may repeat, and each row's index into them."""
        texts, codes = self._store.encode_texts(self._get_index(name))
        return self._clean_texts(texts), codes

    def _clean_texts(self, texts: Iterable[str]) -> list[str]:
        if self._has_escaped_formulas:
            texts = map(unescape_formula, texts)
        return list(map(clean_text, texts))

    def _get_cell(self, name: str, row: int) -> str:
        texts, codes = self._encode_texts(name)
        return texts[codes[row]]

    def _describe_cell(self, name: str, row: int) -> str:
        return f"{name} on {self.where(row)} is {self._get_cell(name, row)!r:.50}"

    def _raise_empty_cell(self, name: str, is_empty: np.ndarray) -> NoReturn:
        self.raise_error(f"{name} on {self.where(int(is_empty.argmax()))} is empty. Fill it in.")

    def _raise_not_a_number(self, name: str, row: int) -> NoReturn:
        self.raise_error(f"{self._describe_cell(name, row)}, which is not a plain number.")

    def _find_indices(self, name: str) -> list[int]:
        title_indices = self._title_indices.get(name, [])
        if len(title_indices) == 1 and name != normalize_name(name):  # such as 'a+' beside 'a-'
            return title_indices
        is_column_number = name.isdecimal() and 0 < int(name) <= len(self.names)
        return self._name_index.find_indices(name) or ([int(name) - 1] if is_column_number else [])

    def _get_index(self, name: str) -> int:
        indices = self._find_indices(name)
        if not indices:
            names = ", ".join(filter(None, self.names))
            self.raise_error(f"it has no column {name!r}, only {names:.500}.")
        if len(indices) > 1:
            self.raise_error(f"two columns are called {name!r}. Rename one.")
        return indices[0]
