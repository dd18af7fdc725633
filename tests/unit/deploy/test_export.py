"""Under onnxruntime, an exported policy returns the same actions as `Policy.act`."""

import json

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from support.envs import UNIT_BOX
from support.export import (
    assert_same_actions,
    compute_exported_and_native_actions,
    create_random_policy,
)
from support.helpers import mark_extra, run_command, run_python

import rollick

SPACES = {
    "box": Box(np.float32([-3, 0, 5]), np.float32([1, 1000, 5])),
    "matrix": Box(-np.inf, np.inf, (2, 3), np.float64),
    "half open": Box(np.float32([0, -np.inf]), np.float32([np.inf, 2])),
    "scalar": Box(0, 50, (), np.float64),
    "half precision": Box(-2, 2, (2,), np.float16),
    "bytes": Box(0, 255, (2, 2), np.uint8),
    "few integers": Box(-1, 2, (3,), np.int16),
    "flags": Box(0, 1, (2,), bool),
    "discrete": Discrete(5, start=-2),
    "multi discrete": MultiDiscrete([[2, 5], [3, 4]], np.int32, start=[[1, -2], [0, 7]]),
    "multi binary": MultiBinary((2, 2)),
    "nested": Dict(
        z=Tuple([Discrete(3), Box(0, 1, (0,)), UNIT_BOX]),
        a=Dict({7: MultiBinary(2), "x y": UNIT_BOX}),
    ),
}


ONNXRUNTIME_SCRIPT = """
import json, sys
sys.modules["jax"] = sys.modules["rollick"] = None
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession("pole.onnx")
print(json.dumps(session.run(["action"], {"observation": np.load("obs.npy")})[0].tolist()))
"""


@pytest.mark.parametrize(
    ("agent", "name"),
    [("PPO", name) for name in SPACES]
    + [
        ("SAC", name) if name in ("half open", "nested") else mark_extra("SAC", name)
        for name in SPACES
    ],
)
def test_exported_policy_matches_act_on_every_space(agent, name):
    agent = getattr(rollick, agent)()
    assert_same_actions(create_random_policy(agent, SPACES[name], SPACES[name]))


@pytest.mark.extra
def test_exported_ensemble_matches_act():
    agents = rollick.PPO(width=8), rollick.SAC(depth=3), rollick.A2C(depth=1)
    ensemble = rollick.ensemble(
        create_random_policy(agent, SPACES["nested"], SPACES["nested"], seed)
        for seed, agent in enumerate(agents)
    )
    assert_same_actions(ensemble)


def test_exported_stochastic_policy_samples_same_distribution():
    policy = create_random_policy(rollick.SAC(), Discrete(1), Tuple([Discrete(4), UNIT_BOX]))
    discrete_actions, continuous_actions = compute_exported_and_native_actions(
        rollick.Policy(policy.data._replace(stochastic=True)), 40_000
    )
    exported, native = (np.bincount(actions) / len(actions) for actions in discrete_actions)
    assert exported == pytest.approx(native, abs=0.015) and native.min() > 0.02
    exported, native = (np.quantile(actions, [0.1, 0.5, 0.9]) for actions in continuous_actions)
    assert exported == pytest.approx(native, abs=0.03) and native[2] - native[0] > 0.3


def test_export_command_writes_model_that_runs_without_jax(cartpole_run):
    cartpole_run.policy.save("pole")
    result = json.loads(run_command("export", "pole", "pole.onnx", "--json").stdout)
    assert (result["inputs"], result["outputs"]) == (["observation"], ["action"])
    obs = np.random.default_rng(0).normal(0, 0.2, (1000, 4)).astype(np.float32)
    np.save("obs.npy", obs)
    assert (
        json.loads(run_python("-c", ONNXRUNTIME_SCRIPT).stdout)
        == cartpole_run.policy.act(obs).tolist()
    )
