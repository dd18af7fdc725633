"""The files that a run writes to its directory."""

import csv
import os
import time
from pathlib import Path

import numpy as np
import pytest
from support.envs import CounterEnv
from support.helpers import read_files
from support.training import read_run_summary
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rollick


def test_training_does_not_overwrite_existing_run():
    rollick.train(CounterEnv, steps=10, out="run")
    original_files = read_files("run")
    for train_function in rollick.train, rollick.train_seeds:
        with pytest.raises(rollick.Error, match="already contains a run"):
            train_function(CounterEnv, steps=10, seed=1, out="run")
    assert read_files("run") == original_files


def test_train_does_not_overwrite_unrelated_history_file():
    Path("history.csv").write_text("user data")
    with pytest.raises(rollick.Error, match=r"history\.csv"):
        rollick.train(CounterEnv, steps=10, out=".")
    assert os.listdir() == ["history.csv"]
    assert Path("history.csv").read_text() == "user data"


def test_train_without_out_writes_no_files():
    rollick.train(CounterEnv, steps=10)
    assert not os.listdir()


def test_csv_and_tensorboard_events_match_history_after_resume():
    rollick.train("CartPole-v1", steps=2100, out="run", tensorboard=True)
    history = rollick.resume("run", steps=9000).history
    with open("run/history.csv", newline="") as file:
        rows = [{key: float(text) for key, text in row.items()} for row in csv.DictReader(file)]
    assert rows == history

    events = EventAccumulator("run").Reload()
    assert set(events.Tags()["scalars"]) == set(history[0]) - {"steps"}
    return_events = events.Scalars("eval_return")
    returns_by_step = {event.step: event.value for event in return_events}
    # Only the events retain the final evaluation of the first invocation.
    assert returns_by_step.pop(2100)
    assert len(return_events) == len(history) + 1
    assert returns_by_step == {row["steps"]: np.float32(row["eval_return"]) for row in history}


def test_summary_accounts_for_all_time_and_subsamples_episodes_uniformly():
    run = rollick.train(CounterEnv, steps=30_000, out="run", on_progress=lambda _: time.sleep(0.01))
    assert sum(run.time_spent.values()) == pytest.approx(run.seconds, rel=0.02)
    assert run.time_spent["on_progress"] >= 0.29
    episode_end_steps = np.array(read_run_summary("run")["episodes"])[:, 0]
    assert 1000 < len(episode_end_steps) <= 2000
    assert np.median(episode_end_steps) == pytest.approx(15_000, rel=0.05)
