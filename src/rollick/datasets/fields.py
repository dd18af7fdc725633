"""Assignment of a dataset's columns to the fields of a transition."""

import re
from collections.abc import Sequence

from rollick.errors import Error
from rollick.tables.names import describe_near_match, is_near_match, remove_unit, split_words

# Matched against the words of a title, joined by underscores.
_FIELD_PATTERNS = {
    "action": r"actions?(_?\d+)?",
    "reward": r"rewards?",
    "terminated": r"terminated|terminations?|terminals?|dones?",
    "truncated": r"(infos?_)?(time_?limit_)?truncated|truncations?|time_?outs?",
    "mask": r"(action_)?masks?(_?\d+)?",
    "next_mask": r"next_(action_)?masks?(_?\d+)?",
}
# If a field has no column, an unused column that nearly matches one of these is an error.
_OPTIONAL_FIELD_NAMES = {
    "truncated": ("truncated", "truncation", "trunc", "timeout", "timed_out", "time_limit"),
    "mask": ("mask", "legal_action", "valid_action"),
}
_REQUIRED_FIELDS = "action", "reward", "terminated", "next_obs"
_NEXT_SYNONYMS = {"new", "nxt", "prime", "after", "tp1", "t1"}


def assign_columns(titles: Sequence[str]) -> dict[str, list[str]]:
    """Return the titles of the columns that make up each field of `TransitionTable`.

    The observation is every column X that has a next_X.

    Raises:
        Error: A required field has no column, or a column nearly matches a known name.
    """
    names = {title: "_".join(split_words(title)) for title in titles if title}

    def get_sort_key(title: str) -> tuple[str, int]:
        stem = names[title].rstrip("0123456789")
        return stem, int(names[title][len(stem) :] or -1)

    fields = {
        field: sorted((x for x in names if re.fullmatch(pattern, names[x])), key=get_sort_key)
        for field, pattern in _FIELD_PATTERNS.items()
    }
    unused = _exclude_assigned(names, fields)
    if len(fields["terminated"]) > 1:
        fields["terminated"] = [x for x in fields["terminated"] if not names[x].startswith("done")]

    next_titles = _pair_next_columns(unused)
    obs = [title for title in unused if title in next_titles]
    if len({get_sort_key(title)[0] for title in obs}) == 1:
        obs.sort(key=get_sort_key)
    fields |= {"obs": obs, "next_obs": [next_titles[title] for title in obs]}
    for field in _REQUIRED_FIELDS:
        if not fields[field]:
            raise Error(
                f"it has no {field}. A dataset needs action, reward and terminated, and a next_X "
                "for each observation column X."
            )
    _validate_unused_columns(_exclude_assigned(unused, fields), fields)
    return fields


def _exclude_assigned(names: dict[str, str], fields: dict[str, list[str]]) -> dict[str, str]:
    assigned = {title for titles in fields.values() for title in titles}
    return {title: name for title, name in names.items() if title not in assigned}


def _pair_next_columns(names: dict[str, str]) -> dict[str, str]:
    """Map the title of each X to that of its next_X, nextX or X_next."""
    titles_by_name: dict[str, list[str]] = {}
    titles_by_joined_name: dict[str, list[str]] = {}
    for title, name in names.items():
        titles_by_name.setdefault(name, []).append(title)
        titles_by_joined_name.setdefault(name.replace("_", ""), []).append(title)

    next_titles: dict[str, str] = {}
    for title, name in names.items():
        words = name.split("_")
        if has_next_word := "next" in words:
            words.remove("next")
        current = "_".join(words) if has_next_word else name.removeprefix("next")
        if current in ("", name) or any(re.fullmatch(x, current) for x in _FIELD_PATTERNS.values()):
            continue  # such as next_action, which FQI does not use
        matches = titles_by_name.get(current) or titles_by_joined_name.get(current.replace("_", ""))
        if not matches:
            if has_next_word:
                raise Error(f"it has {title} but no {current}. Add that, or remove this.")
        elif len(matches) > 1 or matches[0] in next_titles:
            first, second = matches[:2] if len(matches) > 1 else (next_titles[matches[0]], title)
            raise Error(f"{first} and {second} name the same column. Remove one.")
        else:
            next_titles[matches[0]] = title
    return next_titles


def _validate_unused_columns(names: dict[str, str], fields: dict[str, list[str]]) -> None:
    """Reject a column that was probably meant to be read."""
    titles_by_name = {name: title for title, name in reversed(names.items())}
    for title, name in names.items():
        without_unit = "_".join(split_words(remove_unit(title)))
        for field, pattern in _FIELD_PATTERNS.items():
            known_names = () if fields[field] else _OPTIONAL_FIELD_NAMES.get(field, ())
            if re.fullmatch(pattern, without_unit) or any(
                is_near_match(title, known_name) for known_name in known_names
            ):
                raise Error(describe_near_match(title, field))
        # `speed'` has the same normalized name as `speed`.
        current = "_".join(word for word in name.split("_") if word not in _NEXT_SYNONYMS)
        if current and titles_by_name.get(current, title) != title:
            raise Error(describe_near_match(title, f"next_{current}"))
