import shlex
import sys

import pytest

import rollick
from rollick.problems.gomoku import Gomoku
from rollick.problems.gomoku.gomocup_client import connect_engine


@pytest.mark.parametrize(
    ("script", "message"),
    [("pass", "exited after START 9"), ("print('OK\\nMESSAGE x\\n9,9'); input()", "played 9,9")],
)
def test_client_reports_faulty_engine(script, message):
    game, command = Gomoku(9), shlex.join([sys.executable, "-c", script])
    with pytest.raises(rollick.Error, match=message), connect_engine(command, game, 0) as move:
        move(game.start())
