"""A run of 0.7.0 keeps its flat float image, its missing offset, its moments and its clip."""

import json
import shutil

import numpy as np
import pytest
from support.encoded_envs import create_image_and_timestamp_env, draw_extreme_observations
from support.helpers import TESTS_DIRECTORY

import rollick
from rollick.storage.tensor_file import peek_header

FIXTURE_DIRECTORY = TESTS_DIRECTORY / "fixtures"
RUN_DIRECTORY = FIXTURE_DIRECTORY / "run-3-floats"
RECORDED = json.loads((FIXTURE_DIRECTORY / "run-3-floats.json").read_text())
AGENT = rollick.A2C(width=4, rollout_steps=16, learning_rate=0)


def assert_recorded_values(policy):
    values = policy.value(draw_extreme_observations())
    np.testing.assert_allclose(values, RECORDED["values"], rtol=1e-4)


def test_released_policy_has_recorded_values_and_can_be_evaluated():
    policy = rollick.load(RUN_DIRECTORY)
    assert_recorded_values(policy)
    assert_recorded_values(rollick.ensemble([policy, policy]))
    env, matches = create_image_and_timestamp_env(), []
    env.reward = lambda obs, action: matches.append(action == policy.act(obs)) or 0
    rollick.evaluate(policy, env, 20)
    assert len(matches) >= 20 and all(matches)


def test_released_run_resumes_with_plain_moments():
    shutil.copytree(RUN_DIRECTORY, "run")
    for steps in 96, 128:  # the second resume reads a checkpoint of the current version
        run = rollick.resume("run", create_image_and_timestamp_env, agent=AGENT, steps=steps)
    (normalizer,) = run.last.data.weights.obs_scaling
    assert normalizer.tail_start is None
    np.testing.assert_allclose(normalizer.std[-2:], RECORDED["resumed_std"], rtol=1e-5)


def test_warm_start_from_released_policy_has_recorded_values():
    run = rollick.train(create_image_and_timestamp_env, AGENT, steps=1, warm_start=RUN_DIRECTORY)
    assert_recorded_values(run.last)


@pytest.mark.extra
def test_transfer_from_released_policy_detects_encoding():
    run = rollick.train(create_image_and_timestamp_env, AGENT, steps=1, transfer=RUN_DIRECTORY)
    assert all(run.last.data.obs_codec.encoding)


def test_version_7_policy_file_matches_recorded_values():
    recorded = json.loads((FIXTURE_DIRECTORY / "format-7-offsets.json").read_text())
    values = rollick.load(FIXTURE_DIRECTORY / "format-7-offsets.safetensors").value(recorded["obs"])
    np.testing.assert_allclose(values, recorded["values"], rtol=1e-4)


@pytest.mark.parametrize(
    "name",
    [
        "format-1-sac.safetensors",
        "format-2-ensemble.safetensors",
        "format-3-vision.safetensors",
        "run-3-tasks/policy.safetensors",
        "format-6-graph.safetensors",
    ],
)
def test_released_policy_is_saved_again_unchanged(name, tmp_path):
    rollick.load(FIXTURE_DIRECTORY / name).save(tmp_path / "policy")
    assert peek_header(tmp_path / "policy") == peek_header(FIXTURE_DIRECTORY / name)
