"""Loading of Weka's attribute-relation file format (ARFF), with dense or sparse rows."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rollick.errors import Error
from rollick.files import validate_input_file
from rollick.tables.columns import MAX_COLUMNS, MemoryColumnStore, validate_column_count
from rollick.tables.table import Table
from rollick.tables.text_files import read_lines, validate_text_size

MAX_FILE_BYTES, MAX_CELLS = 2**28, 5 * 10**7  # all cells are held in memory
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
_CELL = re.compile(rf"\s*+((?:\d++ ++)?(?:{_QUOTED})|[^,%]*+)\s*(,|%.*|$)")
_BEFORE_COMMENT = re.compile(rf"(?:{_QUOTED}|[^%])*+")
_ROW_WEIGHT = re.compile(r"(?<=.)\{\s*+([^{}\s'\"]*+)\s*+\}[\s,]*+$")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


class _Attribute(NamedTuple):
    name: str
    nominal_values: list[str]  # empty unless the attribute is nominal


def is_arff(path: Path) -> bool:
    """Return whether `path` ends in .arff or .arff.gz."""
    return path.name.lower().removesuffix(".gz").endswith(".arff")


def load_arff(path: Path) -> Table:
    """Load an ARFF file.

    Raises:
        Error: The file is malformed, exceeds a size limit, or has a row weight other than 1.
    """
    validate_input_file(path, MAX_FILE_BYTES)
    validate_text_size(path, MAX_FILE_BYTES)
    lines = _read_content_lines(path)
    attributes = _parse_attributes(lines)
    max_rows = MAX_CELLS // len(attributes)
    line_numbers = [number for number, _ in itertools.islice(lines, max_rows + 1)]
    if not line_numbers:
        raise Error("it has no rows below @data.")
    if len(line_numbers) > max_rows:
        raise Error(f"it has over {MAX_CELLS:,} cells. Save it as CSV or Parquet.")

    cells = np.empty((len(attributes), len(line_numbers)), object)
    data_lines = (entry for entry in _read_content_lines(path) if entry[0] >= line_numbers[0])
    for row, (line_number, line) in enumerate(data_lines):
        parse_row = _parse_sparse_row if line.startswith("{") else _parse_dense_row
        cells[:, row] = parse_row(_remove_row_weight(line, line_number), line_number, attributes)
    return Table(
        MemoryColumnStore(cells.tolist(), len(line_numbers), range(len(attributes))),
        str(path),
        [attribute.name for attribute in attributes],
        lambda row: f"line {line_numbers[row]}",
        nominal_indices={i for i, attribute in enumerate(attributes) if attribute.nominal_values},
    )


def _read_content_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the number and text of each line that is neither blank nor a comment."""
    stripped = enumerate(map(str.strip, read_lines(path)), 1)
    return ((number, line) for number, line in stripped if line and line[0] != "%")


def _parse_attributes(lines: Iterator[tuple[int, str]]) -> list[_Attribute]:
    attributes: list[_Attribute] = []
    for line_number, line in lines:
        if line.lower().startswith("@data") or len(attributes) > MAX_COLUMNS:
            validate_column_count(len(attributes))
            return attributes
        if line.lower().startswith("@attribute"):
            match = _ATTRIBUTE.match(line)
            if not match or match[2].lower().startswith("relational"):
                raise Error(f"line {line_number} is not an attribute with a name and a plain type.")
            declaration = match[2][1:].rpartition("}")[0] if match[2].startswith("{") else ""
            values = (
                [_parse_cell(cell) for cell in _split_cells(declaration)] if declaration else []
            )
            attributes.append(_Attribute(_parse_cell(match[1]), values))
    raise Error("it has no line @data.")


def _remove_row_weight(line: str, line_number: int) -> str:
    """Return the values of a row, if its weight is the default: no tool uses row weights."""
    if "{" not in line:
        return line
    line = _BEFORE_COMMENT.findall(line)[0].rstrip()
    if not (match := _ROW_WEIGHT.search(line)):
        return line
    if not re.fullmatch(r"1(\.0*)?", match[1]):
        raise Error(
            f"line {line_number} has the row weight {match[0]:.30}, and weights are not "
            "supported. Repeat each row in proportion to its weight, or remove the weights."
        )
    return line[: match.start()].rstrip().removesuffix(",").rstrip()


def _parse_dense_row(line: str, line_number: int, attributes: list[_Attribute]) -> list[str]:
    cells = _split_cells(line)
    if len(cells) == 1 < len(attributes):  # whitespace may replace the commas
        cells = re.findall(rf"{_QUOTED}|\S+", line)
    if len(cells) < len(attributes) or any(cells[len(attributes) :]):
        raise Error(f"line {line_number} has {len(cells)} cells, and the header {len(attributes)}.")
    return [_parse_cell(cell) for cell in cells[: len(attributes)]]


def _parse_sparse_row(line: str, line_number: int, attributes: list[_Attribute]) -> list[str]:
    # An omitted value is 0, which for a nominal attribute is the index of its first value.
    row = [values[0] if values else "0" for _, values in attributes]
    if not line.rstrip(", ").endswith("}"):
        raise Error(f"line {line_number} is a sparse row with no closing brace.")
    for cell in filter(None, _split_cells(line.rstrip(", ")[1:-1])):
        index, *value = cell.split(None, 1)
        if not (value and index.isdecimal() and int(index) < len(row)):
            raise Error(f"line {line_number} has {cell!r:.50}, not an attribute index and a value.")
        row[int(index)] = _parse_cell(value[0])
    return row


def _split_cells(line: str) -> list[str]:
    if not any(character in line for character in "'\"%"):
        return [cell.strip() for cell in line.split(",")]
    cells, position = [], 0
    while match := _CELL.match(line, position):
        cells.append(match[1].strip())
        if match[2] != ",":
            return cells
        position = match.end()
    return [line]


def _parse_cell(cell: str) -> str:
    if cell[:1] in ("'", '"') and re.fullmatch(_QUOTED, cell):
        return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), cell[1:-1])
    return "" if cell == "?" else cell
