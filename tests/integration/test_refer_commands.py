import json
from pathlib import Path

import numpy as np
import pytest
from support.helpers import run_command
from support.scenes import RED_CUBE, ROW_SCENE

from rollick.problems import refer


def test_refer_describe_prints_programs_that_resolve_to_their_objects():
    Path("scenes.json").write_text(json.dumps([ROW_SCENE, {"objects": [RED_CUBE, RED_CUBE]}]))
    process = run_command("refer", "describe", "scenes.json", "--json", "--plot", "scene.png")
    result = json.loads(process.stdout)
    assert (result["described"], result["impossible"], result["shortest"]) == (3, 2, 3)
    assert Path("scene.png").exists()

    program = result["descriptions"][0]["program"]
    process = run_command("refer", "resolve", "scenes.json", program, "--scene", 0, "--json")
    result = json.loads(process.stdout)
    assert result["objects"] == [0]
    assert len(result["steps"]) == 2


@pytest.mark.extra
def test_refer_train_produces_agent_for_unseen_scenes():
    Path("scenes.json").write_text(json.dumps(ROW_SCENE))
    run_command("refer", "train", "scenes.json", "--steps", 600, "--out", "run")
    scene = refer.random_scene(12, np.random.default_rng(0))
    descriptions = refer.describe(scene, width=1, guide=refer.Agent("run"))
    assert all(description.program for description in descriptions)
