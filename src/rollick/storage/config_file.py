"""Reads and writes run.toml: the options of `rollick train`, by their names in Python."""

import json
import os
import re
from pathlib import Path
from typing import Any

from rollick.files import read_file_prefix, validate_input_file, wrap_read_errors, write_atomically

MAX_FILE_BYTES = 2**22
AUTOMATIC_KEY, UNSAVED_KEY = "automatic", "unsaved"
HEADER = "# Written by rollick. Repeat the run with: rollick train --config run.toml\n"
_COMMENT_BY_KEY = {
    AUTOMATIC_KEY: "# Chosen by rollick. A value that equals its entry here is chosen again.\n",
    UNSAVED_KEY: "# Code or objects, which must be given again.\n",
}
_BARE_KEY_PATTERN = re.compile(r"[A-Za-z0-9_-]+")


def read_config_file(path: Path) -> dict[str, Any]:
    """Return the contents of a TOML file. Raise `Error` if it is missing or invalid."""
    import tomllib  # a run that only writes the file does not import the parser

    with wrap_read_errors(path, "Pass a TOML file."):
        validate_input_file(path, MAX_FILE_BYTES)
        return tomllib.loads(path.read_bytes().decode("utf-8-sig"))


def write_config_file(path: Path, values: dict[str, Any]) -> None:
    """Write `values` without those that are None or empty, unless the user wrote that file."""
    if os.path.lexists(path) and read_file_prefix(path, len(HEADER)) != HEADER.encode():
        return
    lines, tables = [HEADER], []
    for key, value in values.items():
        comment = _COMMENT_BY_KEY.get(key, "")
        if isinstance(value, dict) and value:
            tables += [f"\n{comment}[{_format_key(key)}]\n", *map(_format_line, value.items())]
        elif value not in (None, [], {}):
            lines.append(comment + _format_line((key, value)))
    write_atomically(path, "".join(lines + tables).encode(errors="replace"))


def is_toml_value(value: Any) -> bool:
    """Return whether TOML stores `value` without changing its type."""
    if type(value) is dict:
        return all(type(key) is str and is_toml_value(item) for key, item in value.items())
    if type(value) is list:
        return all(map(is_toml_value, value))
    return type(value) in (bool, int, float, str)


def remove_automatic_values(values: dict[str, Any], automatic: dict[str, Any]) -> dict[str, Any]:
    """Return `values` without those that still equal their entry in `automatic`."""
    return {
        key: value
        for key, value in values.items()
        if key not in automatic or automatic[key] != value
    }


def _format_line(item: tuple[str, Any]) -> str:
    return f"{_format_key(item[0])} = {_format_value(item[1])}\n"


def _format_key(key: str) -> str:
    return key if _BARE_KEY_PATTERN.fullmatch(key) else _format_value(key)


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(_format_line(item)[:-1] for item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_format_value, value)) + "]"
    if isinstance(value, float):
        return repr(value)  # TOML spells inf and nan as Python does
    # JSON's escapes are valid in TOML, which also requires one for DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
