import re
import time

import pytest
from support.games import generate_mutated_lines, load_cached_player

from rollick import games
from rollick.problems.gomoku.gomocup_engine import GomocupEngine


def send_commands(*lines, max_seconds=0):
    return list(GomocupEngine(load_cached_player, 5, max_seconds).process_commands(lines))


def test_engine_responds_to_every_supported_command():
    stones = [f"{x},2,1" for x in (1, 2, 3, 4)] + ["0,2,2"] + [f"7,{y},2" for y in (0, 1, 2)]
    responses = send_commands(
        "ABOUT", "start 9\r\n", "", "INFO folder C:\\x", "BEGIN", "RESTART", "TURN 0, 8",
        "BOARD", *stones, "DONE", "TAKEBACK 5,2", "TURN 7,3", "END", "ABOUT",
    )  # fmt: skip
    assert responses[0].startswith('name="rollick"')
    assert responses[1] == responses[3] == "OK"
    assert responses[4] != "0,8"
    assert responses[5:] == ["5,2", "OK", "5,2"]


def test_engine_rejects_move_before_start():
    assert send_commands("BEGIN") == ["ERROR There is no board yet. Send START first."]


def test_engine_reports_invalid_commands_without_changing_state():
    message_by_command = {
        "START 21": "from 5 to 20",
        "START x": "Expected an integer",
        "RECTSTART 9,8": "square",
        "TURN 9,0": "off the board",
        "TURN -1,0": "off the board",
        "TURN 0,0": "is occupied",
        "TURN 1": "Expected 2 comma-separated integers",
        "BEGIN": "empty board",
        "TAKEBACK 8,0": "no stone",
        "BOARD\n1,1,3\n2,2,1\nDONE": "not 3",
        "BOARD\n1,1,1\n1,1,2\nDONE": "is occupied",
        "INFO rule 1\nTURN 8,0\nINFO rule 0": "freestyle",
        "SWAP2BOARD": "UNKNOWN",
    }
    invalid_lines = "\n".join(message_by_command).split("\n")
    _, *responses = send_commands("BEGIN", "START 9", "TURN 0,0", *invalid_lines, "TURN 8,0")
    assert [*responses[:2], responses[-1]] == send_commands("START 9", "TURN 0,0", "TURN 8,0")
    for response, message in zip(responses[2:-1], message_by_command.values(), strict=True):
        assert response.startswith(("ERROR", "UNKNOWN"))
        assert message in response


def test_engine_follows_protocol_for_mutated_commands():
    templates = [
        "RESTART", "BEGIN", *["TURN {},{}", "{},{},1", "{},{},2", "DONE"] * 3, "TAKEBACK {},{}",
        "BOARD", "INFO timeout_turn {}", "INFO time_left {}", "RECTSTART 9,9",
    ]  # fmt: skip
    responses = send_commands("START 9", *generate_mutated_lines(templates, 1500))
    pattern = r"OK|[0-8],[0-8]|(ERROR|UNKNOWN) [ -~]{1,200}"
    assert all(re.fullmatch(pattern, response) for response in responses)
    assert sum(response[0].isdigit() for response in responses) > 50


@pytest.mark.parametrize(
    ("info_lines", "expected_seconds"),
    [
        ([], 1),
        (["timeout_turn 500"], 0.42),
        (["timeout_turn 0"], 0),
        (["timeout_turn 5000", "timeout_match 0", "time_left 0"], 4.47),
        (["timeout_turn 5000", "timeout_match 180000", "time_left 4000"], 0.15),
        (["timeout_match 20000"], 0.87),
    ],
)
def test_engine_searches_for_less_than_manager_time_limit(
    info_lines, expected_seconds, monkeypatch
):
    time_limits = []

    def record_time_limit(player, board, seconds):
        time_limits.append(seconds)
        return 0

    monkeypatch.setattr(time, "monotonic", lambda: 0)
    monkeypatch.setattr(games.Player, "prepare", lambda self: None)
    monkeypatch.setattr(games.Player, "move", record_time_limit)
    send_commands(*(f"INFO {line}" for line in info_lines), "START 9", "BEGIN", max_seconds=None)
    assert time_limits == [pytest.approx(expected_seconds)]
