"""The files of an architecture search from an earlier release."""

import shutil

import numpy as np
import pytest
from support.helpers import TESTS_DIRECTORY
from support.nas import create_xor_table, read_logged_trials

from rollick.problems import nas


@pytest.mark.extra
def test_released_search_resumes():
    shutil.copytree(TESTS_DIRECTORY / "fixtures/search-1", "run")
    stored_scores = [trial["score"] for trial in read_logged_trials("run")]
    problem = create_xor_table(np.random.default_rng(0), 100)
    network = nas.design(*problem.arguments, trials=8, max_parameters=150, out="run", resume=True)
    assert network.scores[:4] == stored_scores and len(network.scores) == 8
