"""Fitted Q-iteration on data that it collects."""

import gymnasium as gym
import numpy as np
import pytest
from support.envs import CounterEnv
from support.helpers import are_weights_equal

import rollick


def create_frozen_lake():
    return gym.make("FrozenLake-v1", is_slippery=False)


def run_value_iteration(transitions, gamma):
    values = np.zeros(len(transitions))
    for _ in range(50):
        for state, outcomes in transitions.items():
            values[state] = max(
                reward + gamma * values[next_state] * (not terminated)
                for [(_, next_state, reward, terminated)] in outcomes.values()
            )
    return values


def test_fqi_matches_value_iteration_without_stepping_during_fit():
    step_counts = []
    run = rollick.train(
        create_frozen_lake,
        rollick.FQI(gamma=0.9),
        on_progress=lambda progress: step_counts.append(progress.steps),
    )
    assert (run.reason, run.steps, run.score.mean) == ("fitted", 50_000, 1)
    assert step_counts.count(50_000) == run.agent.iterations
    expected = run_value_iteration(create_frozen_lake().unwrapped.P, gamma=0.9)
    nonterminal = [0, 1, 2, 3, 4, 6, 8, 9, 10, 13, 14]
    assert run.policy.value(nonterminal) == pytest.approx(expected[nonterminal], abs=0.03)


def test_interrupted_fit_resumes_exactly():
    agent, step_counts = rollick.FQI(iterations=6, priorities=1), []

    def interrupt_third_iteration(progress):
        step_counts.append(progress.steps)
        if step_counts.count(300) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rollick.train(
            CounterEnv, agent, steps=300, out="run", on_progress=interrupt_third_iteration
        )
    uninterrupted = rollick.train(CounterEnv, agent, steps=300)
    assert are_weights_equal(rollick.resume("run", CounterEnv).last, uninterrupted.last)
    assert are_weights_equal(rollick.load("run"), uninterrupted.policy)


def test_time_budget_reserves_time_for_fit():
    run = rollick.train(CounterEnv, rollick.FQI(iterations=10**6), seconds=4, steps=10**9)
    assert run.reason == "seconds" and "value_loss" in run.history[-1]
