"""Architecture search."""

import functools
import json
from collections.abc import Callable
from pathlib import Path

from jobs import Job

CHOICES = {f"layer {i}": [0, 1, 2] for i in range(8)}


def compute_score(candidate: dict[str, int]) -> float:
    return sum((i + 1) * (option == i % 3) for i, option in enumerate(candidate.values()))


def prepare_table_search(trials: int) -> list[str]:
    import itertools

    rows = itertools.product(*CHOICES.values())
    scores = {
        "".join(map(str, row)): compute_score(dict(zip(CHOICES, row, strict=True))) for row in rows
    }
    Path("scores.json").write_text(json.dumps(scores))
    return ["nas", "search", "--table=scores.json", "--maximise", f"--trials={trials}"]


def prepare_search(trials: int) -> Callable[[], object]:
    from rollick.problems import nas

    return functools.partial(nas.search, CHOICES, compute_score, trials=trials, minimise=False)


def prepare_design(rows: int) -> Callable[[], object]:
    import numpy as np

    from rollick.problems import nas

    x = np.random.default_rng(0).normal(size=(rows, 10))
    return functools.partial(nas.design, x, x[:, 0] * x[:, 1] > 0, trials=20)


JOBS = [
    Job("rollick nas search", "trials of a table", 50, prepare_table_search),
    Job("nas.search", "trials", 50, prepare_search),
    Job("nas.design", "rows", 1000, prepare_design),
]
