"""Compares an exported policy under onnxruntime with `Policy.act`."""

import jax
import numpy as np
import onnx
import onnxruntime
from gymnasium.vector.utils import batch_space

import rollick
from rollick.spaces.layout import get_space_leaves
from support.envs import BanditEnv


def create_random_policy(agent, obs_space, action_space, seed=0):
    """Return a policy with random weights and normalizer, so that every layer affects actions."""
    env = BanditEnv(action_space, lambda *_: 0, obs_space, lambda _: obs_space.sample())
    data = rollick.train(env, agent, steps=1).last.data
    rng = np.random.default_rng(seed)
    weights = jax.tree.map(
        lambda leaf: np.float32(leaf + rng.normal(0, 0.1, leaf.shape)), data.weights
    )
    normalizers = jax.tree.map(
        lambda leaf: np.float32(rng.uniform(1, 60, leaf.shape)), weights.obs_scaling
    )
    weights = weights._replace(obs_scaling=normalizers)
    return rollick.Policy(data._replace(weights=weights, stochastic=False))


def compute_exported_and_native_actions(policy, batch_size):
    """Return (onnxruntime's output, the output of `act`) for each leaf of the action space."""
    onnx.checker.check_model(rollick.export(policy, "p.onnx", replace=True), full_check=True)
    space = batch_space(policy.observation_space, batch_size)
    space.seed(0)
    obs = space.sample()
    inputs = {
        leaf.name: np.asarray(leaf.extract_value(obs), leaf.space.dtype)
        for leaf in get_space_leaves(policy.observation_space, "observation")
    }
    leaves, expected = get_space_leaves(policy.action_space, "action"), policy.act(obs)
    outputs = onnxruntime.InferenceSession("p.onnx").run([leaf.name for leaf in leaves], inputs)
    return [
        (output, leaf.extract_value(expected)) for output, leaf in zip(outputs, leaves, strict=True)
    ]


def assert_same_actions(policy):
    """Assert that the exported `policy` and `act` agree, for batches of 1 and 1,000."""
    for batch_size in 1, 1000:
        for exported, native in compute_exported_and_native_actions(policy, batch_size):
            assert (exported.dtype, exported.shape) == (native.dtype, native.shape)
            if native.dtype.kind == "f":
                tolerance = 2e-3 if native.dtype == np.float16 else 2e-5
                np.testing.assert_allclose(
                    exported, native, atol=tolerance * abs(native).max(initial=1)
                )
            else:
                np.testing.assert_array_equal(exported, native)
    assert len(np.unique(native)) > 1
