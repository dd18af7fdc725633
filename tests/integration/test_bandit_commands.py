"""The `rollick bandit` commands."""

import json
from pathlib import Path

import pytest
from support.bandits import create_headline_columns, get_uniform_columns, select_rows
from support.helpers import run_command

from rollick import bandits, tables


def run_bandit(*arguments, **options):
    return json.loads(run_command("bandit", *arguments, "--json", **options).stdout)


@pytest.fixture
def uniform_logs():
    for path, rows in ("a.csv", slice(3000)), ("b.csv", slice(3000, None)):
        tables.write(path, select_rows(get_uniform_columns(), rows))


def test_evaluate_uniform_policy_returns_the_logged_rate(uniform_logs):
    columns = "--action", "item", "--reward", "reward", "--propensity", "propensity"
    result = run_bandit("evaluate", "a.csv", *columns, "--policy", "uniform")
    rate = get_uniform_columns()["reward"][:3000].mean()
    assert [result["ips"], result["snips"]] == pytest.approx([rate, rate])
    assert result["effective_n"] == pytest.approx(3000)


def test_fitted_model_can_be_evaluated_updated_and_served(uniform_logs):
    model_path = run_bandit("fit", "a.csv", "--user-columns", "x*")["model"]
    assert "exists" in run_bandit("fit", "b.csv", status=2)["error"]
    assert run_bandit("evaluate", "b.csv", "--policy", model_path)["verdict"] == "better"
    assert run_bandit("fit", "b.csv", "--update", model_path)["impressions"] == 16_000
    Path("users.csv").write_text("user,x2,x1\n=a,0,2\nb,1,-2\n")
    options = "--users", "users.csv", "-k", 2, "--seed", 0, "--out", "top.csv"
    result = run_bandit("recommend", model_path, *options)
    expected = bandits.load(model_path, seed=0).recommend({"x1": 2, "x2": 0}, 2)
    assert result["recommendations"][0] == {"user": "=a", **expected._asdict()}
    rows = Path("top.csv").read_text().splitlines()[1:]
    assert [row.split(",")[0] for row in rows] == ['"\'=a"', '"\'=a"', '"b"', '"b"']


def test_evaluate_reuses_the_model_columns_and_rejects_the_training_log():
    for seed, path in enumerate(["old.csv", "new.csv"]):
        tables.write(path, create_headline_columns(seed))
    columns = "--action=Headline", "--reward=Opened", "--rewarded=Y", "--user-columns=Device"
    run_command("bandit", "fit", "old.csv", *columns, "--out=m.safetensors")
    options = "--policy=m.safetensors", "--propensity=Chance", "--time=Served At"
    result = run_bandit("evaluate", "new.csv", *options)
    assert result["verdict"] == "better"
    for name in "replay", "ips", "dr":
        assert result["estimates"][name]["low"] < 0.3 < result["estimates"][name]["high"]
    assert result["baselines"]["uniform"]["value"] == pytest.approx(0.1125, abs=0.01)
    assert result["curves"]["the model"]["catalogue"][-1] == 0.5
    # `fit` was not given the time column, which must not prevent the match.
    assert "trained on this log" in run_bandit("evaluate", "old.csv", *options, status=2)["error"]
