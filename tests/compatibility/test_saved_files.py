"""Policy files and run directories of every released format version still load and resume."""

import json
import shutil

import numpy as np
import pytest
from support.compiled_envs import Match
from support.envs import AllFeaturesEnv, CounterEnv
from support.helpers import TESTS_DIRECTORY
from support.nested_spaces import (
    NESTED_OBS_BATCH,
)

import rollick
from rollick.networks.normalization import Normalizer

FIXTURE_DIRECTORY = TESTS_DIRECTORY / "fixtures"


def create_env():
    return AllFeaturesEnv(masks="info", goals=True, pixels=True)


def create_slicing_encoder(inputs, key):
    return lambda obs: obs[:12]


def compute_values_and_actions(policy):
    """Return [value, *action] for each of the first five steps of an episode."""
    env, rows = create_env(), []
    obs, info = env.reset(seed=0)
    for _ in range(5):
        mask = info["action_mask"]
        value = policy.value(obs, mask) if policy.needs_mask else policy.value(obs)
        rows.append([value, *(action := policy.act(obs, mask)).tolist()])
        obs, *_, info = env.step(action)
    return rows


def restore_recorded_value_normalizer(policy, name):
    """A learning rate of 0 keeps the networks, but A2C still updates its value normalizer."""
    mean, std = json.loads((FIXTURE_DIRECTORY / "value-normalizers.json").read_text())[name]
    normalizers = (Normalizer(np.float32(mean), np.float32(std)),)
    weights = policy.data.weights._replace(value_scaling=normalizers)
    return rollick.Policy(policy.data._replace(weights=weights))


def assert_matches_recording(policy, name):
    recorded = json.loads((FIXTURE_DIRECTORY / "parts.json").read_text())[name]
    np.testing.assert_allclose(compute_values_and_actions(policy), recorded, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["format-1-ppo", "format-1-sac", "format-2-ensemble"])
def test_nested_space_policy_file_matches_recorded_outputs(name):
    policy = rollick.load(FIXTURE_DIRECTORY / f"{name}.safetensors")
    recorded = json.loads((FIXTURE_DIRECTORY / f"{name}.json").read_text())
    discrete_actions, continuous_actions = policy.act(NESTED_OBS_BATCH)
    assert discrete_actions.tolist() == recorded["choices"]
    np.testing.assert_allclose(continuous_actions, recorded["reals"], rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(
        policy.value(NESTED_OBS_BATCH), recorded["values"], rtol=1e-4, atol=1e-5
    )


@pytest.mark.parametrize("name", ["format-3-vision", "format-3-torso"])
def test_version_3_policy_file_matches_recorded_outputs(name):
    assert_matches_recording(rollick.load(FIXTURE_DIRECTORY / f"{name}.safetensors"), name)


@pytest.mark.parametrize("name", ["run-2-dqn", "run-2-memory"])
def test_version_2_run_resumes_with_recorded_outputs(name):
    """With a learning rate of 0, the final weights are the restored ones."""
    shutil.copytree(FIXTURE_DIRECTORY / name, "run")
    settings = json.loads((FIXTURE_DIRECTORY / name / "run.json").read_text())["settings"]
    agent_class = rollick.DQN if name == "run-2-dqn" else rollick.A2C
    agent = agent_class(**settings | dict(learning_rate=0, torso=create_slicing_encoder))
    run = rollick.resume("run", create_env, agent=agent, steps=400)
    assert not any("fresh" in note for note in run.notes)
    policy = run.last if name == "run-2-dqn" else restore_recorded_value_normalizer(run.last, name)
    assert_matches_recording(policy, name)


def test_pretrained_multi_task_run_resumes_with_recorded_values():
    recorded = json.loads((FIXTURE_DIRECTORY / "run-3-tasks.json").read_text())
    shutil.copytree(FIXTURE_DIRECTORY / "run-3-tasks", "run")
    stored_policy = rollick.load("run")
    agent = rollick.A2C(width=4, learning_rate=0, rollout_steps=16)
    run = rollick.resume("run", [Match(3), CounterEnv], agent=agent, steps=140)
    assert not any("fresh" in note for note in run.notes) and run.steps == 134
    stored = stored_policy.task("Match(options=3)"), stored_policy.task(1)
    resumed = [
        restore_recorded_value_normalizer(run.last.task(index), f"run-3-tasks/{index}")
        for index in range(2)
    ]
    for name, (first, second) in ("stored", stored), ("resumed", resumed):
        values = [*first.value([3, 4, 5]), second.value([500, 2])]
        assert values == pytest.approx(recorded[name], rel=1e-4)


def test_version_1_run_resumes_without_masks_or_image_encoder():
    class AllActionsLegalEnv(AllFeaturesEnv):
        def step(self, action):
            self.mask[:] = 1
            return super().step(action)

    shutil.copytree(FIXTURE_DIRECTORY / "run-1-flat", "run")
    assert_matches_recording(rollick.load("run"), "run-1-flat")
    for steps in 100, 200:  # the second resume reads the current format version
        run = rollick.resume(
            "run", lambda: AllActionsLegalEnv(False, "info", True, True), steps=steps
        )
        assert not any("fresh" in note for note in run.notes)
    assert not (run.last.needs_mask or run.last.data.obs_codec.images)
