"""Programs: their syntax, and the interpreter that verifies every description.

A program is a conjunction of clauses. It denotes each x for which some y and z satisfy them all.
"""

import functools
import json
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rollick.errors import Error, validate_number
from rollick.problems.refer.scenes import Scene, normalize_text

VARIABLES = "xyz"
MAX_CLAUSES = 10
MAX_PROGRAM_CHARACTERS = 10_000
CACHE_SIZE = 4096  # the same few words and clauses recur in every verified description
_WORD = r'"(?:[^"\\]|\\.)*+"|[^\s"&(),=](?:[^"&(),=]*[^\s"&(),=])?'
_CLAUSE_PATTERN = re.compile(
    rf"\s*(?P<name>{_WORD})\s*\(\s*(?P<subject>[xyz])\s*"
    rf"(?:,\s*(?P<object>[xyz])\s*\)|\)\s*=\s*(?P<value>{_WORD}))\s*(?:[&,]|$)",
    re.IGNORECASE,
)


class Attribute(NamedTuple):
    """The clause `key(variable) = value`."""

    key: str
    variable: str
    value: str

    def __str__(self) -> str:
        return f"{_quote_word(self.key)}({self.variable}) = {_quote_word(self.value)}"


class Relation(NamedTuple):
    """The clause `name(subject, object)`, over two different variables."""

    name: str
    subject: str
    object: str

    @property
    def variables(self) -> str:
        """The subject and the object, such as "xy"."""
        return self.subject + self.object

    def __str__(self) -> str:
        return f"{_quote_word(self.name)}({self.subject}, {self.object})"


Clause = Attribute | Relation


def format_program(program: Sequence[Clause]) -> str:
    """Return the text that `parse_program` converts back to `program`."""
    return " & ".join(map(str, program))


def parse_program(text: str) -> list[Clause]:
    """Parse a program such as `color(x) = red & left(x, y)`.

    Raises:
        Error: If `text` has a syntax error, or exceeds the character or clause limit.
    """
    validate_number("The length of a program", len(text), 0, MAX_PROGRAM_CHARACTERS)
    program: list[Clause] = []
    offset = 0
    while remainder := text[offset:].strip():
        match = _CLAUSE_PATTERN.match(text, offset)
        if not match or (match["object"] or "").lower() == match["subject"].lower():
            raise Error(
                f"Cannot parse {remainder!r:.60} as a clause. Write color(x) = red for an "
                "attribute, or left(x, y) for a relation between two of x, y and z. Join clauses "
                "with &."
            )
        program.append(_create_clause(*match.groups()))
        offset = match.end()
    validate_number("The number of clauses", len(program), 0, MAX_CLAUSES)
    return program


def evaluate_clause(scene: Scene, clause: Clause) -> np.ndarray:
    """Return the truth table of `clause`, [x, y, z]. The axes of unused variables have size 1."""
    if isinstance(clause, Attribute):
        variables, table = clause.variable, scene.attributes.get((clause.key, clause.value))
    else:
        variables, table = clause.variables, scene.relations.get(clause.name)
    shape = [len(scene.ids) if variable in variables else 1 for variable in VARIABLES]
    if table is None:
        return np.zeros(shape, bool)
    return np.ascontiguousarray(table.T if variables[0] > variables[-1] else table).reshape(shape)


def iterate_bindings(scene: Scene, program: Sequence[Clause]) -> Iterator[np.ndarray]:
    """Yield the mask of satisfying bindings, [x, y, z], initially and after each clause.

    The y and z axes have size 1 until a clause uses the variable.
    """
    bindings = np.ones((len(scene.ids), 1, 1), bool)
    yield bindings
    for clause in program:
        bindings = bindings & evaluate_clause(scene, clause)
        yield bindings


def get_variable_domains(bindings: np.ndarray) -> dict[str, list[int]]:
    """Return the object indices that each variable takes in `bindings`, [x, y, z]."""
    other_axes = {"x": (1, 2), "y": (0, 2), "z": (0, 1)}
    return {
        variable: np.flatnonzero(np.broadcast_to(bindings.any(axes), len(bindings))).tolist()
        for variable, axes in other_axes.items()
    }


def resolve(scene: Scene, program: str | Sequence[Clause]) -> list[int]:
    """Find the objects that a program denotes.

    Args:
        scene: A scene from `read_scenes`.
        program: Text such as `color(x) = red & left(x, y)`.

    Returns:
        The indices of the objects that x can be.

    Raises:
        Error: If `program` cannot be parsed.
    """
    clauses = parse_program(program) if isinstance(program, str) else program
    *_, bindings = iterate_bindings(scene, clauses)
    return np.nonzero(bindings.any((1, 2)))[0].tolist()


@functools.lru_cache(CACHE_SIZE)
def _create_clause(name: str, subject: str, object_: str | None, value: str) -> Clause:
    if object_:
        return Relation(_parse_word(name), _parse_word(subject), _parse_word(object_))
    return Attribute(_parse_word(name), _parse_word(subject), _parse_word(value))


@functools.lru_cache(CACHE_SIZE)
def _quote_word(word: str) -> str:
    return word if re.fullmatch(r"\w([\w \-]*\w)?", word) else json.dumps(word, ensure_ascii=False)


def _parse_word(word: str) -> str:
    try:
        return normalize_text(json.loads(word) if word[0] == '"' else word)
    except ValueError as error:
        raise Error(f"Cannot parse {word:.60} as a quoted string: {error}.") from error
