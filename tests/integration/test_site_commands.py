"""`rollick site`."""

import json
from pathlib import Path

import pytest
from PIL import Image
from support.helpers import run_command
from support.siting import EQUATOR_TOWNS

import rollick
from rollick.problems import siting


def test_plan_writes_json_deliveries_and_plot():
    rollick.tables.write("towns.csv", EQUATOR_TOWNS)
    options = ["--build-cost", "500", "--json", "--out", "deliveries.csv", "--plot", "plan.png"]
    plan = json.loads(run_command("site", "plan", "towns.csv", *options).stdout)
    assert (plan["open"], plan["gap"], plan["plants"][0]["served"]) == ([0, 2], 0, 3)
    assert Image.open("plan.png").size
    assert len(Path("deliveries.csv").read_text().splitlines()) == 4


def test_play_reports_optimal_profit_and_writes_animation():
    Path("map.csv").write_text("0;0;0\n0;50;0\n")
    options = ["--turns", "3", "--reach", "1", "--json", "--animate", "game.gif"]
    game = json.loads(run_command("site", "play", "map.csv", *options).stdout)
    assert [game["profit"], game["bound"]] == pytest.approx([25 + 150 + 200] * 2)
    assert len(game["builds"]) == 2
    assert Image.open("game.gif").n_frames == 3


@pytest.mark.extra
def test_trained_agent_plays_map_of_different_size():
    run_command("site", "train", "--size", 5, "--reach", 1, "--steps", 600, "--out", "run")
    assert siting.play(size=7, agent="run", seconds=0).games["agent"].profit > 0
