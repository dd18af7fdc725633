"""Comparisons, subprocess calls and file utilities that tests of any package use."""

import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from rollick.types import Transition

TESTS_DIRECTORY = Path(__file__).parents[1]


def mark_extra(*values, **options):
    """Return a `pytest.param` that only `make test-all` runs."""
    return pytest.param(*values, marks=pytest.mark.extra, **options)


def are_trees_equal(first_tree, second_tree):
    """Return whether the corresponding leaves of two pytrees are exactly equal."""
    leaf_pairs = zip(jax.tree.leaves(first_tree), jax.tree.leaves(second_tree), strict=True)
    return all(np.array_equal(*leaf_pair) for leaf_pair in leaf_pairs)


def are_weights_equal(first_policy, second_policy):
    """Return whether two policies have exactly equal weights."""
    return are_trees_equal(first_policy.data.weights, second_policy.data.weights)


def run_command(*arguments, **options):
    """Run `rollick` with `arguments` in a subprocess. `options` are those of `run_python`."""
    return run_python("-m", "rollick", *arguments, **options)


def read_files(directory):
    """Return the contents of every file under `directory`, by path."""
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def edit_json(path, **changes):
    """Set top-level keys of the JSON object in the file at `path`."""
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


def run_python(*arguments, status=0, **options):
    """Run the interpreter, assert that it exits with `status`, and return the completed process.

    `options` are passed to `subprocess.run`.
    """
    process = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
        **options,
    )
    assert process.returncode == status, process.stdout + process.stderr
    return process


def create_rollout(rewards, terminated=(), truncated=(), first=0):
    """Return a rollout of one environment, in which each observation is its step index.

    Args:
        rewards: The reward of each step.
        terminated: The indices of the steps that terminate an episode.
        truncated: The indices of the steps that truncate an episode.
        first: The index of the first step.
    """
    step_indices = np.arange(first, first + len(rewards))[:, None]
    obs, reward = step_indices[..., None].astype(np.float32), np.float32(rewards)[:, None]
    end_flags = np.isin(step_indices, terminated), np.isin(step_indices, truncated)
    return Transition(obs, obs, reward, reward, obs + 0.5, *end_flags, 0 * step_indices)
