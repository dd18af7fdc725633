"""The `rollick nas search` command."""

import json
from pathlib import Path

import pytest
from support.helpers import mark_extra, run_command
from support.nas import LETTER_CHOICES, write_score_json


def run_search(*arguments, status=0):
    return json.loads(run_command("nas", "search", *arguments, "--json", status=status).stdout)


def test_table_search_finds_best_score():
    result = run_search("--table", write_score_json(), "--trials", 15)
    assert (result["best"], result["trials"]) == (26, 15)


@pytest.mark.extra
def test_objective_from_file_runs_on_workers():
    Path("mine.py").write_text("import sys\ndef is_on_ray(choices): return 'ray' in sys.argv[0]")
    Path("choices.json").write_text(json.dumps(LETTER_CHOICES))
    result = run_search(
        "--choices", "choices.json", "--score", "mine.py:is_on_ray", "--workers", 2, "--trials", 6
    )
    assert result["best"] == 1 and not result["failed"]


@pytest.mark.parametrize(
    ("flags", "expected"), [((), (0.1, "minimize")), mark_extra(("--maximize",), (0.9, "maximize"))]
)
def test_loss_metric_is_minimized_unless_overridden(flags, expected):
    Path("scores.csv").write_text("depth,loss\n1,0.5\n2,0.1\n3,0.9\n")
    result = run_search("--table", "scores.csv", "--metric", "loss", "--method", "random", *flags)
    assert (result["best"], result["direction"]) == expected


@pytest.mark.extra
def test_interrupted_search_reports_finished_trials():
    Path("mine.py").write_text(
        "import itertools, signal\n"
        "scores = itertools.count(1)\n"
        "def score(choices):\n"
        "    if (value := next(scores)) == 4:\n"
        "        signal.raise_signal(signal.SIGINT)\n"
        "    return value\n"
    )
    Path("choices.json").write_text(json.dumps(LETTER_CHOICES))
    result = run_search(
        "--choices", "choices.json", "--score", "mine.py:score", "--method", "random", status=130
    )
    assert (result["reason"], result["trials"], result["best"]) == ("interrupted", 3, 3)
