import json
import shutil
from pathlib import Path

import numpy as np
from support.games import STEPS_PER_ITERATION, Nim, predict_nim_piles
from support.helpers import TESTS_DIRECTORY

from rollick import games


def test_released_self_play_run_loads_and_resumes():
    expected = json.loads((TESTS_DIRECTORY / "fixtures/run-3-nim.json").read_text())
    shutil.copytree(TESTS_DIRECTORY / "fixtures/run-3-nim", "run")
    stored_player = games.Player.load("run", Nim())
    settings = json.loads(Path("run/run.json").read_text())["settings"] | {"learning_rate": 0}
    run = games.resume(
        "run", Nim(), agent=games.AlphaZero(**settings), steps=3 * STEPS_PER_ITERATION
    )
    for name, player in ("stored", stored_player), ("resumed", run.policy):
        _, values = predict_nim_piles(player)
        np.testing.assert_allclose(values, expected[name], atol=1e-4)
