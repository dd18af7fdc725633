import jax.numpy as jnp
import pytest
from support.games import Nim

import rollick
from rollick import games


@pytest.mark.parametrize(
    ("method_name", "invalid_method", "message"),
    [
        ("legal", lambda self, state: jnp.ones(3), r"legal\(\) must return a 1-dimensional bool"),
        ("play", lambda self, state, move: state / 2, r"start\(\), int32\[\], not float32\[\]"),
        ("score", lambda self, state: 1 if state else 0, r"Tracing the game's score\(\)"),
        ("observe", lambda self, state: None, r"observe\(\) must return"),
        ("symmetries", lambda self, state, by_move: [state], r"a list of \(state, by_move\)"),
    ],
)
def test_game_validation_names_invalid_method(method_name, invalid_method, message):
    with pytest.raises(rollick.Error, match=message):
        games.Player(type("InvalidGame", (Nim,), {method_name: invalid_method})())
