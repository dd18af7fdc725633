"""Encoding of numeric and categorical columns as the feature vectors of users and items."""

import fnmatch
import math
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rollick.errors import Error
from rollick.tables.names import find_column_indices, normalize_name
from rollick.tables.number_formats import BOOLEAN_VALUES, MISSING_VALUES
from rollick.tables.table import Table

MAX_CATEGORIES = 64  # the most frequent of each column; all others encode as zeros
MAX_Z_SCORE = 5
MAX_RAW_VECTOR_NORM = 1e6


class RawColumn(NamedTuple):
    """A feature column before encoding."""

    values: np.ndarray  # numbers with NaN for missing values, or indices into `labels`
    labels: list[str] | None  # None for a numeric column

    def select_rows(self, rows: np.ndarray) -> "RawColumn":
        """Return the values at the indices `rows`, where -1 selects a missing value."""
        missing_value = np.nan if self.labels is None else len(self.labels)
        values = np.where(rows < 0, missing_value, self.values[rows]).astype(self.values.dtype)
        return RawColumn(values, self.labels and [*self.labels, ""])

    def get_presence_mask(self) -> np.ndarray:
        """Return whether each row has a value."""
        if self.labels is None:
            return ~np.isnan(self.values)
        return (np.array(self.labels) != "")[self.values]

    def to_categories(self) -> tuple[np.ndarray, list[str]]:
        """Return indices and labels, merging labels that differ in case or a trailing period."""
        if self.labels is None:
            numbers, indices = np.unique(self.values, return_inverse=True)
            return indices, list(map(_format_category, numbers))
        labels = [unicodedata.normalize("NFKC", label) for label in self.labels]
        labels = [label.casefold().rstrip(".") for label in labels]
        index_by_label = {label: index for index, label in enumerate(dict.fromkeys(labels))}
        indices = np.array([index_by_label[label] for label in labels], np.int32)
        return indices[self.values], list(index_by_label)


Frame = dict[str, RawColumn]


def match_column_names(table: Table, patterns: Sequence[str]) -> list[str]:
    """Return the distinct columns of `table` that match `patterns`, in which * is a wildcard.

    Raises:
        Error: If a pattern matches no column.
    """
    names = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if "*" not in pattern:
            names.append(table.get_column_name(pattern))
            continue
        normalized_pattern = "*".join(map(normalize_name, pattern.split("*")))
        matches = fnmatch.filter(filter(None, table.names), normalized_pattern)
        if not matches:
            table.raise_error(f"no column matches {pattern!r}.")
        names += matches
    return list(dict.fromkeys(names))


def read_frame(table: Table, names: Sequence[str], as_text: Sequence[str] = ()) -> Frame:
    """Read the columns `names`. Those in `as_text` are categorical even if they hold numbers.

    Raises:
        Error: If a mostly numeric column contains other text.
    """
    frame = {}
    for name in names:
        is_categorical = any(find_column_indices(text_name, [name]) for text_name in as_text)
        if is_categorical or not table.is_numeric(name):
            labels, (indices,) = table.categories(name, gaps=True)
            frame[name] = RawColumn(indices, labels)
            continue
        try:
            frame[name] = RawColumn(table.numbers(name, gaps=True)[0].astype(np.float32), None)
        except Error as error:
            raise Error(f"{error} If the column is categorical, pass --as-text {name}.") from error
    return frame


def convert_records(records: Sequence[Mapping[str, Any]]) -> Frame:
    """Convert one dict for each row to columns. An absent key is a missing value."""
    frame = {}
    for name in dict.fromkeys(name for record in records for name in record):
        values = [record.get(name) for record in records]
        if any(isinstance(value, str) for value in values):
            labels, indices = np.unique(list(map(_format_category, values)), return_inverse=True)
            column = RawColumn(indices, labels.tolist())
        else:
            numbers = [_parse_number(name, value) for value in values]
            column = RawColumn(np.array(numbers, np.float32), None)
        frame[normalize_name(name)] = column
    return frame


