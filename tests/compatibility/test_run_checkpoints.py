"""The checkpoints of format version 1 restore the complete training state."""

import json
import shutil

import jax
import numpy as np
import pytest
from support.envs import CounterEnv
from support.helpers import TESTS_DIRECTORY

import rollick
from rollick.storage.stored_keys import to_stored_fields


def compute_l1_norms(state, rollouts, stored_keys):
    """Return the L1 norm of each input of `learn` that is named in `stored_keys`."""
    return {
        key: sum(abs(np.float64(leaf)).sum() for leaf in jax.tree.leaves(tree))
        for key, tree in (to_stored_fields(state) | {"rollouts": rollouts}).items()
        if key in stored_keys
    }


@pytest.mark.parametrize("agent_name", ["ppo", "sac"])
def test_version_1_run_directory_restores_recorded_state(agent_name, monkeypatch):
    shutil.copytree(TESTS_DIRECTORY / f"fixtures/run-1-{agent_name}", "run")
    recorded = json.loads((TESTS_DIRECTORY / f"fixtures/run-1-{agent_name}.json").read_text())
    actions = rollick.load("run").act(recorded["observations"])
    np.testing.assert_allclose(actions, recorded["actions"], atol=1e-5)
    assert list(rollick.write_report("run", "page.html", video=False)) == ["run"]

    def check_state_and_interrupt(agent, model, state, rollouts):
        expected_norms = recorded["sizes"]
        assert compute_l1_norms(state, rollouts, expected_norms) == pytest.approx(expected_norms)
        raise KeyboardInterrupt

    monkeypatch.setattr(getattr(rollick, agent_name.upper()), "learn", check_state_and_interrupt)
    with pytest.raises(KeyboardInterrupt) as error_info:
        rollick.resume("run", CounterEnv, steps=10**6)
    run = error_info.value.run
    assert run.steps >= 2176
    assert run.history
    assert not any("fresh" in note for note in run.notes)
