from rollick.problems.refer.programs import parse_program
from rollick.problems.refer.realization import realize_program


def test_realize_program_orders_adjectives_and_tracks_mentions():
    text = "shape(x) = cube & size(x) = small & left(x, y) & color(y) = red & holds(z, y)"
    expected = "the small cube that is left of a red object, where an object holds that red object"
    assert realize_program(parse_program(text)) == expected
