"""Assertions, callbacks and patches for the tests of training runs."""

import json
from pathlib import Path

import jax
import numpy as np

from rollick.training import seed_batches
from support.helpers import are_weights_equal


def assert_runs_match(resumed_run, uninterrupted_run):
    """Assert that resuming changed nothing, except that it may have kept a better policy."""
    assert are_weights_equal(resumed_run.last, uninterrupted_run.last)
    assert resumed_run.steps == uninterrupted_run.steps
    assert resumed_run.score.mean >= uninterrupted_run.score.mean
    assert (
        are_weights_equal(resumed_run.policy, uninterrupted_run.policy)
        or resumed_run.score != uninterrupted_run.score
    )
    assert _drop_seconds(resumed_run.history) == _drop_seconds(uninterrupted_run.history)
    assert not any("Resumed" in note for note in resumed_run.notes)


def assert_weights_close(actual_policy, expected_policy, **tolerances):
    """Apply `np.testing.assert_allclose` to each pair of weight arrays."""
    actual_leaves = jax.tree.leaves(actual_policy.data.weights)
    expected_leaves = jax.tree.leaves(expected_policy.data.weights)
    for actual, expected in zip(actual_leaves, expected_leaves, strict=True):
        np.testing.assert_allclose(actual, expected, **tolerances)


def create_interrupt_callback(predicate):
    """Return an `on_progress` callback that raises `KeyboardInterrupt` if `predicate(progress)`."""

    def raise_interrupt(progress):
        if predicate(progress):
            raise KeyboardInterrupt

    return raise_interrupt


def get_shared_layers(policy):
    """Return the weights that `transfer` copies and `freeze` keeps constant."""
    weights = policy.data.weights
    hidden_layers = [network.hidden_layers for network in (weights.actor, *weights.critics)]
    return hidden_layers, weights.trunk.traced_encoder, weights.trunk.recurrent_cell


def read_run_summary(run_directory):
    """Return the contents of the run's record.json."""
    return json.loads(Path(run_directory, "record.json").read_text())


def use_single_seed_batch(monkeypatch):
    """Train all seeds in one batch, as on an accelerator, whatever the number of CPU cores."""

    def compute_batch_layout(seed_count, stop_together):
        return seed_batches.BatchLayout(batch_size=seed_count, thread_count=1)

    monkeypatch.setattr(seed_batches, "compute_batch_layout", compute_batch_layout)


def _drop_seconds(history):
    return [{key: value for key, value in row.items() if key != "seconds"} for row in history]
