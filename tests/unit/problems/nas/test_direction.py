"""The direction of a search, when `minimise` is not given."""

import functools
import json
from pathlib import Path

import pytest

import rollick
from rollick.problems import nas


def search_table(metric, **options):
    return nas.search(
        nas.Lookup({"depth": [1, 2, 3], metric: [0.5, 0.1, 0.9]}, metric),
        method="random",
        **options,
    )


@pytest.mark.parametrize(
    "metric",
    [
        "loss",
        "val_loss",
        "valLoss",
        "RMSE",
        "Latency (ms)",
        "top1_error",
        "brier_score",
        "cross-entropy",
    ],
)
def test_lower_is_better_metric_is_minimized(metric):
    result = search_table(metric)
    assert (result.best, result.choices, result.direction) == (0.1, {"depth": 2}, "minimize")
    assert result.baselines["best in the table"] == 0.1


@pytest.mark.parametrize(
    "metric",
    ["score", "mean_acc", "Top-1 accuracy (%)", "f1_score", "R2", "mAP", "mean_test_score"],
)
def test_higher_is_better_metric_is_maximized(metric):
    result = search_table(metric)
    assert (result.best, result.direction) == (0.9, "maximize")


@pytest.mark.parametrize(
    "metric", ["value", "neg_log_loss", "accuracy_drop", "acc/latency", "risk_score", "mean"]
)
def test_unknown_metric_requires_direction(metric):
    with pytest.raises(rollick.Error, match="--minimise or --maximise"):
        search_table(metric, out="run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("metric", "minimise", "expected"), [("loss", False, 0.9), ("value", True, 0.1)]
)
def test_explicit_direction_takes_precedence(metric, minimise, expected):
    assert search_table(metric, minimise=minimise).best == expected


@pytest.mark.parametrize("entries", [{"0": 2, "1": 1}, {"0": {"loss": 2}, "1": {"loss": 1}}])
def test_loss_in_json_is_minimized(entries):
    Path("scores.json").write_text(json.dumps(entries))
    assert nas.search(nas.Lookup("scores.json", "loss"), method="random").best == 1


def compute_loss(options):
    return options["n"]


@pytest.mark.parametrize("objective", [compute_loss, functools.partial(compute_loss)])
def test_function_named_as_loss_requires_direction(objective):
    with pytest.raises(rollick.Error, match="named compute_loss"):
        nas.search({"n": [1, 2]}, objective, method="random")
    assert nas.search({"n": [1, 2]}, objective, method="random", minimise=False).best == 2
