"""A run directory of format 4, with constraints, a schedule and a callback's commands."""

import json
import shutil

import numpy as np
import pytest
from support.constraints import ConstrainedMdpEnv
from support.helpers import TESTS_DIRECTORY

import rollick

FIXTURE_DIRECTORY = TESTS_DIRECTORY / "fixtures"


def test_version_4_run_resumes_with_its_objective_and_weights():
    """A callback set the learning rate to 0 before the run ended."""
    recorded = json.loads((FIXTURE_DIRECTORY / "run-4-constraints.json").read_text())
    shutil.copytree(FIXTURE_DIRECTORY / "run-4-constraints", "run")
    states = np.arange(ConstrainedMdpEnv.observation_space.n)
    assert rollick.load("run").value(states) == pytest.approx(recorded["values"], abs=1e-5)
    run = rollick.resume("run", ConstrainedMdpEnv, steps=700)
    assert run.last.act(states).tolist() == recorded["last_actions"]
    assert run.is_feasible is not None and {"wear", "fuel"} <= run.score.metrics.keys()
    assert run.history[-1]["level"] == 3
