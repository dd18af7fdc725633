"""Loading of CSV and TSV files.

`RecordParser` defines the format. DuckDB loads a long file only after a scan has shown that it is
regular, since even its strict mode silently alters or drops some malformed rows.
"""

import array
import glob
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from rollick.errors import Error
from rollick.tables.columns import MAX_SMALL_TABLE_ROWS, SPACES, ColumnStore, MemoryColumnStore
from rollick.tables.duckdb_store import DuckDBColumnStore, DuckDBSession
from rollick.tables.header import TextLayout
from rollick.tables.number_formats import CELL_DELIMITER
from rollick.tables.records import RecordParser, TextRecord
from rollick.tables.table import Table
from rollick.tables.text_files import read_chunks, read_lines, validate_text_size

MAX_FILE_BYTES = 2**33
BATCH_ROWS = 64  # few enough to transpose within the CPU cache

_LoadedRows = tuple[ColumnStore, Callable[[int], int]]  # with the line number of each row


def load_delimited(path: Path, layout: TextLayout, keep_empty_rows: bool) -> Table:
    """Load the rows of a delimited text file.

    Raises:
        Error: A row is malformed, or the file exceeds a size limit.
    """
    is_long = any(
        itertools.islice(read_lines(path), MAX_SMALL_TABLE_ROWS, MAX_SMALL_TABLE_ROWS + 1)
    )
    if is_long and _is_regular(path, layout):
        store, get_line_number = _load_with_duckdb(path, layout)
    else:
        store, get_line_number = _load_into_memory(path, layout, keep_empty_rows)
    return Table(
        store,
        str(path),
        layout.header,
        lambda row: f"line {get_line_number(row)}",
        is_semicolon_separated=layout.separator == ";",
        has_escaped_formulas=layout.has_quoted_header,
    )


def _is_regular(path: Path, layout: TextLayout) -> bool:
    """Return whether every data line is a non-empty, full, well-quoted row, with one ending."""
    separator, width = layout.separator, len(layout.header)
    quoted_cell = re.compile(
        rf'"(?<![^{separator}\n]")[^"\r\n]*+(?:""[^"\r\n]*+)*+"(?![^{separator}\r\n])'
    )
    empty_row = re.compile(rf'\n[{separator}{SPACES}"\r]*+\n')
    content_bytes = bytes(set(range(256)) - set(f'{separator}"\r\n\0'.encode()))
    line_ending = "\r\n" if next(read_lines(path)).endswith("\r\n") else "\n"
    row_structure = (separator * (width - 1) + line_ending).encode()
    chunks = read_chunks(path, MAX_FILE_BYTES)
    *skipped_lines, first_chunk = next(chunks).split(line_ending, layout.skipped_line_count)
    if len(skipped_lines) < layout.skipped_line_count or any(
        re.search('["\r\n]', quoted_cell.sub("", line)) for line in skipped_lines
    ):
        return False
    has_ended = False
    for chunk in itertools.chain([first_chunk], chunks):
        # Blank lines are allowed at the end, where they do not shift line numbers.
        text = chunk.rstrip("\r\n") + line_ending
        suffix = chunk[len(text) - len(line_ending) :]
        if has_ended or suffix.replace(line_ending, "") or empty_row.search("\n" + text):
            return False
        has_ended = suffix != line_ending
        line_count = text.count(line_ending)
        structure = quoted_cell.sub("", text).encode().translate(None, content_bytes)
        if structure != row_structure * line_count:
            return False
    return True


def _load_with_duckdb(path: Path, layout: TextLayout) -> _LoadedRows:
    columns = {f"c{index}": "VARCHAR" for index in range(len(layout.header))}
    session = DuckDBSession(len(columns))
    # In a single column, the blank lines at the end would be null cells.
    condition = "c0 is not null" if len(columns) == 1 else "true"
    session.execute_query(
        "create table cells as from read_csv($path, delim = $separator, skip = $skip, "
        "columns = $columns, compression = $compression, auto_detect = false, header = false, "
        f"quote = '\"', escape = '\"', parallel = false, hive_partitioning = false) "
        f"where {condition}",
        {
            "path": glob.escape(str(path.resolve())),
            "separator": layout.separator,
            "skip": layout.skipped_line_count,
            "columns": columns,
            "compression": "gzip" if path.suffix.lower() == ".gz" else "none",
        },
    )
    return DuckDBColumnStore(session), lambda row: layout.skipped_line_count + row + 1


def _load_into_memory(path: Path, layout: TextLayout, keep_empty_rows: bool) -> _LoadedRows:
    validate_text_size(path, MAX_FILE_BYTES)
    records = _read_data_records(path, layout, keep_empty_rows)
    line_numbers = array.array("q")
    segments: list[list[str]] = [[] for _ in layout.header]
    while batch := list(itertools.islice(records, BATCH_ROWS)):
        first_lines, _, rows = zip(*batch, strict=True)
        line_numbers.extend(first_lines)
        # Cells beyond the header are empty, and are dropped here.
        for column_segments, cells in zip(segments, zip(*rows, strict=False), strict=False):
            column_segments.append(CELL_DELIMITER.join(cells))
    store = MemoryColumnStore([CELL_DELIMITER.join(x) for x in segments], len(line_numbers))
    return store, line_numbers.__getitem__


def _read_data_records(
    path: Path, layout: TextLayout, keep_empty_rows: bool
) -> Iterator[TextRecord]:
    """Yield the records below the header, each with at least one cell for each column."""
    width, offset = len(layout.header), layout.skipped_line_count
    lines = itertools.islice(read_lines(path), offset, None)
    first_lines_by_length: dict[int, int] = {}
    has_empty_last_cell = False
    for record in RecordParser(lines, layout.separator, line_offset=offset):
        cells = record.cells
        if not cells[0].strip(SPACES) and not "".join(cells).strip(SPACES):
            if keep_empty_rows and (len(cells) > 1 or width == 1):
                yield record._replace(cells=[""] * width)
            continue
        if len(cells) != width and (len(cells) < width or "".join(cells[width:]).strip(SPACES)):
            raise _create_length_error(record.first_line, len(cells), width)
        first_lines_by_length.setdefault(len(cells), record.first_line)
        has_empty_last_cell = has_empty_last_cell or not cells[width - 1]
        yield record
    if len(first_lines_by_length) > 1 and has_empty_last_cell:
        # An unquoted separator may have shifted an empty last cell beyond the header.
        length = max(first_lines_by_length)
        raise _create_length_error(first_lines_by_length[length], length, width)


def _create_length_error(line_number: int, cell_count: int, width: int) -> Error:
    hint = "Add a separator for each empty cell"
    if cell_count > width:
        hint = "Quote any cell that contains the separator"
    return Error(f"line {line_number} has {cell_count} cells, and the header {width}. {hint}.")
