"""Training with default settings stops at the right time, and keeps the right policy."""

import gymnasium as gym
import numpy as np
import pytest
from support.envs import (
    ContinuousControlEnv,
    CorridorEnv,
    CounterEnv,
)
from support.helpers import are_weights_equal

import rollick


def test_native_vector_env_reaches_target():
    run = rollick.train(gym.make_vec("CartPole-v1", 16))
    assert run.reason == "target"
    assert rollick.evaluate(run.policy, "CartPole-v1").mean > 450


def test_stochastic_policy_is_selected_if_deterministic_ones_loop(train_agent):
    def create_env():
        return gym.wrappers.TimeLimit(CorridorEnv(), 100)

    run = train_agent(create_env, out="run")
    policy = rollick.load("run")
    assert policy.stochastic and "stochastic" in str(run)
    score = rollick.evaluate(policy, create_env, episodes=200)
    assert score.stochastic and score.mean > -20  # the best is -11.7; a loop scores -100
    assert score == rollick.evaluate(policy, create_env, episodes=200)
    action_sequences = []
    for _ in range(2):
        policy.reset(seed=3)
        action_sequences.append([policy.act([0]) for _ in range(30)])
    assert action_sequences[0] == action_sequences[1] and set(action_sequences[0]) == {0, 1}


def test_training_stops_at_reward_threshold(cartpole_run):
    assert (cartpole_run.reason, cartpole_run.target) == ("target", 475)
    assert isinstance(cartpole_run.agent, rollick.PPO) and not cartpole_run.policy.stochastic
    env, returns = gym.make("CartPole-v1"), []
    for seed in range(10):
        obs, is_done, total = env.reset(seed=seed)[0], False, 0
        while not is_done:
            obs, reward, terminated, truncated, _ = env.step(cartpole_run.policy.act(obs))
            is_done, total = terminated or truncated, total + reward
        returns.append(total)
    assert np.mean(returns) >= 475


@pytest.mark.extra
def test_training_without_threshold_stops_on_plateau():
    run = rollick.train("Pendulum-v1")
    assert run.reason == "plateau" and isinstance(run.agent, rollick.SAC)
    assert rollick.evaluate(run.policy, "Pendulum-v1", episodes=100).mean > -175


@pytest.mark.extra
def test_interrupted_run_saves_policy_newer_than_last_evaluation():
    def create_env():  # with episodes this long, only the first, poor policy is evaluated
        return gym.wrappers.TimeLimit(ContinuousControlEnv(), 1000)

    def raise_interrupt(progress):
        if progress.steps > 30_000:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        rollick.train(
            create_env, rollick.PPO(gamma=0), envs=2, out="run", on_progress=raise_interrupt
        )
    assert len(caught.value.run.history) == 1
    assert rollick.load("run").act([0]) == pytest.approx([0.7], abs=0.05)


def test_best_policy_is_kept_after_collapse():
    class CollapsingPPO(rollick.PPO):
        def learn(self, model, state, rollouts):
            flipped = (rollouts[0]._replace(reward=-rollouts[0].reward),)
            return super().learn(model, state, flipped if state.iteration_count > 5 else rollouts)

    run = rollick.train(CounterEnv, CollapsingPPO(), steps=30_000, out="run")
    assert (run.policy.act([500, 1]), run.last.act([500, 1])) == (1, 0)
    assert are_weights_equal(rollick.load("run"), run.policy)
