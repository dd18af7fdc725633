"""The transitions that agents receive from each form of environment, and when a run ends."""

import contextlib
import shutil
import sys
import time
from pathlib import Path

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from support.envs import (
    CounterEnv,
    FailingEnv,
    NonTerminatingEnv,
    SingleInstanceEnv,
    SlowEnv,
)
from support.helpers import are_trees_equal, are_weights_equal

import rollick


def assert_valid_counter_rollouts(rollouts):
    """CounterEnv's observations reveal any autoreset step, missing flag or leak across a reset."""
    assert rollouts
    steps = jax.tree.map(lambda *fields: np.concatenate(fields), *rollouts)
    assert np.array_equal(steps.next_obs, steps.obs + np.float32([0, 1]))
    assert np.array_equal(steps.reward, 1 + steps.action[..., 0])
    tag = steps.obs[..., 0].astype(int)
    is_done = steps.next_obs[..., 1] == 3 + tag % 5
    assert np.array_equal(steps.terminated, is_done & (tag % 2 == 1))
    assert steps.truncated[is_done & (tag % 2 == 0)].all()
    is_continued = ~(steps.terminated | steps.truncated)[:-1]
    assert np.array_equal(steps.obs[1:][is_continued], steps.next_obs[:-1][is_continued])


def test_autoreset_modes_give_same_transitions(recording_agent):
    agent, rollouts = recording_agent
    records = []
    for mode in AutoresetMode:
        env = SyncVectorEnv([CounterEnv] * 4, autoreset_mode=mode)
        assert rollick.train(env, agent, steps=3072).steps == 3072
        assert_valid_counter_rollouts(rollouts)
        records.append(rollouts[:])
        rollouts.clear()
    assert are_trees_equal(records[0], records[1]) and are_trees_equal(records[0], records[2])


def test_async_vector_env_matches_sync_vector_env():
    def create_env():
        return gym.wrappers.TimeLimit(CounterEnv(), 300)

    with contextlib.closing(AsyncVectorEnv([create_env] * 2, context="spawn")) as env:
        run = rollick.train(env, steps=2048)
    assert are_weights_equal(
        run.last, rollick.train(SyncVectorEnv([create_env] * 2), steps=2048).last
    )


def test_autoreset_steps_are_neither_stored_nor_counted(recording_agent):
    agent, rollouts = recording_agent
    env = VectorWrapper(SyncVectorEnv([CounterEnv] * 4))  # a wrapper prevents partial resets
    counts = []

    def record_counts(progress):
        counts.append((progress.steps, sum(instance.steps for instance in env.unwrapped.envs)))

    rollick.train(env, agent, steps=3000, on_progress=record_counts)
    assert_valid_counter_rollouts(rollouts)
    # The first evaluation, at step 2,000, adds steps of its own.
    assert all(reported == actual for reported, actual in counts if reported < 2000)


@pytest.mark.parametrize("as_vector", [False, True])
def test_env_may_reuse_its_observation_array(recording_agent, as_vector):
    agent, rollouts = recording_agent
    records = []
    for reuses in False, True:

        def create_env(reuses=reuses):
            return CounterEnv(reuses)

        rollick.train(
            SyncVectorEnv([create_env] * 4, copy=False) if as_vector else create_env,
            agent,
            steps=2048,
        )
        assert_valid_counter_rollouts(rollouts)
        records.append(rollouts[:])
        rollouts.clear()
    assert are_trees_equal(*records)


def test_non_terminating_episodes_are_capped_in_evaluation(agent_class):
    reports = []
    run = rollick.train(NonTerminatingEnv, agent_class(), steps=3000, on_progress=reports.append)
    assert len(reports) >= 2 and reports[-1].steps > reports[0].steps
    assert run.score.capped == len(run.score.returns)
    assert "cut at the cap of 1,000 steps" in str(run)
    score = rollick.evaluate(run.policy, NonTerminatingEnv, episodes=2)
    assert score.returns == (9999, 9999) and "cap of 10,000" in str(score)
    assert rollick.evaluate(run.policy, NonTerminatingEnv, episodes=2, max_steps=7).mean == 6


@pytest.mark.extra
def test_long_episodes_without_declared_limit_are_not_capped():
    class LongEpisodeEnv(NonTerminatingEnv):
        def reset(self, **arguments):
            self.remaining_steps = 1500
            return super().reset(**arguments)

        def step(self, action):
            self.remaining_steps -= 1
            return *super().step(action)[:3], self.remaining_steps == 0, {}

    score = rollick.train(LongEpisodeEnv, steps=8000, envs=2).score
    assert (score.mean, score.capped) == (1499, 0)


