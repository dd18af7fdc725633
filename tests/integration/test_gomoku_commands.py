import json
import shlex
import sys

import pytest
from support.games import has_line, play_move
from support.helpers import run_command

from rollick.problems.gomoku import Gomoku


@pytest.mark.extra
def test_gomoku_match_draws_tic_tac_toe_against_engine_subprocess():
    engine = shlex.join([sys.executable, "-m", "rollick", "gomoku", "engine", "--line", "3"])
    process = run_command("gomoku", "match", "--size=3", "--games=4", "--engine", engine, "--json")
    result = json.loads(process.stdout)
    assert result["draws"] == 4
    assert len(result["moves"][0]) == 9


def test_gomoku_play_rejects_invalid_input_and_reports_result():
    all_cells = "".join(f"{column}{row}\n" for column in "abc" for row in "123")
    commands = "undo\nz9\nB 2\nb2\nundo\n2b\n" + all_cells
    process = run_command("gomoku", "play", "--size", 3, "--json", input=commands)
    result = json.loads(process.stdout)
    for message in "no move to undo", "a1 to c3", "b2 is occupied":
        assert message in process.stderr
    stones = (0,) * 9
    for column, row in result["moves"]:
        stones = play_move(stones, 3 * (3 - int(row)) + "abc".index(column))
    assert result["moves"][0] == "b2"
    assert result["result"] == ("lost" if has_line(Gomoku(3, 3), stones, -1) else "drawn")
