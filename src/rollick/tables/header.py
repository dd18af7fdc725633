"""Detection of the separator and the header of a delimited text file."""

import itertools
import re
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from rollick.errors import Error
from rollick.tables.columns import validate_column_count
from rollick.tables.names import NameIndex, normalize_name
from rollick.tables.number_formats import MISSING_VALUES, is_number
from rollick.tables.records import RecordParser, TextRecord
from rollick.tables.text_files import MAX_LINE_LENGTH, read_lines

SEPARATORS = ",;\t|"
MAX_PREVIEW_LINES = 50
MAX_PREVIEW_LENGTH = 2 * MAX_LINE_LENGTH
_DIGITS_WITHOUT_LETTERS = re.compile(r"\W*+\d[\W\d]*+")  # such as a number or a date


class TextLayout(NamedTuple):
    """The structure of a delimited text file."""

    separator: str
    header: list[str]  # "1", "2" and so on if the file has none
    skipped_line_count: int  # title and header lines, above the data
    has_quoted_header: bool = False  # every title is quoted, as `write` does


class _Preview(NamedTuple):
    """The first non-empty records under one separator."""

    separator: str
    records: list[TextRecord]
    widths: list[int]  # of each record, without trailing empty cells

    @property
    def median_width(self) -> int:
        return statistics.median_high(self.widths)


def detect_layout(path: Path, names: Sequence[str], is_header_optional: bool) -> TextLayout:
    """Find the separator and the header in the first lines of a file.

    Args:
        path: The file.
        names: Column names that the header is expected to contain, the required ones first.
        is_header_optional: Whether the file may have no header.

    Raises:
        Error: The file is empty, has too many columns, or lacks a required header.
    """
    lines, length = [], 0
    for line in itertools.islice(read_lines(path), MAX_PREVIEW_LINES):
        lines.append(line)
        if (length := length + len(line)) > MAX_PREVIEW_LENGTH:
            break
    separators = [x for x in SEPARATORS if any(x in line for line in lines)]
    previews = [
        _create_preview(lines, separator) for separator in dict.fromkeys([",", *separators])
    ]
    if not all(preview.records for preview in previews):
        raise Error("it is empty.")
    if is_header_optional:
        # A comma may be a decimal mark, so any other separator that splits most lines precedes it.
        preview = next((x for x in reversed(previews) if x.median_width > 1), previews[0])
        index, is_header = _find_optional_header(preview, names)
    else:
        (preview, index), is_header = _find_named_header(previews, names), True
    record = preview.records[index]
    width = preview.widths[index] if is_header else max(preview.widths[index:])
    validate_column_count(width)
    if not is_header:
        titles = [str(number) for number in range(1, width + 1)]
        return TextLayout(preview.separator, titles, record.first_line - 1)
    quoted_titles = ('"' + cell.replace('"', '""') + '"' for cell in record.cells)
    header_text = "".join(lines[record.first_line - 1 : record.last_line]).rstrip("\r\n")
    has_quoted_header = header_text == preview.separator.join(quoted_titles)
    return TextLayout(preview.separator, record.cells[:width], record.last_line, has_quoted_header)


def _create_preview(lines: list[str], separator: str) -> _Preview:
    preview = _Preview(separator, [], [])
    for record in RecordParser(lines, separator, is_strict=False):
        width = len(record.cells)
        while width and not record.cells[width - 1].strip():
            width -= 1
        if width:
            preview.records.append(record)
            preview.widths.append(width)
    return preview


def _find_named_header(previews: list[_Preview], names: Sequence[str]) -> tuple[_Preview, int]:
    """Return the record with the most of `names`, then the full width, then the lowest index."""
    candidates = []
    for preview in previews:
        median_width = preview.median_width
        is_below_table_row = False
        for index, (record, width) in enumerate(zip(preview.records, preview.widths, strict=True)):
            # A data row may contain a name as a value. It must not displace the lines above it.
            if is_below_table_row and any(map(_DIGITS_WITHOUT_LETTERS.fullmatch, record.cells)):
                continue
            columns = _match_names(record.cells, names)
            if (
                is_below_table_row
                and _recurs_in_column(preview, index, columns)
                and not _differs_from_later_records(preview, index)
            ):
                continue
            candidates.append(((len(columns), min(width, median_width), -index), preview, index))
            filled_count = sum(bool(cell.strip()) for cell in record.cells)
            is_below_table_row |= 2 * filled_count > median_width or bool(columns and width > 1)
    rank, preview, index = max(candidates, key=lambda candidate: candidate[0])
    if not rank[0]:
        record = preview.records[index]
        titles = ", ".join(record.cells[: preview.widths[index]])
        raise Error(
            f"none of its first {MAX_PREVIEW_LINES} lines is a header with the column "
            f"{names[0]!r}. Line {record.first_line} has {titles!r:.300}. Rename its columns, or "
            "specify their names."
        )
    return preview, index


def _match_names(cells: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return a column index for each of `names` that is among `cells`."""
    name_index = NameIndex([normalize_name(cell) for cell in cells])
    matches = (name_index.find_indices(name) for name in names)
    return [indices[0] for indices in matches if indices and cells[indices[0]].strip()]


def _recurs_in_column(preview: _Preview, index: int, columns: list[int]) -> bool:
    """Return whether every cell of a record in `columns` also occurs in a different record."""
    cells = preview.records[index].cells
    other_rows = [record.cells for record in preview.records if record.cells != cells]
    return bool(columns) and all(
        any(row[column : column + 1] == [cells[column]] for row in other_rows) for column in columns
    )


def _find_optional_header(preview: _Preview, names: Sequence[str]) -> tuple[int, bool]:
    """Return the index of the first record below any title, and whether it is a header."""
    first_full = next(i for i, width in enumerate(preview.widths) if width >= preview.median_width)
    cells = preview.records[first_full].cells
    has_numbers = any(is_number(cell.strip()) for cell in cells)
    # In a row with numbers, a name counts only as the title of the id column, the first.
    if _match_names(cells[:1] if has_numbers else cells, names):
        return first_full, True
    if not has_numbers and _differs_from_later_records(preview, first_full):
        return first_full, True
    return next((i for i in range(first_full) if not _is_title(preview, i)), first_full), False


def _is_title(preview: _Preview, index: int) -> bool:
    """Tell a title from a data row that ends in empty cells, in a file with no header."""
    record, next_record = preview.records[index : index + 2]
    if is_number(record.cells[0].strip()):
        return False
    precedes_empty_row = next_record.first_line > record.last_line + 1
    return (
        precedes_empty_row or len(record.cells) == 1 or _differs_from_later_records(preview, index)
    )


def _differs_from_later_records(preview: _Preview, index: int) -> bool:
    """Return whether a cell lacks a property that all cells below it share."""
    predicates: list[Callable[[str], object]] = [is_number, re.compile(r"\d").search]
    later_rows = [record.cells for record in preview.records[index + 1 :]]
    for column, cell in enumerate(preview.records[index].cells):
        if cell.strip().lower() in MISSING_VALUES:
            continue
        below = [text for row in later_rows if column < len(row) and (text := row[column].strip())]
        if below and any(not test(cell.strip()) and all(map(test, below)) for test in predicates):
            return True
    return False