@pytest.mark.parametrize("source_kind", ["instance", "class", "same object", "envs=1"])
def test_single_instance_env_trains_with_one_instance(recording_agent, source_kind):
    agent, rollouts = recording_agent
    instance = CounterEnv()
    env = {"instance": instance, "same object": lambda: instance}.get(
        source_kind, SingleInstanceEnv
    )
    run = rollick.train(env, agent, steps=5000, envs=1 if source_kind == "envs=1" else None)
    assert len(run.history) >= 2 and rollouts[0].reward.shape[1] == 1
    assert_valid_counter_rollouts(rollouts)
    assert not SingleInstanceEnv.alive
    assert instance.closed == (source_kind == "same object")


@pytest.mark.parametrize("budget", [1, 100, 10_001])
def test_step_budget_is_exact(agent_class, budget):
    instances = []

    def create_env():
        instances.append(CounterEnv())
        return instances[-1]

    run = rollick.train(create_env, agent_class(), steps=budget, envs=4, processes=1)
    # The second and third instances are temporary, and those after the sixth are for evaluation.
    assert sum(env.steps for env in [instances[0], *instances[3:6]]) == run.steps == budget
    assert run.reason == "steps" and all(env.closed for env in instances)


def test_vector_env_does_not_exceed_step_budget():
    assert rollick.train(SyncVectorEnv([CounterEnv] * 4), steps=103).steps == 100


def test_learning_does_not_depend_on_the_budget(agent_class):
    policies = {}  # by step
    rollick.train(
        CounterEnv,
        agent_class(),
        steps=6000,
        on_progress=lambda progress: policies.update({progress.steps: progress.policy}),
    )
    short = rollick.train(CounterEnv, agent_class(), steps=3072)
    lag = agent_class().collection.steps * agent_class().collection.allows_overlap
    assert are_weights_equal(short.last, policies[3072 + lag])


@pytest.mark.parametrize("as_vector", [False, True])
def test_instances_and_run_seeds_have_distinct_episodes(recording_agent, as_vector):
    agent, rollouts = recording_agent
    tags = set()
    for seed in 0, 1:
        env = SyncVectorEnv([CounterEnv] * 4) if as_vector else CounterEnv
        rollick.train(env, agent, steps=1024, seed=seed, envs=4)
        tags.update(rollouts[0].obs[0, :, 0].tolist())
        rollouts.clear()
    assert len(tags) == 8


def test_time_limit_applies_to_evaluation():
    class SlowNonTerminatingEnv(SlowEnv):
        def step(self, action):
            return *super().step(action)[:2], False, False, {}

    run = rollick.train(SlowNonTerminatingEnv(), seconds=0)
    assert (run.reason, run.steps, run.score) == ("seconds", 0, None)
    assert "no time left" in run.notes[-1]


def test_evaluation_lets_large_vector_env_finish_episodes():
    env = SyncVectorEnv([lambda: gym.wrappers.TimeLimit(NonTerminatingEnv(), 200)] * 128)
    run = rollick.train(env, steps=128 * 200 * 4)
    assert run.history[-1]["episodes"] >= 128 * 3


@pytest.mark.parametrize(
    ("wrap", "threshold"),
    [
        (gym.wrappers.FlattenObservation, 475),
        (lambda env: gym.wrappers.TransformReward(env, lambda reward: 1000 * reward), None),
        (lambda env: SyncVectorEnv([lambda: gym.wrappers.NormalizeReward(env)]), None),
        (lambda env: gym.wrappers.vector.ClipReward(SyncVectorEnv([lambda: env]), 0, 0.1), None),
        (type("CustomWrapper", (gym.Wrapper,), {}), None),
    ],
)
def test_reward_threshold_is_dropped_if_wrapper_may_change_rewards(wrap, threshold):
    def raise_error(progress):
        raise rollick.Error("stopped by the test")

    with pytest.raises(rollick.Error, match="stopped by the test") as caught:
        rollick.train(lambda: wrap(gym.make("CartPole-v1")), on_progress=raise_error)
    assert caught.value.run.target == threshold


def test_close_failure_only_warns():
    class FailsToCloseEnv(CounterEnv):
        def close(self):
            raise OSError("cannot close")

    with pytest.warns(UserWarning, match="cannot close"):
        assert rollick.train(FailsToCloseEnv, steps=10).steps == 10


