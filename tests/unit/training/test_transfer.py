"""Initialization from pretrained weights: `transfer`, `warm_start` and `freeze`."""

import shutil
from pathlib import Path

import equinox as eqx
import pytest
from support.compiled_envs import ConstantRewardEnv, Match
from support.envs import UNIT_BOX, CounterEnv
from support.helpers import are_trees_equal, are_weights_equal, mark_extra
from support.training import create_interrupt_callback, get_shared_layers

import rollick
from rollick import compiled
from rollick.training.runners import device


def are_shared_layers_equal(first_policy, second_policy):
    return are_trees_equal(get_shared_layers(first_policy), get_shared_layers(second_policy))


def create_linear_encoder(input_size, key):
    return eqx.nn.Linear(input_size, 4, key=key)


@pytest.mark.parametrize(
    "agent",
    [
        rollick.A2C(width=8, memory=True, torso=create_linear_encoder),
        rollick.DQN(width=8, warmup_steps=0),
        mark_extra(rollick.TD3(width=8, depth=3, warmup_steps=0)),
    ],
    ids=["A2C", "DQN", "TD3"],
)
@pytest.mark.extra
def test_freeze_keeps_only_shared_layers_constant_for_given_steps(agent, monkeypatch):
    monkeypatch.setattr(device, "UNFUSED_ITERATION_COUNT", 0)
    env_options = {"action_space": UNIT_BOX} if isinstance(agent, rollick.TD3) else {}
    source_run = rollick.train(ConstantRewardEnv(**env_options), agent, steps=1, seed=1)
    policies = []  # one for each iteration of 128 steps
    rollick.train(
        ConstantRewardEnv(2.0, **env_options),
        agent,
        transfer=source_run,
        freeze=384,
        steps=640,
        on_progress=lambda progress: policies.append(progress.policy),
    )
    is_unchanged = [are_shared_layers_equal(policy, source_run.policy) for policy in policies]
    assert is_unchanged == [True, True, True, False, False]
    first_heads, second_heads = (policy.data.weights.actor.heads for policy in policies[:2])
    assert not are_trees_equal(first_heads, second_heads)


def test_freeze_applies_to_entire_fqi_fit():
    agent = rollick.FQI(iterations=1)
    source_policy = rollick.train(CounterEnv, agent, steps=1).last
    policy = rollick.train(CounterEnv, agent, transfer=source_policy, freeze=1, steps=256).last
    assert are_shared_layers_equal(policy, source_policy)
    assert not are_weights_equal(policy, source_policy)


@pytest.mark.extra
def test_transfer_infers_agent_and_resumes_without_source_directory():
    source_agent, env = rollick.DQN(width=24, depth=3), Match(3, mirror=True)
    rollick.train([Match(2), Match(4)], source_agent, steps=2048, out="source")
    options = dict(transfer="source", freeze=1000)
    uninterrupted_run = rollick.train(env, steps=3000, **options)
    assert uninterrupted_run.agent == source_agent
    assert uninterrupted_run.score.mean == 1

    rollick.train(env, steps=10, out="run", **options)
    assert are_shared_layers_equal(rollick.load("run"), rollick.load("source", 0))
    shutil.rmtree("source")
    for steps in 600, 3000:  # the first resume has no checkpoint
        resumed_run = rollick.resume("run", env, agent=rollick.DQN(), steps=steps)
    assert are_weights_equal(resumed_run.last, uninterrupted_run.last)


def test_transfer_initializes_target_networks():
    states = []

    class RecordingDQN(rollick.DQN):
        def precompile_update(self, model, example_rollouts):
            pass

        def learn(self, model, state, rollouts):
            states.append(state)
            return state, {}

    source_policy = rollick.train(Match, rollick.DQN(), steps=1, seed=1).policy
    rollick.train(ConstantRewardEnv, RecordingDQN(), transfer=source_policy, steps=128)
    assert are_trees_equal(
        states[-1].learner.target_networks["actor"].hidden_layers,
        source_policy.data.weights.actor.hidden_layers,
    )


def test_warm_start_above_target_stops_without_training(cartpole_run):
    run = rollick.train("CartPole-v1", warm_start=cartpole_run.policy, target=400)
    assert run.steps == 0
    assert are_weights_equal(run.policy, cartpole_run.policy)


@pytest.mark.extra
def test_multi_task_warm_start_retains_return_and_resumes_exactly(cartpole_run):
    tasks = [compiled.CartPole(), compiled.CartPole(episode_limit=400)]
    rollick.train(tasks, warm_start=cartpole_run, steps=4096, out="run")
    resumed_run = rollick.resume("run", tasks, steps=8192)
    uninterrupted_run = rollick.train(tasks, warm_start=cartpole_run, steps=8192)
    assert are_weights_equal(resumed_run.last.task(1), uninterrupted_run.last.task(1))
    assert min(row["eval_return"] for row in resumed_run.history) > 300


def test_interrupted_warm_start_saves_initial_policy(cartpole_run):
    interrupt = create_interrupt_callback(lambda _: True)
    with pytest.raises(KeyboardInterrupt):
        rollick.train(
            "CartPole-v1", warm_start=cartpole_run, steps=9000, out="run", on_progress=interrupt
        )
    assert are_weights_equal(rollick.load("run"), cartpole_run.policy)


def test_invalid_transfer_arguments_raise_error_and_leave_no_directory(cartpole_run):
    policy = cartpole_run.policy
    single_layer_run = rollick.train(CounterEnv, rollick.PPO(depth=1), steps=1)
    for arguments, message in [
        (dict(warm_start=policy), "observation space is .* for the warm start"),
        (dict(transfer=policy, warm_start=policy), "transfer.*warm_start.*not both"),
        (dict(freeze=100), "freeze.*transfer"),
        (dict(transfer=policy, freeze=-1), "freeze must be"),
        (dict(transfer=policy, agent=rollick.DQN()), "the agent is PPO or A2C"),
        (dict(transfer=policy, agent=rollick.PPO(width=8)), "width is"),
        (dict(transfer=rollick.ensemble([policy, policy])), "ensemble.*one member"),
        (dict(transfer=single_layer_run), "no shared layers"),
        (dict(transfer="missing_file"), "no such file"),
    ]:
        with pytest.raises(rollick.Error, match=message):
            rollick.train(CounterEnv, steps=1, out="run", **arguments)
        assert not Path("run").exists()
