"""Reading of UTF-8 text files, optionally gzipped, within size limits."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rollick.errors import Error
from rollick.files import open_decompressed

MAX_LINE_LENGTH = 2_000_000  # DuckDB's default limit


def read_lines(path: Path) -> Iterator[str]:
    """Yield each line with its line ending.

    Raises:
        Error: A line is longer than `MAX_LINE_LENGTH`, or contains a NUL character.
    """
    with _open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH + 1), ""), 1):
            if len(line) > MAX_LINE_LENGTH:
                raise Error(f"line {number} is over the limit of {MAX_LINE_LENGTH:,} characters.")
            if "\0" in line:
                raise Error(f"it is not UTF-8 text: line {number} contains a NUL character.")
            yield line


def read_chunks(path: Path, max_bytes: int) -> Iterator[str]:
    """Yield the text in chunks of whole lines.

    Raises:
        Error: The decompressed file is larger than `max_bytes`, or a line is too long.
    """
    with _open_text(path) as file:
        while chunk := file.read(MAX_LINE_LENGTH):
            line_end = file.readline(MAX_LINE_LENGTH + 1)
            if len(line_end) > MAX_LINE_LENGTH:
                raise Error(f"a line is over the limit of {MAX_LINE_LENGTH:,} characters.")
            if file.buffer.tell() > max_bytes:
                raise Error(f"decompressed, it is over the limit of {max_bytes:,} bytes.")
            yield chunk + line_end


def validate_text_size(path: Path, max_bytes: int) -> None:
    """Check the limits of `read_chunks` in constant memory, before the file is parsed."""
    for _ in read_chunks(path, max_bytes):
        pass


def _open_text(path: Path) -> Any:
    return open_decompressed(path, "rt", encoding="utf-8-sig", newline="")
