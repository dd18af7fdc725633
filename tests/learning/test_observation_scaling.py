"""Agents learn from outliers, heavy tails, rare flags, large offsets and float images."""

import itertools
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from support.envs import BanditEnv
from support.helpers import are_weights_equal

import rollick
from rollick.datasets.table import read_rollout
from rollick.envs.inspection import read_env_spec

EPOCH_SECONDS = 1_750_000_000
TIMESTAMPS = EPOCH_SECONDS + np.random.default_rng(0).uniform(0, 30, (200, 2))
IS_OVERDUE = TIMESTAMPS[:, 0] > TIMESTAMPS[:, 1]
AGENT = rollick.PPO(rollout_steps=256)


def create_deadline_env(start_seconds=EPOCH_SECONDS):
    """The reward is 1 for deciding whether the first of two timestamps is the later one."""
    return BanditEnv(
        Discrete(2),
        lambda obs, action: action == (obs[0] > obs[1]),
        Box(-np.inf, np.inf, (2,), np.float64),
        lambda rng: start_seconds + rng.uniform(0, 30, 2),
    )


def create_image_env():
    """The reward is 1 for selecting the half of a float64 image that has a bright line."""

    def draw_obs(rng):
        image = rng.normal(0, 1e-4, (2, 12, 12))
        image[:, rng.integers(12)] = 1e-3
        return {"image": image, "speed": rng.random(1, np.float32)}

    space = Dict(image=Box(-np.inf, np.inf, (2, 12, 12), np.float64), speed=Box(0, 1))
    return BanditEnv(
        Discrete(2),
        lambda obs, action: action == obs["image"][0].sum(1).argmax() // 6,
        space,
        draw_obs,
    )


def compute_onnx_actions(policy, inputs):
    model = rollick.export(policy, "policy.onnx", replace=True)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)[0]


@pytest.fixture(scope="module")
def deadline_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("deadline") / "run"
    return rollick.train(create_deadline_env, AGENT, steps=3072, out=directory), directory


def test_policy_compares_timestamps_after_loading_and_in_onnx(deadline_run):
    policy = rollick.load(deadline_run[1])
    actions = policy.act(TIMESTAMPS)
    assert np.mean(actions == IS_OVERDUE) > 0.9
    assert policy.act_on_each(TIMESTAMPS.tolist()) == actions.tolist()
    assert compute_onnx_actions(policy, {"observation": TIMESTAMPS}).tolist() == actions.tolist()


def test_evaluation_uses_offsets_of_policy(deadline_run):
    policy = deadline_run[0].policy
    shifted_timestamps = np.array([TIMESTAMPS[0] + [0, 1000], TIMESTAMPS[0]])
    env = create_deadline_env(EPOCH_SECONDS + np.array([0, 1000]))  # never overdue
    assert policy.act(shifted_timestamps)[0] == 0
    assert rollick.evaluate(policy, env, 50).mean == 1


def test_resumed_run_keeps_offsets_of_checkpoint(deadline_run):
    shutil.copytree(deadline_run[1], "run")
    resumed = rollick.resume("run", lambda: create_deadline_env(EPOCH_SECONDS + 5), steps=3584)
    assert resumed.last.data.obs_codec.encoding == deadline_run[0].last.data.obs_codec.encoding
    assert np.mean(resumed.last.act(TIMESTAMPS) == IS_OVERDUE) > 0.9


def test_warm_start_keeps_offsets_of_policy(deadline_run):
    env = create_deadline_env(EPOCH_SECONDS + np.array([0, 1000]))
    run = rollick.train(env, AGENT, steps=1, warm_start=deadline_run[0])
    assert run.last.act(TIMESTAMPS).tolist() == deadline_run[0].policy.act(TIMESTAMPS).tolist()


def test_ensemble_members_may_have_different_offsets(deadline_run):
    data = deadline_run[0].policy.data
    other = rollick.train(create_deadline_env(EPOCH_SECONDS + 20), AGENT, steps=1).last
    assert other.data.obs_codec.encoding != data.obs_codec.encoding
    expected = (other.value(TIMESTAMPS) + deadline_run[0].policy.value(TIMESTAMPS)) / 2
    values = rollick.ensemble([other, deadline_run[0].policy]).value(TIMESTAMPS)
    np.testing.assert_allclose(values, expected, atol=1e-4)


@pytest.mark.extra
def test_timestamp_run_does_not_depend_on_process_count(deadline_run):
    run = rollick.train(create_deadline_env, AGENT, steps=3072, processes=2)
    assert are_weights_equal(run.last, deadline_run[0].last)


def test_offset_is_detected_in_vector_env():
    env = gym.vector.SyncVectorEnv([create_deadline_env] * 8)
    rows = read_env_spec(env, env).obs_codec.encode_list(list(TIMESTAMPS))
    np.testing.assert_allclose(rows - rows[0], TIMESTAMPS - TIMESTAMPS[0], atol=1e-5)


def test_offset_is_detected_in_dataset():
    actions = np.arange(len(TIMESTAMPS)) % 2
    np.savez(
        "log.npz",
        obs=TIMESTAMPS,
        action=actions,
        reward=actions == IS_OVERDUE,
        next_obs=TIMESTAMPS,
        terminated=np.ones(len(actions)),
    )
    rows = read_rollout(Path("log.npz"), None)[1].obs[:, 0]
    np.testing.assert_allclose(rows - rows[0], TIMESTAMPS - TIMESTAMPS[0], atol=1e-5)


@pytest.mark.parametrize(
    "agent", [rollick.DQN(gamma=0), pytest.param(AGENT, marks=pytest.mark.extra)]
)
def test_agent_learns_from_float_image_in_dict(agent):
    rollick.train(create_image_env, agent, steps=1536).last.save("policy")
    policy = rollick.load("policy")
    assert policy.data.weights.trunk.image_encoders
    assert rollick.evaluate(policy, create_image_env(), 50).mean > 0.95
    obs = [create_image_env().reset(seed=seed)[0] for seed in range(8)]
    inputs = {f"observation[{key!r}]": np.array([each[key] for each in obs]) for key in obs[0]}
    assert compute_onnx_actions(policy, inputs).tolist() == policy.act_on_each(obs)


def draw_signal_with_outliers(rng):
    return 1e6 if rng.random() < 0.01 else rng.uniform(-1, 1)


@pytest.mark.parametrize(
    ("draw_signal", "threshold"),
    [
        (draw_signal_with_outliers, 0),
        (lambda rng: rng.standard_cauchy(), 0),
        (lambda rng: rng.lognormal(0, 4), 100),
        (lambda rng: rng.random() < 0.02, 0),
    ],
    ids=["outliers", "cauchy", "log_normal", "rare_flag"],
)
def test_agent_learns_threshold_of_extreme_feature_beside_counter(draw_signal, threshold):
    def create_env():
        counter = itertools.count()
        return BanditEnv(
            Discrete(2),
            lambda obs, action: action == (obs[0] > threshold),
            Box(-np.inf, np.inf, (2,)),
            lambda rng: np.float32([draw_signal(rng), next(counter)]),
        )

    policy = rollick.train(create_env(), AGENT, steps=8192).last
    rng = np.random.default_rng(1)
    signals = np.float32([draw_signal(rng) for _ in range(1000)])
    actions = policy.act(np.stack([signals, np.linspace(0, 1e6, len(signals))], 1))
    assert (
        actions[signals > threshold].mean() > 0.85 and actions[signals <= threshold].mean() < 0.15
    )
