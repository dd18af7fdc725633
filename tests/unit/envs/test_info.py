"""Reduction of `info` values to one number for each episode."""

import decimal

import numpy as np
import pytest

from rollick import Error
from rollick.envs.info import REDUCTIONS, InfoSpec, create_missing_key_error

EXPECTED_REDUCERS = {"sum": sum, "mean": np.mean, "max": max, "last": lambda values: values[-1]}


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_split_episodes_matches_loop_over_steps(reduction):
    spec, rng = InfoSpec.from_arguments({"x": reduction}), np.random.default_rng(0)
    values = np.where(rng.random((60, 3, 3)) < 0.5, np.nan, rng.normal(-1, 1, (60, 3, 3)))
    is_done = rng.random((60, 3)) < 0.2
    expected, episodes = [], [[], [], []]
    for t, env_index in np.ndindex(60, 3):
        if not np.isnan(value := values[t, env_index, 0]):
            episodes[env_index].append(value)
        if is_done[t, env_index]:
            episode, episodes[env_index] = episodes[env_index], []
            default = 0 if reduction == "sum" else np.nan
            expected.append(EXPECTED_REDUCERS[reduction](episode) if episode else default)
    totals, actual = spec.create_totals(3), []
    for chunk in np.split(np.arange(60), [1, 8, 9, 30]):
        finished, totals = spec.split_episodes(totals, values[chunk], is_done[chunk])
        actual += spec.compute_metrics(finished)["x"].tolist()
    np.testing.assert_allclose(actual, expected)


def test_optional_key_is_a_metric_only_once_reported():
    spec = InfoSpec()
    totals = spec.create_totals(2)
    assert spec.compute_metrics(totals) == {}
    totals = spec.add_steps(totals, np.array([[[1, np.nan], [np.nan, np.nan]]]))
    assert {key: list(values) for key, values in spec.compute_metrics(totals).items()} == {
        "is_success": [1, 0]
    }


def test_cost_is_summed_whatever_its_metric_reduction():
    spec = InfoSpec.from_arguments({"cost": "max"}, ["cost"])
    totals = spec.add_steps(spec.create_totals(1), np.array([[[2, np.nan]], [[3, np.nan]]]))
    assert (spec.compute_metrics(totals)["cost"], spec.compute_costs(totals)) == (3, 5)


@pytest.mark.parametrize(
    "value", [True, np.True_, np.float16(1), np.ones((1, 1)), decimal.Decimal(1)]
)
def test_convert_value_accepts_any_single_number(value):
    assert InfoSpec.from_arguments({"x": "sum"}).convert_value("x", value) == 1


@pytest.mark.parametrize("value", ["1", None, [1, 2], {}, np.nan, -np.inf, 10**400, 1j])
def test_invalid_value_raises_only_for_requested_key(value):
    spec = InfoSpec.from_arguments({"x": "sum"})
    assert np.isnan(spec.convert_value("cost", value))
    with pytest.raises(Error, match=r"info\['x'\] must be one finite number"):
        spec.convert_value("x", value)


@pytest.mark.parametrize(
    ("metrics", "message"),
    [({"x": "min"}, "'max' or 'last', not 'min'"), (["x"], "must map"), ({1: "sum"}, "string")],
)
def test_invalid_metrics_raise(metrics, message):
    with pytest.raises(Error, match=message):
        InfoSpec.from_arguments(metrics)


def test_missing_key_error_lists_seen_keys():
    message = str(create_missing_key_error("stockout", {"stockouts", "backlog"}))
    assert "'backlog', 'stockouts'. Did you mean 'stockouts'?" in message