class ColumnEncoding(NamedTuple):
    """Standardization or one-hot encoding of one column. Files store the fields in this order."""

    name: str
    mean: float = 0
    std: float = 1
    categories: Sequence[str] | None = None

    @classmethod
    def from_column(cls, name: str, column: RawColumn) -> "ColumnEncoding":
        """Fit the encoding to the values of `column`."""
        if column.labels is not None:
            indices, labels = column.to_categories()
            ranking = sorted(zip(-np.bincount(indices), labels, strict=False))[:MAX_CATEGORIES]
            return cls(name, categories=[label for count, label in ranking if count and label])
        values = column.values[~np.isnan(column.values)]
        if not len(values):
            return cls(name)
        return cls(name, float(values.mean(dtype=float)), float(values.std(dtype=float)) or 1)

    @property
    def size(self) -> int:
        """The number of encoded features."""
        return 1 if self.categories is None else len(self.categories)

    def bind_column(self, column: RawColumn) -> Callable[[Any], np.ndarray]:
        """Return a function from row indices of `column` to features of shape [row, size]."""
        if self.categories is not None:
            indices, labels = column.to_categories()
            code_by_label = {label: code for code, label in enumerate(self.categories)}
            codes = np.array([code_by_label.get(label, -1) for label in labels])
            return lambda rows: codes[indices[rows], None] == np.arange(self.size)
        values = column.values
        if column.labels is not None:
            values = np.array([_parse_number(self.name, label) for label in column.labels])[values]

        def standardize_rows(rows: Any) -> np.ndarray:
            z_scores = (values[rows, None].astype(float) - self.mean) / self.std
            return np.nan_to_num(z_scores).clip(-MAX_Z_SCORE, MAX_Z_SCORE)

        return standardize_rows


class FeatureEncoder:
    """Encodes users or items as vectors that begin with a constant 1.

    Args:
        columns: The encodings of named features.
        raw_size: Alternatively, the number of unnamed numeric features, which are used unchanged.
    """

    def __init__(self, columns: Sequence[ColumnEncoding] = (), raw_size: int = 0):
        self.columns, self.raw_size = list(columns), raw_size
        self.names = [column.name for column in columns]
        self.categorical_names = [
            column.name for column in columns if column.categories is not None
        ]
        self.size = 1 + raw_size + sum(column.size for column in columns)

    @classmethod
    def from_frame(cls, frame: Frame) -> "FeatureEncoder":
        """Fit an encoding to each column of `frame`."""
        return cls([ColumnEncoding.from_column(name, column) for name, column in frame.items()])

    def bind_frame(self, frame: Frame) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function from row indices of `frame` to vectors of shape [row, size].

        Raises:
            Error: If `frame` lacks a feature.
        """
        columns = list(frame.values())
        if self.raw_size:
            if len(columns) != self.raw_size or any(column.labels for column in columns):
                raise Error(
                    f"The model takes {self.raw_size} numeric features, but the feature columns "
                    f"are {list(frame)!r:.300}. Select {self.raw_size} numeric columns."
                )
            return lambda rows: np.column_stack(
                [np.ones(len(rows)), *(np.nan_to_num(column.values[rows]) for column in columns)]
            )
        encoders = []
        for encoding in self.columns:
            indices = find_column_indices(encoding.name, list(frame))
            if not indices:
                raise Error(f"The model needs the feature {encoding.name!r}. Add that column.")
            encoders.append(encoding.bind_column(columns[indices[0]]))
        return lambda rows: np.hstack(
            [np.ones((len(rows), 1)), *(encode(rows) for encode in encoders)]
        )

    def encode_features(self, features: Any) -> np.ndarray:
        """Return the vector of one user or item, shape [size].

        Args:
            features: A dict of named features, in which omitted names are missing values; or a
                sequence of `raw_size` numbers. None is the same as an empty one.

        Raises:
            Error: If a name is unknown, or the numbers are invalid.
        """
        if self.columns:
            return self._encode_record({} if features is None else features)
        numbers = () if features is None else features
        vector = np.empty(self.size)
        try:
            if len(numbers) == self.raw_size:
                vector[0], vector[1:] = 1, numbers
                if vector @ vector <= MAX_RAW_VECTOR_NORM**2:
                    return vector
        except (TypeError, ValueError):
            pass
        raise Error(
            f"The model takes {self.raw_size} finite numbers, ideally of magnitude near 1 and with "
            f"a norm of at most {MAX_RAW_VECTOR_NORM:,.0f}, not {features!r:.100}."
        )

    def _encode_record(self, features: Any) -> np.ndarray:
        if not isinstance(features, Mapping):
            raise Error(f"Pass a dict with any of {self.names!r:.300}, not {features!r:.100}.")
        record: dict[str, Any] = dict.fromkeys(self.names)
        for name, value in features.items():
            indices = find_column_indices(str(name), self.names)
            if not indices:
                raise Error(f"There is no feature {name!r:.100}, only {self.names!r:.300}.")
            record[self.names[indices[0]]] = value
        return self.bind_frame(convert_records([record]))(np.zeros(1, int))[0]


def _format_category(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else np.format_float_positional(value, trim="-")
    return "" if value is None else str(value).strip()


def _parse_number(name: str, value: Any) -> float:
    if value is None or (isinstance(value, str) and value.strip().lower() in MISSING_VALUES):
        return math.nan
    try:
        number = float(BOOLEAN_VALUES.get(str(value).strip().lower(), value))
        if not math.isinf(number):
            return number
    except (TypeError, ValueError):
        pass
    raise Error(f"{name} must be a finite number, not {value!r:.100}.")