def test_env_that_exits_raises_error_and_leaves_saved_policy():
    with pytest.raises(rollick.Error, match=r"step\(\) raised SystemExit: 0"):
        rollick.train(FailingEnv(1500, lambda *_: sys.exit(0)), out="run")
    assert rollick.load("run").action_space == CounterEnv.action_space


def test_failed_save_attaches_run_to_error():
    def replace_directory_with_file(progress):
        shutil.rmtree("run", ignore_errors=True)
        Path("run").touch()

    with pytest.raises(rollick.Error, match="Cannot write") as caught:
        rollick.train(CounterEnv, steps=5000, out="run", on_progress=replace_directory_with_file)
    assert caught.value.run.out is None and caught.value.run.policy.act([500, 1]) == 1


def test_instance_limit_error_suggests_lower_envs():
    available_envs = [CounterEnv() for _ in range(6)]
    with pytest.raises(rollick.Error, match=r"(?s)IndexError.*instance number 5.*lower envs"):
        rollick.train(available_envs.pop, envs=4, processes=1, steps=10)


def test_time_limit_ends_run():
    run = rollick.train(CounterEnv, seconds=1, on_progress=lambda _: time.sleep(1))
    assert run.reason == "seconds" and run.steps <= 1024


def test_evaluate_does_not_depend_on_env_count():
    policy = rollick.train("CartPole-v1", steps=1).last
    score = rollick.evaluate(policy, "CartPole-v1", episodes=21, seed=4)
    assert len(score.returns) == 21 and score.mean == np.mean(score.returns)
    assert score.returns == rollick.evaluate(policy, gym.make("CartPole-v1"), 21, 4).returns
    assert score.returns != rollick.evaluate(policy, "CartPole-v1", 21, 5).returns
    with pytest.raises(rollick.Error, match="observation space is Box"):
        rollick.evaluate(policy, "Acrobot-v1")


@pytest.mark.parametrize(
    ("corrupt_result", "message"),
    [
        (lambda *result: result[:4], r"step\(\) must return \(observation, reward, terminated"),
        (lambda obs, *rest: (obs[:1], *rest), r"shape \(1,\), where \(2,\)"),
        (lambda obs, _, *rest: (obs, None, *rest), "reward must be one number"),
        (lambda obs, _, *rest: (obs, np.ones(2), *rest), "reward must be one number"),
        (lambda *result: 1 / 0, r"(?s)ZeroDivisionError.*envs\.py.*test_train_episodes\.py"),
    ],
)
def test_invalid_step_result_raises_descriptive_error(corrupt_result, message):
    with pytest.raises(rollick.Error, match=message):
        rollick.train(FailingEnv(1, corrupt_result), steps=10, out="run")
    assert (
        rollick.train(CounterEnv, steps=10, out="run").steps == 10
    )  # the directory is not claimed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(env="CartPol-v1"), "Did you mean"),
        (dict(env="nowhere:Thing-v0"), "nowhere"),
        (dict(env="missing.py:Env"), "no file"),
        (dict(env="my_env.py"), "my_env.py:MyEnv"),
        (dict(env=5), "not an environment"),
        (dict(env=lambda: 5), "must be a gymnasium.Env"),
        (dict(env=gym.Env), "no observation_space"),
        (dict(env=[]), "number of environments"),
        (dict(env=CounterEnv(), envs=4), "fixed number of instances"),
        (dict(env=SingleInstanceEnv, envs=4), "envs=1"),
        (dict(agent="ppo"), r"rollick.PPO\(\)"),
        (dict(agent=rollick.PPO), r"rollick.PPO\(\)"),
        (dict(steps=0), "steps must be an integer of at least 1"),
        (dict(steps=2.5), "steps must"),
        (dict(seconds=-1), "seconds must"),
        (dict(target=float("nan")), "target must"),
        (dict(seed=-1), "seed must"),
        (dict(envs=10**6), "envs must"),
        (dict(out=3), "A path must"),
        (dict(on_progress=3), "on_progress must"),
    ],
)
def test_invalid_train_arguments_raise(arguments, message):
    with pytest.raises(rollick.Error, match=message):
        rollick.train(**{"env": CounterEnv} | arguments)


def test_invalid_agent_settings_raise(agent_class):
    with pytest.raises(rollick.Error, match=r"gamma must be a finite number from 0 to 1, not 1\.5"):
        agent_class(gamma=1.5)
    with pytest.raises(rollick.Error, match=r"no setting 'gama'.*gamma"):
        agent_class(gama=0.5)
