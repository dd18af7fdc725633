"""A user's Equinox module is traced to data that reproduces the module's outputs."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box
from support.envs import CounterEnv
from support.export import assert_same_actions, create_random_policy
from support.helpers import run_python

import rollick
from rollick.networks.encoders import traced
from rollick.storage import tensor_file


class ConvAttentionEncoder(eqx.Module):
    """A convolution, self-attention and layer normalization, on 36 inputs."""

    conv: eqx.nn.Conv2d
    attention: eqx.nn.MultiheadAttention
    norm: eqx.nn.LayerNorm

    def __init__(self, inputs, key):
        self.conv = eqx.nn.Conv2d(1, 4, 3, stride=2, padding=1, key=key)
        self.attention, self.norm = eqx.nn.MultiheadAttention(2, 4, key=key), eqx.nn.LayerNorm(5)

    def __call__(self, obs):
        tokens = jax.nn.silu(self.conv(obs.reshape(1, 6, 6))).reshape(4, 9).T
        pooled = self.attention(tokens, tokens, tokens).max(0)
        return self.norm(
            jnp.concatenate([jax.nn.softplus(pooled), jnp.stack([jax.nn.elu(obs[3])])])
        )


def test_traced_encoder_matches_module_outputs_and_gradients():
    rows = np.random.default_rng(0).normal(size=(5, 36)).astype(np.float32)
    module = ConvAttentionEncoder(36, jax.random.key(3))
    encoder, weights = traced.trace_encoder(ConvAttentionEncoder, 36, 3)

    def compute_traced_loss(weights):
        return encoder(weights, rows)[:, 0].sum()

    def compute_module_loss(module):
        return jax.vmap(module)(rows)[:, 0].sum()

    loss, gradients = jax.jit(jax.value_and_grad(compute_traced_loss))(weights)
    expected_loss, expected_gradients = eqx.filter_jit(
        eqx.filter_value_and_grad(compute_module_loss)
    )(module)
    assert float(loss) == pytest.approx(float(expected_loss), abs=1e-4)
    for actual, expected in zip(gradients, jax.tree.leaves(expected_gradients), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.extra
def test_traced_policy_exports_and_loads_without_equinox():
    policy = create_random_policy(
        rollick.A2C(torso=ConvAttentionEncoder), Box(-9, 9, (36,)), Box(-1, 1, (2,))
    )
    assert_same_actions(policy)
    policy.save("p")
    code = (
        "import sys, rollick; sys.modules['equinox'] = None; print(rollick.load('p').act([1] * 36))"
    )
    assert run_python("-c", code).stdout == f"{policy.act([1] * 36)}\n"


@pytest.mark.parametrize(
    ("torso", "message"),
    [
        (lambda inputs, key: eqx.nn.Linear(7, 3, key=key), r"raised TypeError(.|\n)*\(here 2\)"),
        (lambda inputs, key: jnp.sort, "the operation 'sort'"),
        (lambda inputs, key: jnp.sum, "must return a vector"),
        (lambda key: None, "raised TypeError"),
        (eqx.nn.Linear(2, 3, key=jax.random.key(0)), "torso must be a function"),
        ("mlp", "torso must be a function"),
    ],
)
def test_invalid_torso_raises_error(torso, message):
    with pytest.raises(rollick.Error, match=message):
        rollick.train(CounterEnv, rollick.PPO(torso=torso), steps=1)


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (["pure_callback", [0], []], "pure_callback"),
        (["broadcast_in_dim", [0], [[10**9, 2], [1]]], "computes over"),
        (["add", [0, 99], []], "damaged"),
        (["constant", [], ["object", [1]]], "damaged"),
    ],
)
def test_load_rejects_unsupported_or_oversized_operation(operation, message, tmp_path):
    agent = rollick.PPO(torso=lambda inputs, key: jnp.tanh)
    rollick.train(CounterEnv, agent, steps=1, out="run")
    with pytest.raises(rollick.Error, match="Pass the agent again"):
        rollick.resume("run", CounterEnv)
    header, arrays = tensor_file.read_tensor_file(tmp_path / "run/policy.safetensors", 7, 2**30)
    header["architecture"]["trunk"]["torso"][2].append(operation)
    del header["sha256"]
    tensor_file.write_tensor_file(tmp_path / "modified", header, arrays)
    with pytest.raises(rollick.Error, match=message):
        rollick.load("modified")
