"""Costs and attributes inside the compiled loop over several seeds."""

import functools

import pytest
from support.collection import CompiledClockEnv
from support.helpers import are_weights_equal
from support.training import use_single_seed_batch

import rollick


def raise_level(progress):
    progress.set_env_attributes(level=float(progress.steps // 256))


@pytest.mark.extra
def test_seed_batch_with_attributes_and_costs_resumes_exactly(monkeypatch):
    use_single_seed_batch(monkeypatch)
    train = functools.partial(
        rollick.train_seeds,
        CompiledClockEnv,
        rollick.A2C(width=4, rollout_steps=64),
        seeds=2,
        envs=4,
        env_kwargs={"length": 6},
        constraints={"load": 100},
        on_progress=raise_level,
    )
    expected = train(steps=1024)
    train(steps=640, out="run")
    resumed = rollick.resume_seeds("run", CompiledClockEnv, steps=1024, on_progress=raise_level)
    for run, expected_run in zip(resumed.runs, expected.runs, strict=True):
        assert are_weights_equal(run.last, expected_run.last)
        assert run.score.metrics == {"load": 21, "is_success": 1}
        assert run.history[-1]["eval_return"] >= 6 * 3  # the reward includes `level`
