"""Early stopping when evaluation scores no longer improve."""

from support.envs import CounterEnv

import rollick


def test_patience_stops_run_before_step_limit():
    run = rollick.train(CounterEnv, steps=10**6, patience=2)
    assert run.reason == "plateau"
    assert len(run.history) <= 5
