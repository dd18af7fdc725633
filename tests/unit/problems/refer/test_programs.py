import contextlib
import random

import pytest
from support.scenes import ROW_SCENE

import rollick
from rollick.problems import refer
from rollick.problems.refer.programs import Attribute, Relation, format_program, parse_program


def test_program_with_special_characters_round_trips():
    program = [Attribute('a "(b', "x", "1 & 2, =)"), Relation("on top of", "z", "y")]
    assert parse_program(format_program(program)) == program


@pytest.mark.parametrize("text", ["left(x, x)", "red(x)", "left(x, w)", "a(x) = 1 & " * 11])
def test_parse_program_rejects_invalid_text(text):
    with pytest.raises(rollick.Error):
        parse_program(text)


def test_mutated_programs_round_trip_or_raise_error(iteration_count=400):
    (scene,) = refer.read_scenes(ROW_SCENE)
    rng, result_types = random.Random(0), set()
    replacements = [*'xyz"\\&(),= \n\0İ', "", "\\ud800"]
    for _ in range(iteration_count):
        characters = list('color(x) = red & "left"(x, y), shape(z) = "a \\u00e9"')
        for _ in range(2):
            characters[rng.randrange(len(characters))] = rng.choice(replacements)
        with contextlib.suppress(rollick.Error):
            program = parse_program("".join(characters))
            assert parse_program(format_program(program)) == program
            result_types.add(type(refer.resolve(scene, program)))
    assert result_types == {list}
