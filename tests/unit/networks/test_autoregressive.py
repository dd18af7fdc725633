"""Autoregressive heads, against an enumeration of all joint actions."""

import itertools

import jax
import numpy as np
import pytest
from gymnasium import spaces
from support.export import assert_same_actions, create_random_policy

import rollick
from rollick.networks.autoregressive import Conditioning
from rollick.networks.layers import create_normal_initializer
from rollick.networks.model import Architecture, Model
from rollick.spaces.task_spec import TaskSpec

SIZES = 2, 3, 2
ALL_ACTIONS = np.array([*itertools.product(*map(range, SIZES))])
MASK = np.array([[[1, 1, 0], [1, 0, 1], [1, 1, 0]]], bool).repeat(len(ALL_ACTIONS), 0)
IS_LEGAL = ALL_ACTIONS[:, 1] != 1
OBS = np.ones((len(ALL_ACTIONS), 1), np.float32)


def create_model(is_autoregressive=True):
    architecture = Architecture(1, 8, "tanh", 8, "tanh", 1, False, True)
    architecture = architecture._replace(is_autoregressive=is_autoregressive)
    return Model((TaskSpec(1, (), (), SIZES),), architecture)


def draw_weights(model, seed):
    rng = np.random.default_rng(seed)
    weights = model.init(lambda shape, _: rng.standard_normal(shape, np.float32))
    return weights._replace(value_scaling=(weights.value_scaling[0]._replace(std=np.float32(1)),))


@jax.jit(static_argnums=0)
def enumerate_actions(model, weights):
    """Return the Q-value and the log-probability of each of `ALL_ACTIONS`."""
    features = [model.encode_step(weights.actor_weights, OBS, None)[0]]
    conditioning = [Conditioning(MASK, ALL_ACTIONS)]
    (terms,) = model.compute_discrete_q_values(
        weights.actor, weights.critics, features, conditioning
    )
    (policy,) = model.compute_distributions(weights.actor, features, [MASK], conditioning)
    q_values = jax.numpy.take_along_axis(terms, ALL_ACTIONS[:, :, None], 2).sum((1, 2))
    return q_values, policy.log_prob(np.float32(ALL_ACTIONS))


@jax.jit(static_argnums=0)
def select_greedy_action(model, weights):
    noise = np.zeros((1, model.tasks[0].noise_size), np.float32)
    action = model.act(weights.actor_weights, OBS[:1], noise, MASK[:1], None)[0, : len(SIZES)]
    return action, model.compute_value(weights, OBS[:1], MASK[:1], None)[0]


@pytest.mark.parametrize("seed", range(10))
def test_greedy_action_maximizes_q_over_legal_joint_actions(seed):
    model = create_model()
    weights = draw_weights(model, seed)
    q_values = np.asarray(enumerate_actions(model, weights)[0])[IS_LEGAL]
    action, value = select_greedy_action(model, weights)
    assert action.tolist() == ALL_ACTIONS[IS_LEGAL][q_values.argmax()].tolist()
    assert value == pytest.approx(q_values.max(), abs=1e-5)


def test_probabilities_of_legal_joint_actions_sum_to_one():
    _, log_probs = enumerate_actions(create_model(), draw_weights(create_model(), 0))
    assert np.exp(log_probs)[IS_LEGAL].sum() == pytest.approx(1, abs=1e-5)


def test_new_conditioners_leave_additive_model_unchanged():
    additive_model, model = create_model(is_autoregressive=False), create_model()
    weights = draw_weights(additive_model, 0)
    extended = model.add_conditioners(weights, create_normal_initializer(np.random.default_rng(0)))
    expected = enumerate_actions(additive_model, weights)
    np.testing.assert_allclose(enumerate_actions(model, extended), expected, atol=1e-6)


@pytest.fixture(scope="module")
def policies():
    obs_space, action_space = spaces.Box(-60, 60, (3,)), spaces.MultiDiscrete([3, 2, 4, 2, 5])
    policy = create_random_policy(rollick.DQN(), obs_space, action_space)
    actor = jax.tree.map(np.negative, policy.data.weights.actor)
    weights = policy.data.weights._replace(actor=actor)
    return policy, rollick.Policy(policy.data._replace(weights=weights))


def test_saved_policy_acts_the_same(policies, tmp_path):
    policies[0].save(tmp_path / "policy.safetensors")
    obs = np.random.default_rng(0).uniform(-60, 60, (32, 3))
    actual = rollick.load(tmp_path / "policy.safetensors").act(obs)
    np.testing.assert_array_equal(actual, policies[0].act(obs))


def test_ensemble_of_identical_members_acts_as_one_member(policies):
    obs = np.random.default_rng(0).uniform(-60, 60, (32, 3))
    actual = rollick.ensemble([policies[0]] * 2).act(obs)
    np.testing.assert_array_equal(actual, policies[0].act(obs))


@pytest.mark.extra
def test_exported_policy_and_ensemble_act_the_same(policies):
    assert_same_actions(policies[0])
    assert_same_actions(rollick.ensemble(policies))
