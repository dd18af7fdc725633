"""Matching of column names."""

import difflib
import re
from collections.abc import Sequence

MIN_TYPO_LENGTH = 5  # shorter names are too similar to one another for typo detection
MIN_TYPO_SIMILARITY = 0.85
_BRACKETED_UNIT = re.compile(r"[(\[{][^(\[{]*?[)\]}]")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


def normalize_name(text: str) -> str:
    """Return `text` in lower case, with words joined by underscores: 'Next Obs' is next_obs."""
    return re.sub(r"[\W_]+", "_", text.casefold()).strip("_")


def split_words(title: str) -> list[str]:
    """Return the lower-case words of `title`, split at punctuation and at camel-case boundaries."""
    return normalize_name(_CAMEL_CASE_BOUNDARY.sub("_", title)).split("_")


def remove_unit(title: str) -> str:
    """Return `title` without bracketed text: 'Capacity (t)' becomes 'Capacity'."""
    return _BRACKETED_UNIT.sub(" ", title).strip()


class NameIndex:
    """Constant-time lookup of a name among normalized column names."""

    def __init__(self, names: Sequence[str]):
        self._exact: dict[str, list[int]] = {}
        self._joined: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            self._exact.setdefault(name, []).append(index)
            self._joined.setdefault(name.replace("_", ""), []).append(index)

    def find_indices(self, name: str) -> list[int]:
        """Return the indices of the columns that match `name`.

        An exact match takes precedence. Otherwise `next_state` also matches `nextState` and
        `next_states`.
        """
        normalized = normalize_name(name)
        if normalized in self._exact:
            return list(self._exact[normalized])
        joined = normalized.replace("_", "")
        return sorted(self._joined.get(joined, []) + self._joined.get(f"{joined}s", []))


def find_column_indices(name: str, names: Sequence[str]) -> list[int]:
    """Return the indices of the normalized `names` that match `name`, as `NameIndex` does."""
    return NameIndex(names).find_indices(name)


def is_near_match(title: str, known_name: str) -> bool:
    """Return whether `title` is `known_name` with a unit, with extra words or with a typo."""
    known = "".join(split_words(known_name))
    words = split_words(remove_unit(title))
    for start in range(len(words)):
        for stop in range(start + 1, min(start + len(known), len(words)) + 1):
            if "".join(words[start:stop]) in (known, f"{known}s"):
                return True
    matcher = difflib.SequenceMatcher(None, known, "".join(words))
    return (
        len(known) >= MIN_TYPO_LENGTH
        and matcher.real_quick_ratio() >= MIN_TYPO_SIMILARITY
        and matcher.ratio() >= MIN_TYPO_SIMILARITY
    )


def describe_near_match(title: str, known_name: str) -> str:
    """Return the error message for a column that nearly matches `known_name`."""
    return (
        f"column {title!r:.100} nearly matches {known_name!r}. Rename it to {known_name} to use "
        "it, or remove it."
    )
