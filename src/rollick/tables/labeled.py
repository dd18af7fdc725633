"""Conversion of a table to a supervised dataset: numeric features and one label column."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rollick.tables.names import normalize_name
from rollick.tables.number_formats import BOOLEAN_VALUES, MISSING_VALUES, parse_number
from rollick.tables.reading import read
from rollick.tables.table import Table

MAX_CELLS = 10**8
MAX_MERGED_SPELLINGS = 10_000
MAX_CATEGORIES = 64  # less frequent categories count as missing
MAX_INFERRED_CLASSES = 20
MAX_CODE_LENGTH = 2
MISSING_CATEGORIES = "", "?"  # "none" and "NA" can be valid categories
MISSING_LABELS = *MISSING_CATEGORIES, "na", "n/a", "nan", "null"
_EXACT_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d*)?")


class FeatureColumn(NamedTuple):
    """A numeric or categorical column. Its values are floats, with NaN for a missing value.

    Attributes:
        name: Column title.
        categories: Category names, which the values index, or None for a numeric column.
    """

    name: str
    categories: tuple[str, ...] | None = None

    def parse_value(self, text: str) -> float:
        """Return the number or category index for `text`, or NaN for a missing value.

        Raises:
            ValueError: `text` is neither a valid value nor a missing-value marker.
        """
        text = text.strip()
        if self.categories is not None:
            for to_key in str, str.casefold, _parse_float:
                key = to_key(text)
                indices = [i for i, name in enumerate(self.categories) if to_key(name) == key]
                if len(indices) == 1:
                    return indices[0]
        if text.lower() in MISSING_VALUES:
            return math.nan
        if self.categories is None and math.isfinite(number := _parse_float(text)):
            return number
        raise ValueError(text)

    def read_values(self, table: Table) -> tuple[np.ndarray, list[str]]:
        """Read this column from another table.

        Returns:
            The values, of shape [row], and the unknown categories, whose values are NaN.

        Raises:
            Error: The column is absent, or it is numeric and a cell is not a number.
        """
        if self.categories is None:
            return table.numbers(self.name, gaps=True)[0], []
        texts, (codes,) = table.categories(self.name, gaps=True)
        values, unknown_categories = np.full(len(texts), np.nan), []
        for index, text in enumerate(texts):
            try:
                values[index] = self.parse_value(text)
            except ValueError:
                unknown_categories.append(text)
        return values[codes], unknown_categories


class LabeledData(NamedTuple):
    """Features and labels, with notes on the rows and columns that were excluded."""

    columns: tuple[FeatureColumn, ...]
    values: np.ndarray  # [row, column]
    label: FeatureColumn
    labels: np.ndarray  # [row]
    notes: tuple[str, ...] = ()

    def select_rows(self, which: np.ndarray) -> "LabeledData":
        """Return the rows that `which`, an index array or a boolean mask, selects."""
        return self._replace(values=self.values[which], labels=self.labels[which])


def read_labeled_data(
    source: Any, label: str, ignore: Sequence[str] = (), classes: bool | None = True
) -> LabeledData:
    """Read a supervised dataset, without unlabeled rows, constant columns and identifiers.

    Args:
        source: Any source that `tables.read` accepts.
        label: Name of the label column.
        ignore: Names of columns to exclude.
        classes: True for classification, False for regression. None selects regression for a
            numeric label with fractions or more than `MAX_INFERRED_CLASSES` distinct values.

    Returns:
        The dataset. Its `notes` list every exclusion.

    Raises:
        Error: The table is unreadable or too large, or the label or every feature is constant.
    """
    if isinstance(ignore, str):
        ignore = [ignore]
    table = read(source, [label, *ignore])
    if len(table) * len(table.names) > MAX_CELLS:
        table.raise_error(f"it has over {MAX_CELLS:,} cells. Use a sample of its rows.")
    notes: list[str] = []
    label_column, labels = _read_label(table, label, classes, notes)
    is_labeled = ~np.isnan(labels)
    if unlabeled_count := len(table) - is_labeled.sum():
        notes.append(f"{unlabeled_count:,} rows with no {label_column.name} are left out.")

    ignored_titles = {table.get_column_title(name) for name in (label, *ignore)}
    columns, feature_values, excluded_titles = [], [], []
    for title in table.header:
        if not title or title in ignored_titles:
            continue
        column, values = _read_feature(table, title, notes)
        if len(np.unique(values[is_labeled])) < 2 or _is_row_identifier(column, values):
            excluded_titles.append(title)
        else:
            columns.append(column)
            feature_values.append(values[is_labeled])
    if not columns or len(np.unique(labels[is_labeled])) < 2:
        table.raise_error(
            f"{label_column.name} and at least one other column must vary from row to row."
        )
    if excluded_titles:
        titles = ", ".join(excluded_titles)
        notes.append(f"Left out, as constant or as row identifiers: {titles:.300}.")
    if untitled := [str(index + 1) for index, title in enumerate(table.header) if not title]:
        notes.append(f"Left out, as columns with no title: {', '.join(untitled):.300}.")
    return LabeledData(
        columns=tuple(columns),
        values=np.stack(feature_values, axis=1),
        label=label_column,
        labels=labels[is_labeled],
        notes=tuple(notes),
    )


def compute_stratified_ranks(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rank the rows randomly, so that every range of ranks is a stratified sample.

    Args:
        labels: Label of each row, of shape [row].
        rng: Source of randomness.

    Returns:
        Ranks in [0, 1), of shape [row], from a golden-ratio low-discrepancy sequence.
    """
    row_count = len(labels)
    permutation = rng.permutation(row_count)
    order = permutation[labels[permutation].argsort(kind="stable")]
    sequence = np.empty(row_count)
    sequence[order] = (rng.random() + np.arange(row_count) * (math.sqrt(5) - 1) / 2) % 1
    return sequence.argsort().argsort() / row_count


