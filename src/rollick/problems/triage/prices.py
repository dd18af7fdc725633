"""Reading the price of each question."""

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from rollick import tables
from rollick.errors import Error, validate_number
from rollick.files import to_path, validate_input_file, wrap_read_errors
from rollick.tables.labeled import FeatureColumn
from rollick.tables.names import find_column_indices, normalize_name

QUESTION_COLUMN_NAMES = "question", "test", "name", "column", "feature", "attribute"
PRICE_COLUMN_NAMES = "price", "cost"
MAX_PRICE_COUNT = 10_000
MAX_COST_FILE_BYTES = 2**20
_COST_LINE_PATTERN = re.compile(r"([^:]+):\s*(\d+(?:\.\d+)?)\.?")


def read_prices(source: Any, columns: tuple[FeatureColumn, ...]) -> np.ndarray:
    """Return the price of each of `columns`.

    Args:
        source: A mapping from question to price, a table of both, a file with lines such as
            `TSH: 22.78`, or None for a price of 1 each.
        columns: The questions.

    Raises:
        Error: If the source is unreadable, or a column does not have exactly one valid price.
    """
    if source is None:
        return np.ones(len(columns))
    entries = list(source.items()) if isinstance(source, Mapping) else _read_entries(source)
    validate_number("The number of prices", len(entries), 0, MAX_PRICE_COUNT, integer=True)
    names = [str(name).strip() for name, _ in entries]
    normalized_names = list(map(normalize_name, names))
    prices, unpriced_names = [], []
    for column in columns:
        indices = [index for index, name in enumerate(names) if name == column.name]
        indices = indices or find_column_indices(column.name, normalized_names)
        if len(indices) > 1:
            raise Error(f"{column.name!r} has {len(indices)} prices. Keep one.")
        if not indices:
            unpriced_names.append(column.name)
            continue
        _, price = entries[indices[0]]
        validate_number(f"The price of {column.name!r}", price, 0, 1e15)
        prices.append(price)
    if unpriced_names:
        raise Error(
            f"No price is given for {', '.join(unpriced_names):.300}. Add them, or ignore those "
            "columns."
        )
    return np.array(prices, float)


def _read_entries(source: Any) -> list[tuple[str, float]]:
    suffix = to_path(source).suffix.lower() if isinstance(source, str | os.PathLike) else None
    if suffix in (".cost", ".txt"):
        advice = "Write lines such as `TSH: 22.78`, or a table with the columns question and price."
        with wrap_read_errors(source, advice):
            validate_input_file(path := to_path(source), MAX_COST_FILE_BYTES)
            lines = list(filter(None, map(str.strip, path.read_text("utf-8-sig").splitlines())))
            matches = list(map(_COST_LINE_PATTERN.fullmatch, lines))
            if all(matches):
                return [(match[1], float(match[2])) for match in matches if match]
            if suffix == ".cost" and any(matches):
                line = lines[matches.index(None)]
                raise Error(f"{line!r:.60} is not a question and its price, as in `TSH: 22.78`.")
    table = tables.read(source, [], maybe=[*QUESTION_COLUMN_NAMES, *PRICE_COLUMN_NAMES])
    question_column = table.find_column(*QUESTION_COLUMN_NAMES)
    price_column = table.find_column(*PRICE_COLUMN_NAMES)
    # A price under a similar title could be the intended one, even beside an exact synonym.
    known_names = [
        *PRICE_COLUMN_NAMES,
        *(["question"] if question_column else QUESTION_COLUMN_NAMES),
    ]
    table.validate_no_near_matches(known_names, [question_column, price_column])
    names = table.text(question_column or "question")
    (prices,) = table.numbers(price_column or "price")
    return list(zip(names, prices.tolist(), strict=True))
