"""`train_seeds` and `resume_seeds` on Python environments: resuming and retries."""

from pathlib import Path

import pytest
from support.envs import CounterEnv
from support.helpers import are_weights_equal
from support.training import create_interrupt_callback

import rollick
from rollick.storage import records
from rollick.training import multi_seed


class SeedDependentPPO(rollick.PPO):
    """Negates the rewards for seeds 0 and 1, which therefore learn the worst action."""

    def learn(self, model, state, rollouts):
        if state.seed < 2:
            rollouts = (rollouts[0]._replace(reward=-rollouts[0].reward),)
        return super().learn(model, state, rollouts)


def test_resume_seeds_matches_uninterrupted_runs():
    interrupt = create_interrupt_callback(
        lambda progress: progress.seed == 6 and progress.steps > 2000
    )
    options = dict(seeds=3, seed=5, steps=3500, envs=4)
    with pytest.raises(KeyboardInterrupt):
        rollick.train_seeds(CounterEnv, rollick.A2C(), out="all", on_progress=interrupt, **options)
    with pytest.raises(rollick.Error, match="resume_seeds"):
        rollick.resume("all", CounterEnv)
    resumed_runs = rollick.resume_seeds("all", CounterEnv).runs
    uninterrupted_runs = rollick.train_seeds(CounterEnv, rollick.A2C(), **options).runs
    assert [run.seed for run in resumed_runs] == [5, 6, 7]
    for resumed_run, uninterrupted_run in zip(resumed_runs, uninterrupted_runs, strict=True):
        assert are_weights_equal(resumed_run.last, uninterrupted_run.last)


def test_interrupted_resume_seeds_keeps_policy_of_best_seed():
    agent = SeedDependentPPO()
    interrupt = create_interrupt_callback(lambda progress: progress.seed == 2)
    rollick.train_seeds(CounterEnv, agent, seed=1, seeds=2, steps=3000, out="all")
    with pytest.raises(KeyboardInterrupt):
        rollick.resume_seeds("all", CounterEnv, agent=agent, steps=4000, on_progress=interrupt)
    assert rollick.load("all").act([500, 1]) == 1
    rollick.write_report("all", "page.html")
    assert "Interquartile mean of 2 seeds" in Path("page.html").read_text()


def test_train_seeds_opens_at_most_twice_env_count_instances():
    open_instances = []

    class InstanceLimitEnv(CounterEnv):
        def __init__(self):
            super().__init__()
            open_instances.append(self)
            assert len(open_instances) <= 4

        def close(self):
            open_instances.remove(self)

    assert (
        len(rollick.train_seeds(InstanceLimitEnv, seeds=2, steps=10, envs=2, out="all").runs) == 2
    )


def test_train_seeds_reuses_directory_in_which_no_run_began():
    record = records.MultiSeedRecord(
        seed_count=2,
        first_seed=0,
        retry_count=0,
        floor=None,
        scores={},
        discarded_seeds=[],
        summary=None,
    )
    Path("all").mkdir()
    records.write_record(Path("all/seeds.json"), record)
    assert len(rollick.train_seeds(CounterEnv, seeds=2, steps=10, envs=2, out="all").runs) == 2


def test_run_below_floor_is_retried_with_next_seed():
    result = rollick.train_seeds(
        CounterEnv, SeedDependentPPO(), retries=5, floor=8, steps=3000, out="all"
    )
    assert [run.seed for run in result.runs] == [2]
    assert len(result.discarded) == str(result).count("Discarded") == 2
    assert rollick.load("all").act([500, 1]) == 1
    assert not Path("all/seed-3").exists()
    assert multi_seed.list_kept_runs(Path("all")) == [Path("all/seed-2")]


def test_retries_with_unreachable_target_stop_at_plateau(monkeypatch):
    monkeypatch.setattr(multi_seed, "DEFAULT_PATIENCE", 1)
    result = rollick.train_seeds(CounterEnv, SeedDependentPPO(), retries=1, target=8)
    assert result.runs[0].reason == "plateau"
    assert "best attempt: below the floor of 8" in str(result)


def test_retries_without_floor_raise_error():
    with pytest.raises(rollick.Error, match="floor or a target"):
        rollick.train_seeds(CounterEnv, retries=1, steps=10)
