"""Grammar of numbers in text cells: decimal marks, digit grouping, currency and percent signs."""

import math
import re
from collections.abc import Collection

DECIMAL_MARKS = ".,"
CELL_DELIMITER = "\0"  # joins the cells of a column, so that one regex call checks all of them
MISSING_VALUES = "", "na", "n/a", "nan", "null", "none", "?"
BOOLEAN_VALUES = {"true": "1", "yes": "1", "false": "0", "no": "0"}
NUMBER_WORDS = BOOLEAN_VALUES | dict.fromkeys(MISSING_VALUES, "nan")
CURRENCY_SIGN = re.compile("[$€£¥₹]")
MIN_NUMERIC_FRACTION = 0.8  # of a column's distinct values; the others are then errors
MAX_CATEGORIES_WITH_UNIT = 20  # '12 kg' with more distinct values is a quantity

_SPACE = "[ \xa0\u202f]"
_GROUP_SEPARATORS = " \xa0\u202f'\N{RIGHT SINGLE QUOTATION MARK}"
_SIGN = "[+\\-\N{MINUS SIGN}]?"
_CURRENCY = CURRENCY_SIGN.pattern
_ZERO_PADDED = re.compile(r"[+-]?0\d")  # an identifier, such as 007
# Accounting negatives, infinities and spreadsheet errors, all of which belong to numeric columns.
_REJECTED_NOTATION = re.compile(
    r"\(\W?\d[\d., ]*+\)|\d[\d., ]*+-|[+-]?inf(inity)?|#(N/A|[A-Z/0]++[!?])", re.IGNORECASE
)
_FULL_WIDTH_PUNCTUATION = str.maketrans("．，＋－", ".,+-")  # noqa: RUF001
_QUANTITY = re.compile(r"[+-]?\d[\d.,]*+\s?(\D{1,12})")


def _compile_number(mark: str, group_mark: str) -> re.Pattern[str]:
    # Groups have three digits, or two in the Indian system (1,23,456).
    grouped = (
        rf"[1-9]\d{{0,2}}(?P<group>[{group_mark}{_GROUP_SEPARATORS}])"
        rf"(?:(?:\d{{3}}(?P=group))*|(?:\d\d,)+)\d{{3}}"
    )
    return re.compile(
        rf"(?P<sign>{_SIGN})(?:{_CURRENCY}{_SPACE}?(?P<late_sign>(?<!-.)-)?)?"
        rf"(?=[{mark}]?\d)(?P<integer>{grouped}|\d*)(?:[{mark}](?P<fraction>\d*))?"
        rf"(?:(?P<exponent>[eE][+-]?\d+)|{_SPACE}?(?:(?P<percent>%)|{_CURRENCY}))?"
    )


_NUMBER = {".": _compile_number(".", ","), ",": _compile_number(",", ".")}
_PLAIN_COLUMN = {
    mark: re.compile(rf"(?:(?:-?+(?:0|[1-9]\d*+)(?:[{mark}]\d++)?+(?:[eE][+-]?\d++)?+|NA)?+\0)*+")
    for mark in DECIMAL_MARKS
}
# A mark that is not between one to three digits and exactly three digits cannot group thousands.
_CERTAIN_MARK = {
    mark: re.compile(
        rf"[{mark}](?:(?!\d{{3}}(?![\deE]))|(?<!\d.)|(?<=\d{{4}}.)|(?<=0.)(?<!\d0.)"
        rf"|(?<=\d[{other}]\d{{3}}.))"
    )
    for mark, other in (".,", ",.")
}
_INTEGER_CELL = re.compile(r"\0[^\0.,\d]*+\d[^\0.,]*+\0")
_TRAILING_ZERO = re.compile(r"\.\d\d0")


def _to_ascii_punctuation(text: str) -> str:
    return text if text.isascii() else text.translate(_FULL_WIDTH_PUNCTUATION)


def parse_number(text: str, decimal_mark: str) -> float | None:
    """Return the value of a stripped cell, NaN if it is missing, or None if it is not a number."""
    text = _to_ascii_punctuation(text)
    if not (match := _NUMBER[decimal_mark].fullmatch(text)):
        word = text.lower()
        if word.lstrip("+-") in ("inf", "infinity"):
            return math.inf  # rejected by the caller, whatever its sign
        return float(NUMBER_WORDS[word]) if word in NUMBER_WORDS else None
    integer = match["integer"].replace(match["group"] or ",", "").replace(",", "")
    exponent = "e-2" if match["percent"] else match["exponent"] or ""
    magnitude = float(f"{integer}.{match['fraction'] or ''}{exponent}")
    return -magnitude if match["sign"].strip("+") or match["late_sign"] else magnitude


def is_number(text: str) -> bool:
    """Return whether a stripped cell is a number or a boolean, with either decimal mark."""
    text = _to_ascii_punctuation(text)
    return text.lower() in BOOLEAN_VALUES or any(
        pattern.fullmatch(text) for pattern in _NUMBER.values()
    )


def is_plain_column(joined_cells: str, decimal_mark: str) -> bool:
    """Return whether every cell is an ungrouped number with `decimal_mark`, empty or NA."""
    return bool(_PLAIN_COLUMN[decimal_mark].fullmatch(joined_cells + CELL_DELIMITER))


def is_mostly_numeric(texts: Collection[str]) -> bool:
    """Return whether a column with these distinct, stripped values is meant to contain numbers.

    That includes notations that `parse_number` rejects, `(12.5)` and `12 kg`, since treating them
    as categories would silently discard their order.
    """
    values = [text for text in texts if text.lower() not in MISSING_VALUES]
    min_count = MIN_NUMERIC_FRACTION * len(values)
    numeric_count = sum(
        bool(_REJECTED_NOTATION.fullmatch(text))
        or (is_number(text) and not _ZERO_PADDED.match(text))
        for text in values
    )
    if numeric_count >= min_count:
        return True
    units = [match[1] for text in values if (match := _QUANTITY.fullmatch(text))]
    return len(units) >= max(min_count, MAX_CATEGORIES_WITH_UNIT + 1) and len(set(units)) == 1


def proves_decimal_mark(joined_cells: str, mark: str) -> bool:
    """Return whether some cell of a numeric column uses `mark` where it cannot group thousands."""
    return mark in joined_cells and bool(_CERTAIN_MARK[mark].search(joined_cells))


def resolve_decimal_mark(
    joined_cells: str, mark: str, table_marks: Collection[str], is_semicolon_separated: bool
) -> str | None:
    """Choose the decimal mark of a column such as `1,200` or `1.200`, which both marks can read.

    Args:
        joined_cells: The cells of the column, joined by `CELL_DELIMITER`.
        mark: The punctuation that occurs in the column.
        table_marks: The decimal marks that other columns prove.
        is_semicolon_separated: Whether the file has the separator of decimal-comma locales.

    Returns:
        The decimal mark, or None if the column is ambiguous.
    """
    if mark == ",":
        if set(table_marks) == {","}:
            return ","
        return "." if set(table_marks) == {"."} and not is_semicolon_separated else None
    if "," in table_marks:
        return None
    if _INTEGER_CELL.search(f"\0{joined_cells}\0"):
        # A writer of decimals prints either 950.000 and 1.200, or 950 and 1.2.
        return "." if table_marks and not _TRAILING_ZERO.search(joined_cells) else None
    return "." if table_marks or not is_semicolon_separated else None
