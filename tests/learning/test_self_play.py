"""Self-play on Nim: learned values, resuming, and the run directory."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
from support.games import SMALL_ALPHAZERO, STEPS_PER_ITERATION, Nim, predict_nim_piles
from support.helpers import TESTS_DIRECTORY, are_trees_equal

import rollick
from rollick import games
from rollick.storage.run_directory import SUMMARY_FILE

pytestmark = pytest.mark.xdist_group("self_play")

TOTAL_STEPS = 30 * STEPS_PER_ITERATION
NARROW_ALPHAZERO = games.AlphaZero(width=4)


@pytest.fixture(scope="module")
def nim_run(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("nim")
    return games.train(Nim, SMALL_ALPHAZERO, steps=TOTAL_STEPS + 5, out=output_directory)


def test_self_play_network_learns_optimal_nim_moves_and_values(nim_run):
    moves, values = predict_nim_piles(nim_run.policy)
    remainders = np.arange(1, 14) % 4
    assert (moves + 1 == remainders)[remainders > 0].all()
    np.testing.assert_allclose(values, np.where(remainders, 1, -1), atol=0.25)


def test_self_play_rounds_steps_down_to_whole_iterations(nim_run):
    assert (nim_run.steps, nim_run.reason) == (TOTAL_STEPS, "steps")


def test_interrupted_self_play_resumes_exactly(nim_run):
    def interrupt_run(progress):
        if progress.steps == 9 * STEPS_PER_ITERATION:
            raise KeyboardInterrupt

    def get_untimed_history(run):
        return [row | {"seconds": 0} for row in run.history]

    with pytest.raises(KeyboardInterrupt) as interruption:
        games.train(Nim(), SMALL_ALPHAZERO, steps=TOTAL_STEPS, out="run", on_progress=interrupt_run)
    saved_player = games.Player.load("run", Nim())
    assert are_trees_equal(interruption.value.run.policy.network, saved_player.network)
    resumed_run = games.resume("run", Nim())
    assert are_trees_equal(resumed_run.policy.network, nim_run.policy.network)
    assert get_untimed_history(resumed_run) == get_untimed_history(nim_run)
    assert len(nim_run.history) > 3


@pytest.mark.extra
def test_report_reads_self_play_run_directory(nim_run):
    findings = rollick.write_report(nim_run.out, "report.html")
    assert list(findings) == [str(nim_run.out)]
    assert "In self-play" in Path("report.html").read_text()


def test_self_play_warm_start_keeps_pretrained_weights(nim_run):
    run = games.train(Nim(), games.AlphaZero(trials=0), steps=1, warm_start=nim_run.out, out="run")
    assert are_trees_equal(run.policy.network, nim_run.policy.network)
    assert "first update" in run.notes[0]
    assert are_trees_equal(games.resume("run", Nim()).policy.network, nim_run.policy.network)


def test_self_play_without_trials_writes_summary_only_at_checkpoints():
    summaries = set()

    def read_summary(progress):
        summaries.update(path.read_text() for path in Path("run").glob(SUMMARY_FILE))

    agent = dataclasses.replace(SMALL_ALPHAZERO, trials=0)
    games.train(Nim, agent, steps=20 * STEPS_PER_ITERATION, out="run", on_progress=read_summary)
    assert len(summaries) < 8
    assert Path("run", SUMMARY_FILE).exists()


def test_player_load_rejects_policy_file():
    fixture_path = TESTS_DIRECTORY / "fixtures/format-1-ppo.safetensors"
    with pytest.raises(rollick.Error, match=r"rollick\.load"):
        games.Player.load(fixture_path, Nim())


def test_player_load_rejects_truncated_file(nim_run):
    Path("truncated").write_bytes((nim_run.out / "policy.safetensors").read_bytes()[:-9])
    with pytest.raises(rollick.Error, match="truncated or is not"):
        games.Player.load("truncated", Nim())


INVALID_CALLS = {
    "contains a player, not a policy. Open it with rollick.games": lambda run: rollick.load(
        run.out
    ),
    "Pass the original game": lambda run: games.Player.load(run.out, Nim(5)),
    "Use rollick.games.resume": lambda run: rollick.resume(run.out),
    "never chooses code": lambda run: games.resume(run.out),
    "plays 'Nim', not 'Nim.pile=5.'": lambda run: games.resume(run.out, Nim(5)),
    "steps already": lambda run: games.resume(run.out, Nim(), steps=9),
    "own files and settings": lambda run: games.resume(run.out, Nim(), agent=NARROW_ALPHAZERO),
    "already contains a run": lambda run: games.train(Nim(), out=run.out),
    "does not fit": lambda run: games.train(Nim(), NARROW_ALPHAZERO, warm_start=run.policy),
    "no score to stop at": lambda run: games.train(Nim(), games.AlphaZero(trials=0)),
    "is not a game": lambda run: games.train(dict),
    "my_game.py:MyGame": lambda run: games.train("Nim"),
}


@pytest.mark.parametrize("message", INVALID_CALLS)
def test_invalid_self_play_call_raises_error_naming_cause(nim_run, message):
    with pytest.raises(rollick.Error, match=message):
        INVALID_CALLS[message](nim_run)
