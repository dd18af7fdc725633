"""Training a dispatcher on case9."""

import numpy as np
import pytest
from pypower.api import case9
from support.grid_cases import create_case9_problem
from support.helpers import mark_extra

import rollick
from rollick.problems import grid


@pytest.mark.parametrize("agent", [mark_extra(None), mark_extra(rollick.DDPG(keep_best=True))])
def test_trained_and_reloaded_dispatcher_proposes_secure_controls(agent):
    problem = create_case9_problem(case9(), clear=0.3, seconds=3)
    dispatcher, run = grid.train(problem, agent, steps=8000, out="run")
    loads = problem.sample_loads(np.random.default_rng(9), 200)
    zero_action_controls = dispatcher.action_transform.compute_controls(problem, loads, 0)
    baseline = problem.evaluate_controls(loads, zero_action_controls)
    proposal = dispatcher.propose_controls(loads)
    assert proposal.secure.mean() > 0.95 > baseline.secure.mean()
    assert run.agent.gamma == 0
    assert np.array_equal(grid.load("run").propose_controls(loads).controls, proposal.controls)
