"""Every built-in agent under `jax.jit`, and hyperparameters as arrays."""

import dataclasses

import jax
import numpy as np
import pytest
from support.compilation import record_compilations
from support.helpers import are_trees_equal, mark_extra

import rollick
from rollick.agents.base import State
from rollick.agents.checkpoint import load_agent_state, save_agent_state
from rollick.replay.random_source import JaxRandomSource, create_key
from rollick.spaces.task_spec import TaskSpec
from rollick.types import Transition

SEED = 3
SMALL = dict(width=8, depth=1)
# The first rollout ends within the warm-up, and the buffer wraps around in the third.
SMALL_REPLAY = dict(SMALL, batch_size=8, replay_size=64, priorities=0)
ONLINE = dict(SMALL_REPLAY, warmup_steps=40, updates_per_step=0.4)
PPO = rollick.PPO(**SMALL, epochs=2, minibatches=2)
SAC, TD3, DQN = rollick.SAC(**ONLINE), rollick.TD3(**ONLINE), rollick.DQN(**ONLINE)
FQI = rollick.FQI(**SMALL_REPLAY, iterations=2, caution=0.1, n_steps=2)


class HostCopyRandomSource:
    """Returns a JAX source's draws as NumPy arrays, so that the host path gets equal draws."""

    def __init__(self, source):
        self.source = source

    def draw_uniform(self, shape):
        return np.array(self.source.draw_uniform(shape))

    def draw_integers(self, *arguments):
        return np.array(self.source.draw_integers(*arguments))

    def draw_normal(self, shape):
        return np.array(self.source.draw_normal(shape))

    def derive_stream(self, index):
        return HostCopyRandomSource(self.source.derive_stream(index))


def create_problem(agent):
    """Return a model and three rollouts. Rewards are constant, so the exploration bonus is on."""
    is_discrete = isinstance(agent, rollick.DQN | rollick.FQI)
    task = TaskSpec(2, (), (), (2,)) if is_discrete else TaskSpec(2, (), (True,), ())
    rng, shape = np.random.default_rng(0), (8, 4)
    rollouts = [
        Transition(
            obs=rng.standard_normal((*shape, 2), np.float32),
            action=np.float32(rng.integers(2, size=(*shape, 1))),
            log_prob=np.full(shape, -1, np.float32),
            reward=np.full(shape, -1, np.float32),
            next_obs=rng.standard_normal((*shape, 2), np.float32),
            terminated=rng.random(shape) < termination_probability,
            truncated=rng.random(shape) < 0.1,
            task_index=np.zeros(shape, np.int16),
            is_exploratory=rng.random(shape) < 0.3 if is_discrete else None,
        )
        for termination_probability in (0, 0, 0.2)
    ]
    return agent.model((task._replace(episode_limit=1000),)), [(each,) for each in rollouts]


def train_on_host(agent, **hyperparameters):
    model, rollouts = create_problem(agent)
    state = agent.init(model, rollouts[0], SEED).replace_hyperparameters(**hyperparameters)
    for rollout in rollouts:
        state, metrics = agent.learn(model, state, rollout)
    return [(state, metrics), *agent.fit_dataset(model, state)][-1]


def train_under_jit(agent):
    model, rollouts = create_problem(agent)
    state = getattr(agent, "init_on_device", agent.init)(model, rollouts[0], SEED)
    learn = jax.jit(agent.learn, static_argnums=0)
    for rollout in rollouts:
        state, metrics = learn(model, state, rollout)
    if isinstance(agent, rollick.FQI):

        @jax.jit
        def run_iteration(state, index):
            return agent.run_update_block(model, state, state.create_random_source(), index)

        state, metrics = run_iteration(state, 0)
    return state, metrics


def get_class_name(value):
    return type(value).__name__


@pytest.mark.parametrize(
    "agent",
    [
        PPO,
        mark_extra(rollick.A2C(**SMALL)),
        SAC,
        mark_extra(TD3),
        mark_extra(rollick.DDPG(**ONLINE)),
        DQN,
        mark_extra(dataclasses.replace(FQI, iterations=1)),
    ],
    ids=get_class_name,
)
def test_traced_learning_matches_host_learning_for_equal_draws(agent, monkeypatch):
    traced_state, traced_metrics = train_under_jit(agent)

    def create_random_source(state):
        key = jax.random.fold_in(create_key(SEED), state.iteration_count)
        return HostCopyRandomSource(JaxRandomSource(key))

    monkeypatch.setattr(State, "create_random_source", create_random_source)
    host_state, host_metrics = train_on_host(agent)
    assert host_metrics
    jax.tree.map(
        lambda actual, expected: np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4),
        (traced_state.weights, traced_state.learner, traced_metrics),
        (host_state.weights, host_state.learner, host_metrics),
    )


@pytest.mark.parametrize(
    ("agent", "values"),
    [
        (PPO, dict(learning_rate=0.1, clip=5, entropy=1, gamma=0.5, gae_lambda=0.5)),
        (SAC, dict(learning_rate=0.01, tau=0.5, gamma=0.5, n_steps=2)),
        (TD3, dict(tau=0.5, smoothing=1)),
        (DQN, dict(tau=0.5, n_steps=5)),
        (FQI, dict(learning_rate=0.01, caution=5)),
    ],
    ids=get_class_name,
)
def test_replaced_hyperparameter_changes_learning_without_compilation(agent, values):
    default_state, _ = train_on_host(agent)
    with record_compilations() as compilations:
        for name, value in values.items():
            state, _ = train_on_host(agent, **{name: value})
            assert not are_trees_equal(state.weights.actor, default_state.weights.actor), name
    assert not compilations


def test_replaced_hyperparameters_equal_same_settings():
    values = dict(learning_rate=0.01, tau=0.5, gamma=0.5, n_steps=2)
    expected, _ = train_on_host(dataclasses.replace(DQN, **values))
    actual, _ = train_on_host(DQN, **values)
    assert are_trees_equal(actual.weights, expected.weights)


def test_replacing_static_setting_raises_error():
    with pytest.raises(rollick.Error, match=r"'width' cannot change.*gamma, learning_rate"):
        train_on_host(DQN, width=16)


def test_loaded_state_takes_hyperparameters_from_settings():
    model, rollouts = create_problem(PPO)
    arrays, _ = save_agent_state(PPO.init(model, rollouts[0], SEED))
    assert not any("hyperparameters" in key for key in arrays)
    template = dataclasses.replace(PPO, clip=0.5).init(model, rollouts[0], SEED)
    assert load_agent_state(template, arrays, tuple).hyperparameters["clip"] == 0.5


def test_only_on_policy_agents_are_marked_traceable():
    names = ["PPO", "A2C", "SAC", "TD3", "DDPG", "DQN", "FQI"]
    marked = [name for name in names if hasattr(getattr(rollick, name).learn, "traceable")]
    assert marked == ["PPO", "A2C"]


@pytest.mark.parametrize("agent", [SAC, TD3, DQN, FQI], ids=get_class_name)
def test_load_weights_sets_target_networks(agent):
    model, rollouts = create_problem(agent)
    expected = agent.init(model, rollouts[0], seed=1)
    actual = agent.load_weights(model, agent.init(model, rollouts[0], seed=2), expected.weights)
    assert are_trees_equal((actual.weights, actual.learner), (expected.weights, expected.learner))
