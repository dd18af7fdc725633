"""Every agent, with every set of features that it supports, resumes, saves, exports and serves."""

import functools
import itertools
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from starlette.testclient import TestClient
from support.envs import AllFeaturesEnv
from support.helpers import are_weights_equal

import rollick
from rollick.deploy.schema import convert_to_json

BASE_STEPS = 256
ON_POLICY_AGENTS = "PPO", "A2C"
CONTINUOUS_ONLY_AGENTS = "TD3", "DDPG"
ON_POLICY_SETTINGS = dict(rollout_steps=64, sequence_steps=4)
OFF_POLICY_SETTINGS = dict(
    batch_size=4, replay_size=300, priorities=0.5, rarity=0.5, keep_best=True
)
API_TOKEN = "x" * 8


def create_mlp_encoder(input_size, key):
    return eqx.nn.MLP(input_size, 6, 6, 1, jax.nn.gelu, key=key)


def generate_cases():
    """Yield `(agent_name, features)` cases, cycling through mask sources and recurrent cells."""
    mask_sources = itertools.cycle(["info", "method", "observation"])
    recurrent_cells = itertools.cycle(["gru", "lstm"])
    for agent_name in "PPO", "A2C", "SAC", "TD3", "DDPG", "DQN", "FQI":
        supports_masks = agent_name not in CONTINUOUS_ONLY_AGENTS
        for has_masks, has_memory_or_goals, encoder in itertools.product(
            [False, True] if supports_masks else [False], [False, True], [None, "pixels", "torso"]
        ):
            features = {}
            if has_masks:
                features["masks"] = next(mask_sources)
            if encoder:
                features[encoder] = True
            if has_memory_or_goals and agent_name in ON_POLICY_AGENTS:
                features["memory"] = next(recurrent_cells)
            elif has_memory_or_goals:
                features["goals"] = True
            labels = [key if value is True else f"{value} {key}" for key, value in features.items()]
            is_default = is_default_case(agent_name, len(features), 3 if supports_masks else 2)
            marks = [] if is_default else [pytest.mark.extra]
            yield pytest.param(
                agent_name, features, id=", ".join([agent_name, *labels]), marks=marks
            )


def is_default_case(agent_name, feature_count, max_feature_count):
    """`make test` runs no features and all features, and fewer cases for preset agents."""
    if agent_name == "DDPG":
        return False
    if agent_name in ("A2C", "TD3", "FQI"):
        return feature_count == 0
    return feature_count in (0, max_feature_count)


