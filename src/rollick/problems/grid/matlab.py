"""Parses and writes the matrices of a MATPOWER .m file, without executing it.

Every regular expression here runs in linear time.
"""

import re
from collections.abc import Iterable
from typing import Any

from rollick.errors import Error

Matrices = dict[str, list[list[Any]]]  # rows by matrix name; a non-numeric cell stays a string

_STRING_LITERAL = r"""(?<![\w\])}.'])'[^'\n]*'|"[^"\n]*\""""  # after a value, ' is a transpose
_MATRIX_OR_SCALAR = r"\[[^\[\]]*+\]|[\w.+/*-]++"


def parse_matrices(text: str, names: Iterable[str]) -> Matrices:
    """Parse the literals that `text` assigns to fields of `mpc`.

    Args:
        text: MATLAB source.
        names: The fields to parse.

    Returns:
        The rows of each field. A missing field has none.

    Raises:
        Error: If the source is truncated, or contains code that could modify one of the fields.
    """
    matrices: Matrices = {name: [] for name in names}
    field = rf"(?:{'|'.join(map(re.escape, matrices))})\b"
    assigned_names = set[str]()

    def consume_assignment(match: re.Match[str]) -> str:
        name = match[1]
        if name in assigned_names:
            return f"mpc.{name}"
        assigned_names.add(name)
        lines = re.split(r"[;\n]", match[2].strip("[]").replace(",", " "))
        matrices[name] = [[*map(_parse_cell, cells)] for line in lines if (cells := line.split())]
        return ""

    assignment = rf"\bmpc\.({field})\s*+=\s*+({_MATRIX_OR_SCALAR})[ \t]*+(?![^;,\n])"
    code = re.sub(assignment, consume_assignment, _strip_comments_and_strings(text))
    # An assignment to any other variable can only read the matrices.
    other_assignment = (
        rf"(?<![\w.])(?:(?!mpc\b)\w++|mpc\.(?!{field})[\w.]++)[ \t]*+=[^=;\n\[]*+(?![=\[])"
    )
    code = re.sub(rf"\bfunction\b.*|\bmpc\s*+=\s*+struct\b|{other_assignment}", "", code)
    if reference := re.search(rf"\bmpc\.{field}|\bmpc\b(?!\.\w)", code):
        if re.match(r"\s*=\s*\[[^\]]*+\Z", code[reference.end() :]):
            raise Error(f"it is truncated in {reference[0]}. Pass the complete file.")
        raise Error(f"it changes {reference[0]} by code. Save it with MATPOWER's savecase.")
    return matrices


def format_matrices(matrices: Matrices, function_name: str) -> str:
    """Return the source of a .m file. Strings become NaN, because MATLAB executes the file."""
    if not function_name[:1].isalpha():
        function_name = f"case{function_name}"
    lines = [
        f"function mpc = {re.sub(r'[^A-Za-z0-9]', '_', function_name)}",
        "mpc.version = '2';",
        f"mpc.baseMVA = {matrices['baseMVA'][0][0]};",
    ]
    for name, rows in matrices.items():
        if rows and name != "baseMVA":
            cells = (["NaN" if isinstance(x, str) else repr(x) for x in row] for row in rows)
            lines += [f"mpc.{name} = [", *("\t".join(row) + ";" for row in cells), "];"]
    return "\n".join(lines) + "\n"


def _strip_comments_and_strings(text: str) -> str:
    """Also join continued lines."""
    code_lines, block_comment_depth = [], 0
    for line in text.split("\n"):
        block_comment_depth += line.strip() == "%{"
        if not block_comment_depth:
            code_lines.append(line)
        elif line.strip() == "%}":
            block_comment_depth -= 1
    return re.sub(rf"{_STRING_LITERAL}|[%#].*|\.\.\..*\n?", " ", "\n".join(code_lines))


def _parse_cell(text: str) -> int | float | str:
    try:
        number = float(text)
    except ValueError:
        return text
    return int(number) if number.is_integer() and abs(number) < 2**53 else number
