"""The triage agent, on a table where the best first question has no immediate gain."""

import json

import pytest
from support.helpers import run_command
from support.triage import create_ward_table

import rollick
from rollick.problems import triage

pytestmark = pytest.mark.xdist_group("triage")


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("triage") / "run"


@pytest.fixture(scope="module")
def trained(run_directory):
    return triage.train(create_ward_table(), "ill", 2, steps=50_000, out=run_directory)


def test_triage_agent_beats_myopic_baselines(trained):
    assert (trained.interviewer.method, trained.rows) == ("agent", 120)
    assert trained.accuracy > 0.93
    assert max(trained.baselines[method] for method in ("greedy", "fixed", "tree")) < 0.85


def test_triage_confidence_is_calibrated(trained):
    assert trained.confidence == pytest.approx(trained.accuracy, abs=0.1)


def test_triage_predict_asks_optimal_questions_and_matches_ask(trained, run_directory):
    table = create_ward_table(200, seed=1)
    rollick.tables.write("new.csv", table)
    result = json.loads(run_command("triage", "predict", run_directory, "new.csv", "--json").stdout)
    assert result["accuracy"] > 0.9
    for index, row in enumerate(result["predictions"][:10]):
        assert row["asked"] == ["Ward", f"test {'ABC'.index(table['Ward'][index])}"]
        verdict = trained.interviewer.ask({name: table[name][index] for name in row["asked"]})
        assert verdict.probabilities == pytest.approx(row["probabilities"], abs=1e-4)


def test_triage_ask_prompts_again_after_invalid_answer(trained, run_directory):
    process = run_command("triage", "ask", run_directory, "--json", input="D\nb\n-2\n")
    assert json.loads(process.stdout)["label"] == "no"
    assert "'D' is not a valid answer" in process.stderr
    assert "test 1 (a number)?" in process.stderr
