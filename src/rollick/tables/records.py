"""Splitting of delimited text into records.

Quoting follows RFC 4180, except that a cell is quoted only if the quotes enclose all of it. The
`csv` module and DuckDB both drop the quotes from a cell such as `"Star Wars" 1`, or reject it.
"""

import collections
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rollick.errors import Error
from rollick.tables.text_files import MAX_LINE_LENGTH

_QUOTED_CONTENT = r'[^"]*+(?:""[^"]*+)*+'
_CONTINUATION_LINE = re.compile(_QUOTED_CONTENT)


class TextRecord(NamedTuple):
    """One row of a text file, with the 1-based numbers of its first and last line."""

    first_line: int
    last_line: int
    cells: list[str]


class RecordParser:
    """Iterator over the records in `lines`.

    Args:
        lines: Lines, with their line endings.
        separator: The character between cells.
        line_offset: Number of lines in the file before `lines`.
        is_strict: Whether to raise `Error` for an unclosed quote. Otherwise it is literal text, as
            it always is in tab-separated files, which often have no quoting convention.
    """

    def __init__(
        self, lines: Iterable[str], separator: str, *, line_offset: int = 0, is_strict: bool = True
    ):
        self._lines = iter(lines)
        self._lookahead: collections.deque[str] = collections.deque()
        self._separator = separator
        self._line_number = line_offset
        self._is_strict = is_strict
        quoted = rf' *+"({_QUOTED_CONTENT})" *+[{separator}]'
        unclosed = rf'( *+"{_QUOTED_CONTENT}\Z)'
        # A line in which removing the quotes cannot change the cell boundaries.
        self._redundantly_quoted_line = re.compile(
            rf'(?:[^"]*+(?<![^{separator}])"[^"{separator}]*+"(?![^{separator}\r\n]))*+[^"]*+'
        )
        self._quoted_cell = re.compile(quoted)
        self._cell = re.compile(rf"{quoted}|{unclosed}|([^{separator}]*+)[{separator}]")

    def __iter__(self) -> Iterator[TextRecord]:
        while line := self._read_line():
            self._line_number += 1
            first_line = self._line_number
            if '"' in line and not self._redundantly_quoted_line.fullmatch(line):
                cells = self._split_quoted_record(line)
            else:
                cells = line.rstrip("\r\n").replace('"', "").split(self._separator)
            yield TextRecord(first_line, self._line_number, cells)

    def _read_line(self) -> str:
        return self._lookahead.popleft() if self._lookahead else next(self._lines, "")

    def _split_quoted_record(self, line: str) -> list[str]:
        cells: list[str] = []
        first_line, lines, text = self._line_number, [line], line
        while True:
            body = text.rstrip("\r\n")
            matches = self._cell.findall(body + self._separator)
            cells += [literal or quoted.replace('""', '"') for quoted, _, literal in matches]
            if not (unclosed := matches[-1][1].removesuffix(self._separator)):
                break
            cells.pop()
            continuation = self._read_to_next_quote()
            text = unclosed + text[len(body) :] + "".join(continuation)
            if not self._quoted_cell.match(text.rstrip("\r\n") + self._separator):
                if self._is_strict and self._separator != "\t":
                    raise Error(
                        f"a quote on line {self._line_number} is never closed at the end of a "
                        'cell. Close it, and double any quote inside the cell ("").'
                    )
                self._lookahead.extendleft(reversed(continuation))
                return cells + unclosed.split(self._separator)
            self._line_number += len(continuation)
            lines += continuation
        could_be_rows = len(lines) > 1 and {x.count("\t") for x in lines} == {len(cells) - 1} != {0}
        if self._is_strict and self._separator == "\t" and could_be_rows:
            raise Error(
                f"lines {first_line} to {self._line_number} could be one row with a quoted cell, "
                "or separate rows with literal quotes. Save the table as CSV or Parquet."
            )
        return cells

    def _read_to_next_quote(self) -> list[str]:
        """Read lines up to the first that has an undoubled quote, within the length limit."""
        lines, length = [], 0
        while length <= MAX_LINE_LENGTH and (line := self._read_line()):
            lines.append(line)
            length += len(line)
            if not _CONTINUATION_LINE.fullmatch(line):
                break
        return lines
