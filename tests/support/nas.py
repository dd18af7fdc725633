"""Search spaces and datasets for the tests of `rollick.problems.nas`."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

LETTER_CHOICES = {f"c{i}": [*"abc"] for i in range(6)}  # 729 candidates
# Each three-digit code scores its value in base 3. Two codes are absent.
TERNARY_SCORES = {np.base_repr(value, 3).zfill(3): value for value in range(2, 27)}


class DesignProblem(NamedTuple):
    arguments: tuple  # `data` and `label`, for `nas.design`
    onnx_inputs: np.ndarray
    labels: np.ndarray


def read_logged_trials(directory):
    _header, *lines = Path(directory, "trials.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def write_score_json():
    entries = {code: {"mean_acc": score} for code, score in TERNARY_SCORES.items()}
    Path("scores.json").write_text(json.dumps(entries))
    return "scores.json"


def create_xor_table(rng, row_count):
    """The label is the XOR of a numeric and a categorical column. A third has missing values."""
    x, kind = rng.normal(50, 10, row_count), rng.integers(2, size=row_count)
    noise = np.where(rng.random(row_count) < 0.2, np.nan, rng.normal(size=row_count))
    labels = (x > 50) ^ kind
    table = {"x": x, "kind": np.array(["p", "q"])[kind], "noise": noise, "y": labels}
    return DesignProblem((table, "y"), np.c_[x, kind, noise].astype(np.float32), labels)


def create_stripe_images(rng, row_count):
    """The label is the orientation of stripes with a random phase."""
    is_vertical, phase = rng.integers(2, size=(2, row_count))
    lines = np.indices((7, 9))[is_vertical] + phase[:, None, None]
    images = (lines % 2 * 150 + rng.integers(100, size=lines.shape)).astype(np.uint8)[:, None]
    np.savez("images.npz", images=images, labels=is_vertical)
    return DesignProblem(("images.npz",), images, is_vertical)