@pytest.fixture(autouse=True)
def disable_xla_optimizations():
    """Compilation takes most of the time of these short runs."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


def create_agent(agent_name, features):
    settings = dict(width=6, depth=1, torso=create_mlp_encoder if "torso" in features else None)
    if agent_name in ON_POLICY_AGENTS:
        settings |= ON_POLICY_SETTINGS | dict(memory=features.get("memory", False))
    else:
        settings |= OFF_POLICY_SETTINGS
        settings |= dict(iterations=2) if agent_name == "FQI" else dict(warmup_steps=0)
    return getattr(rollick, agent_name)(**settings)


def create_env_factory(agent_name, features):
    has_continuous_actions = agent_name in CONTINUOUS_ONLY_AGENTS or (
        agent_name in ("A2C", "SAC") and "masks" not in features
    )
    return functools.partial(
        AllFeaturesEnv,
        has_continuous_actions,
        masks=features.get("masks"),
        goals="goals" in features,
        pixels="pixels" in features,
    )


def assert_trunk_was_updated(initial_policy, final_policy, features):
    initial_leaves = jax.tree.leaves(initial_policy.data.weights.trunk)
    final_leaves = jax.tree.leaves(final_policy.data.weights.trunk)
    assert bool(final_leaves) == bool({"memory", "pixels", "torso"} & set(features))
    for initial_leaf, final_leaf in zip(initial_leaves, final_leaves, strict=True):
        assert not initial_leaf.size or not np.array_equal(initial_leaf, final_leaf)


def assert_deployed_policies_match(policy, env, features):
    """Compare `policy` with its saved file, its ONNX export and its HTTP service, for six steps."""
    policy.save("policy")
    loaded_policy = rollick.load("policy")
    onnx.checker.check_model(rollick.export("policy", "policy.onnx"), full_check=True)
    session = onnxruntime.InferenceSession("policy.onnx")
    headers = {"Authorization": f"Bearer {API_TOKEN}"}
    client = TestClient(rollick.service("policy", API_TOKEN), headers=headers)

    onnx_state, service_state = {}, {}  # the recurrent state, under the key "memory"
    if "memory" in features:
        onnx_state["memory"] = np.zeros((1, policy.memory_size), np.float32)
    has_separate_mask = features.get("masks") in ("info", "method")
    obs, _ = env.reset(seed=0)
    for _ in range(6):
        mask_argument = {"mask": env.mask.astype(bool)} if has_separate_mask else {}
        assert loaded_policy.value(obs, **mask_argument) == policy.value(obs, **mask_argument)
        expected_action = policy.act(obs, **mask_argument)
        assert np.array_equal(loaded_policy.act(obs, **mask_argument), expected_action)

        inputs = {f"observation[{key!r}]": value for key, value in obs.items()} | mask_argument
        batched_inputs = {name: np.array([value]) for name, value in inputs.items()}
        onnx_actions, *state_outputs = session.run(None, batched_inputs | onnx_state)
        onnx_state = dict(zip(onnx_state, state_outputs, strict=True))
        np.testing.assert_allclose(onnx_actions[0], expected_action, atol=1e-4)

        request_body = convert_to_json({"observation": obs} | mask_argument) | service_state
        service_state = client.post("/act", json=request_body).json()
        np.testing.assert_allclose(service_state.pop("action"), expected_action, atol=1e-6)
        if onnx_state:
            np.testing.assert_allclose(service_state["memory"], onnx_state["memory"][0], atol=1e-4)
        obs, *_ = env.step(expected_action)


@pytest.mark.parametrize(("agent_name", "features"), list(generate_cases()))
def test_agent_with_features_resumes_saves_exports_and_serves(agent_name, features):
    agent, create_env = create_agent(agent_name, features), create_env_factory(agent_name, features)
    initial_run = rollick.train(create_env, agent, steps=BASE_STEPS + 9, envs=4, out="run")
    resumed_run = rollick.resume("run", create_env, agent=agent, steps=3 * BASE_STEPS, processes=1)
    policy = rollick.train(create_env, agent, steps=3 * BASE_STEPS, envs=4).last
    assert are_weights_equal(resumed_run.last, policy)
    assert not any("Resumed" in note for note in resumed_run.notes)
    assert_trunk_was_updated(initial_run.last, policy, features)
    assert_deployed_policies_match(policy, create_env(), features)


@pytest.mark.parametrize(
    ("agent_name", "settings", "env_id", "message"),
    [
        ("DQN", {}, "Pendulum-v1", "DQN cannot learn continuous actions"),
        ("FQI", {}, "Pendulum-v1", "FQI cannot learn continuous actions"),
        ("TD3", {}, "CartPole-v1", "TD3 cannot learn discrete actions"),
        ("DDPG", {}, "Taxi-v4", "DDPG cannot learn discrete actions"),
        ("SAC", dict(memory=True), "Pendulum-v1", "SAC cannot use memory.*PPO and A2C"),
        ("DQN", dict(memory=True), "CartPole-v1", "DQN cannot use memory"),
        ("PPO", dict(hindsight=4), "CartPole-v1", "PPO cannot use hindsight.*replay"),
        ("A2C", dict(priorities=1), "CartPole-v1", "A2C cannot use priorities"),
        ("DQN", dict(hindsight=4), "CartPole-v1", "DQN cannot use hindsight here"),
        ("PPO", dict(memory="rnn"), "CartPole-v1", "False, True, 'gru' or 'lstm'"),
        ("DQN", dict(double=2), "CartPole-v1", "double must be True or False"),
    ],
)
def test_unsupported_combination_raises_error(agent_name, settings, env_id, message):
    with pytest.raises(rollick.Error, match=message):
        rollick.train(env_id, getattr(rollick, agent_name)(**settings), out="run")
    assert not Path("run").exists()
