"""Parsing of a column of timestamps."""

from typing import NamedTuple

import numpy as np

from rollick.tables.duckdb_store import DuckDBColumnStore

_DATE_FORMATS = "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d %b %Y", "%b %d, %Y"
_TIME_FORMATS = "", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"


class ParsedTimestamps(NamedTuple):
    """The result of trying every format on a column."""

    candidates: list[np.ndarray]  # seconds [row], for each format that parses every cell
    first_invalid_row: int  # under the format that parses the most leading rows


def parse_timestamps(store: DuckDBColumnStore, index: int) -> ParsedTimestamps:
    """Parse a column as numbers, as ISO 8601, or else with each day-first or month-first format."""
    store.session.execute_query("set TimeZone = 'UTC'")
    text = store.get_clean_text_expression(index)
    # DuckDB would read 31/01/24 as a date in the year 31.
    iso_text = f"case when substr({text}, 1, 4) similar to '\\d+' then {text} end"
    unambiguous = [f"try_cast({text} as double)", f"epoch(try_cast({iso_text} as timestamptz))"]
    regional = [
        f"epoch(try_strptime({text}, {[date + time for time in _TIME_FORMATS]}))"
        for date in _DATE_FORMATS
    ]
    candidates, first_invalid_row = [], 0
    for expression in unambiguous + regional:
        if np.ma.is_masked(store.evaluate_expression(expression, row_limit=1)):
            continue
        seconds = np.ma.filled(store.evaluate_expression(expression), np.nan)
        if not (is_valid := np.isfinite(seconds)).all():
            first_invalid_row = max(first_invalid_row, int(is_valid.argmin()))
            continue
        candidates.append(seconds)
        if expression in unambiguous:
            break
    return ParsedTimestamps(candidates, first_invalid_row)