def _read_label(
    table: Table, name: str, classes: bool | None, notes: list[str]
) -> tuple[FeatureColumn, np.ndarray]:
    title, is_numeric = table.get_column_title(name), table.is_numeric(name)
    texts, codes = _merge_spellings(table, name, notes)
    numbers = np.array([parse_number(x, "." if "." in x else ",") for x in texts], np.float64)
    is_continuous = (
        len(texts) > MAX_INFERRED_CLASSES or (numbers[np.isfinite(numbers)] % 1 > 0).any()
    )
    if classes is False or (classes is None and is_continuous and is_numeric):
        return FeatureColumn(title), table.numbers(name, gaps=True)[0]
    missing_markers: Sequence[str] = MISSING_LABELS
    if table.is_declared(name):
        missing_markers = MISSING_CATEGORIES
    elif is_numeric and np.isfinite(numbers).sum() > 1:
        missing_markers = MISSING_VALUES
    categories = sorted(text for text in texts if text.lower() not in missing_markers)
    if len(categories) > max(len(table) // 2, 2):
        table.raise_error(
            f"{name} has {len(categories):,} distinct values in {len(table):,} rows, so it is no "
            "class label. Group its values, or name another column."
        )
    return FeatureColumn(title, tuple(categories)), _index_categories(categories, texts)[codes]


def _read_feature(table: Table, title: str, notes: list[str]) -> tuple[FeatureColumn, np.ndarray]:
    if table.is_numeric(title):
        return FeatureColumn(title), table.numbers(title, gaps=True)[0]
    texts, codes = _merge_spellings(table, title, notes)
    frequency_order = np.argsort(-np.bincount(codes), kind="stable")
    ranked = [texts[i] for i in frequency_order if texts[i] not in MISSING_CATEGORIES]
    is_identifier = len(ranked) > max(MAX_CATEGORIES, len(table) / 2)
    categories = [] if is_identifier else sorted(ranked[:MAX_CATEGORIES])
    if categories and (rare_count := len(ranked) - len(categories)):
        notes.append(f"In {title}, the {rare_count:,} rarest categories count as missing.")
    return FeatureColumn(title, tuple(categories)), _index_categories(categories, texts)[codes]


def _merge_spellings(table: Table, name: str, notes: list[str]) -> tuple[list[str], np.ndarray]:
    """Merge 'Ill' with 'ill' and '1' with '1.0', but not short codes such as 'Aa' and 'AA'."""
    texts, (codes,) = table.categories(name, gaps=True)
    if table.is_declared(name) or len(texts) > MAX_MERGED_SPELLINGS:
        return texts, codes
    is_case_sensitive = all(len(text) <= MAX_CODE_LENGTH for text in texts)

    def get_key(text: str) -> float | str:
        if _EXACT_NUMBER.fullmatch(text):
            return float(text)
        return text if is_case_sensitive else text.casefold()

    keys = [get_key(text) for text in texts]
    # In ascending frequency, so that the most frequent spelling is assigned last.
    spellings = {keys[i]: texts[i] for i in np.argsort(np.bincount(codes), kind="stable")}
    if variants := [text for text, key in zip(texts, keys, strict=True) if text != spellings[key]]:
        notes.append(f"In {name}, {variants!r:.100} count as their more frequent spellings.")
    key_indices = {key: index for index, key in enumerate(spellings)}
    return list(spellings.values()), np.array([key_indices[key] for key in keys])[codes]


def _index_categories(categories: list[str], texts: list[str]) -> np.ndarray:
    """Return the index of each text in `categories`, or NaN."""
    indices = {category: float(index) for index, category in enumerate(categories)}
    return np.array([indices.get(text, np.nan) for text in texts])


def _is_row_identifier(column: FeatureColumn, values: np.ndarray) -> bool:
    """Detect counters and ids, which leak the label in a file that is sorted by it."""
    differences = np.diff(values)
    is_monotonic = np.ptp(np.sign(differences)) == 0
    is_counter = column.categories is None and is_monotonic and (abs(differences) == 1).mean() > 0.7
    has_id_name = normalize_name(column.name).rpartition("_")[2] == "id"
    return bool(is_counter or (has_id_name and len(np.unique(values)) > 0.9 * len(values)))


def _parse_float(text: str) -> float:
    try:
        return float(BOOLEAN_VALUES.get(text.lower(), text))
    except ValueError:
        return math.nan
