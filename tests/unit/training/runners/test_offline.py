"""`OfflineRunner` fits an agent to offline datasets."""

import itertools
from pathlib import Path

import pytest
from support.training import create_interrupt_callback

import rollick

CSV_HEADER = "x,action,reward,next_x,done\n"


def test_offline_run_fits_one_task_per_dataset():
    for path, optimal_action in ("a.csv", 0), ("b.csv", 1):
        rows = "".join(f"0,{action},{float(action == optimal_action)},0,1\n" for action in (0, 1))
        Path(path).write_text(CSV_HEADER + rows * (1 + optimal_action))
    run = rollick.train(["a.csv", "b.csv"], rollick.FQI(iterations=20))
    assert [policy.act(0) for policy in run.policy.tasks.values()] == [0, 1]
    assert run.steps == 6


def test_interrupted_offline_run_saves_policy():
    call_counter = itertools.count(1)
    interrupt = create_interrupt_callback(lambda _: next(call_counter) == 10)
    Path("a.csv").write_text(CSV_HEADER + "0,0,0,0,1\n0,1,1,0,1\n")
    with pytest.raises(KeyboardInterrupt):
        rollick.train("a.csv", out="run", on_progress=interrupt)
    assert rollick.load("run").act(0) == 1
