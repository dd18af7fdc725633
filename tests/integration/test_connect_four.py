"""The Connect Four example, and `rollick self-play`."""

import json
import runpy

import pytest
from support.helpers import TESTS_DIRECTORY, run_command

from rollick.games.matches import GameStepper

EXAMPLE_PATH = TESTS_DIRECTORY.parent / "examples/connect_four.py"


@pytest.mark.extra
def test_self_play_command_trains_and_resumes_game_from_file():
    source = f"{EXAMPLE_PATH}:ConnectFour"
    settings = "games=2", "simulations=2", "width=4", "depth=1", "trials=0"
    options = [f"--set={setting}" for setting in settings]
    run_command("self-play", source, "--steps", 64, *options, "--out", "run")
    process = run_command("resume", "run", source, "--steps", 96, "--json")
    assert json.loads(process.stdout)["steps"] == 96


def test_connect_four_detects_lines_in_all_directions_without_wrapping():
    stepper = GameStepper(runpy.run_path(str(EXAMPLE_PATH))["ConnectFour"]())
    initial_position = stepper.create_initial_position()
    for moves in "0101010", "0011223", "01122323633", "65544343033":
        position = stepper.play_moves(initial_position, *map(int, moves))
        assert position.is_terminal
        assert position.score == -1
    assert not stepper.play_moves(initial_position, 4, 0, 5, 1, 6, 1, 0).is_terminal
