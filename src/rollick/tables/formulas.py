"""Reversible escaping of text that a spreadsheet would evaluate as a formula (CSV injection)."""

import re

# Text that already starts with apostrophes gets one more, so that escaping is injective.
_FORMULA = re.compile(r"'*+(\s*[=+\-@＝＋－＠]|[\t\r])")  # noqa: RUF001
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def escape_formula(text: str) -> str:
    """Return `text`, with a leading apostrophe if a spreadsheet would evaluate it."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unescape_formula(text: str) -> str:
    """Invert `escape_formula`."""
    return text[1:] if text.startswith("'") and escape_formula(text[1:]) == text else text
