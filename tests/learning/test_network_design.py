"""Designed networks, checked in ONNX Runtime."""

import contextlib
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from support.nas import create_stripe_images, create_xor_table, read_logged_trials

from rollick.problems import nas

MAX_PARAMETERS = 3000


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(create_xor_table, marks=pytest.mark.xdist_group("nas_table")),
        pytest.param(
            create_stripe_images, marks=[pytest.mark.extra, pytest.mark.xdist_group("nas_images")]
        ),
    ],
)
def search(request, tmp_path_factory):
    """A finished search of eight trials, with its outputs as they were at that point."""
    directory = tmp_path_factory.mktemp("nas")
    with contextlib.chdir(directory):
        problem = request.param(np.random.default_rng(0), 400)
        network = nas.design(*problem.arguments, trials=8, max_parameters=MAX_PARAMETERS, out="run")
    return SimpleNamespace(
        directory=directory,
        problem=problem,
        network=network,
        onnx_file=(directory / "run/network.onnx").read_bytes(),
        trials=read_logged_trials(directory / "run"),
    )


def test_network_beats_linear_model_within_max_parameters(search):
    assert search.network.score > 0.9 and search.network.baselines["linear"] < 0.75
    assert search.network.parameters <= MAX_PARAMETERS


def test_onnx_model_reproduces_test_score(search):
    rows, session = search.network.test_rows, onnxruntime.InferenceSession(search.onnx_file)
    (probabilities,) = session.run(None, {"inputs": search.problem.onnx_inputs[rows]})
    assert (probabilities.argmax(1) == search.problem.labels[rows]).mean() == search.network.score


def test_first_iteration_skips_deepest_slots(search):
    assert all(trial["choices"]["layer 5"] == "none" for trial in search.trials[:4])


def test_resumed_search_appends_trials(search, monkeypatch):
    monkeypatch.chdir(search.directory)
    nas.design(
        *search.problem.arguments, trials=12, max_parameters=MAX_PARAMETERS, out="run", resume=True
    )
    trials = read_logged_trials("run")
    assert trials[:8] == search.trials and len(trials) == 12


@pytest.mark.extra
@pytest.mark.parametrize("method", ["controller", "random"])
def test_regression_predicts_in_units_of_target(method):
    inputs = np.random.default_rng(0).normal(size=(400, 2)).astype(np.float32)
    targets = 1000 + 50 * inputs[:, 0] * inputs[:, 1]
    network = nas.design(inputs, targets, trials=4, method=method)
    (predictions,) = onnxruntime.InferenceSession(network.onnx).run(None, {"inputs": inputs})
    assert network.measure == "r2" and network.score > 0.9
    assert abs(predictions - targets).mean() < 10
