"""The `tune` command."""

import json
from pathlib import Path

import pytest
from support.helpers import run_command


@pytest.mark.extra
@pytest.mark.parametrize("worker_options", [[], ["--workers", 2]], ids=["local", "ray"])
def test_tune_prints_runnable_train_command(worker_options):
    options = "--seconds 1 --steps 600 --agent a2c --set width=8 --json --out study"
    process = run_command("tune", "CartPole-v1", *options.split(), *worker_options)
    result = json.loads(process.stdout)
    assert len(result["scores"]["defaults"]) == 3
    assert Path("study/study.jsonl").exists()
    run_command(*result["command"].split()[1:], "--steps", 200)
