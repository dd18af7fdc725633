"""Surface realization: from a program to an English noun phrase."""

import functools
from collections.abc import Sequence

from rollick.problems.refer.programs import CACHE_SIZE, VARIABLES, Attribute, Clause, Relation

NOUN_KEYS = "shape", "name", "names", "class", "category", "type", "kind", "label"
ADJECTIVE_KEYS = "size", "attributes", "color", "colour", "material"  # in English adjective order
PREPOSITIONS = {"left": "left of", "right": "right of", "front": "in front of"}


def realize_program(program: Sequence[Clause]) -> str:
    """Return an English noun phrase with the meaning of `program`."""
    attributes = [clause for clause in program if isinstance(clause, Attribute)]
    relations = [clause for clause in program if isinstance(clause, Relation)]
    nouns = {
        variable: _format_noun(*(clause for clause in attributes if clause.variable == variable))
        for variable in VARIABLES
    }
    if any("z" in relation.variables for relation in relations) and nouns["y"] == nouns["z"]:
        nouns["y"], nouns["z"] = f"first {nouns['y']}", f"second {nouns['z']}"
    mentioned_variables = {"x"}

    def mention_variable(variable: str) -> str:
        noun = nouns[variable]
        if variable in mentioned_variables:
            return f"that {noun}"
        mentioned_variables.add(variable)
        return f"an {noun}" if noun.startswith(tuple("aeiou")) else f"a {noun}"

    predicates = [
        f"{_format_verb(relation)} {mention_variable(relation.object)}"
        for relation in relations
        if relation.subject == "x"
    ]
    relative_clauses = [f"that {' and '.join(predicates)}"] if predicates else []
    relative_clauses += [
        f"that {mention_variable(relation.subject)} {_format_verb(relation)}"
        for relation in relations
        if relation.object == "x"
    ]
    conditions = [
        f"{mention_variable(relation.subject)} {_format_verb(relation)} "
        f"{mention_variable(relation.object)}"
        for relation in relations
        if "x" not in relation.variables
    ]
    phrase = f"the {nouns['x']} {' and '.join(relative_clauses)}".strip()
    return f"{phrase}, where {' and '.join(conditions)}" if conditions else phrase


def _format_verb(relation: Relation) -> str:
    words = PREPOSITIONS.get(relation.name, relation.name.replace("_", " "))
    first_word = words.partition(" ")[0]
    is_verb = first_word.endswith("s") and first_word not in ("across", "towards", "as")
    return words if is_verb else f"is {words}"


@functools.lru_cache(CACHE_SIZE)
def _format_noun(*attributes: Attribute) -> str:
    def get_values(keys: Sequence[str]) -> list[str]:
        return [clause.value for key in keys for clause in attributes if clause.key == key]

    nouns, adjectives = get_values(NOUN_KEYS), get_values(ADJECTIVE_KEYS)
    modifiers = []
    for key, _, value in attributes:
        if key in NOUN_KEYS + ADJECTIVE_KEYS:
            continue
        if value in ("true", "false"):
            prefix = "non-" if value == "false" else ""
            adjectives.append(prefix + key.removeprefix("is_"))
        else:
            modifiers.append(f"{key} {value}")
    words = " ".join([*adjectives, *(nouns[::-1] or ["object"])]).replace("_", " ")
    return f"{words} with {' and '.join(modifiers)}" if modifiers else words
