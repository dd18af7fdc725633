"""Tabular benchmarks: precomputed scores, such as those of NAS-Bench-Macro."""

import os
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rollick import tables
from rollick.errors import Error
from rollick.files import wrap_read_errors
from rollick.problems.nas.candidate_space import CandidateSpace, read_json, to_candidates
from rollick.problems.nas.proposer import POOL_SIZE
from rollick.problems.nas.trial_log import compute_fingerprint
from rollick.tables.names import normalize_name

DEFAULT_METRICS = "mean_acc", "score", "accuracy", "acc"
CODE_COLUMNS = "code", "arch", "architecture"
OTHER_RESULT_COLUMNS = "test_acc", "std", "params", "flops"  # measurements, not choices


class _ScoreTable(NamedTuple):
    choice_columns: dict[str, Any]  # by choice, the option in each row
    scores: np.ndarray  # [row]
    metric: str


class Lookup:
    """A tabular benchmark for `search`. The scores of repeated candidates are averaged.

    Args:
        source: A JSON file that maps each architecture code, with one character for each choice,
            to a score or to named scores. Or a table with a score column, and either such a `code`
            column or one column for each choice.
        metric: The name of the score. The default is `mean_acc`, `score`, `accuracy` or `acc`.
        ignore: Columns of a table that are not choices.

    Raises:
        Error: If `source` cannot be read, lacks the metric, or has a score that is not finite.
    """

    def __init__(self, source: Any, metric: str | None = None, ignore: Sequence[str] = ()):
        if isinstance(source, str | os.PathLike) and str(source).lower().endswith(".json"):
            table = _read_json_scores(source, metric)
        else:
            table = _read_table_scores(source, metric, ignore)
        self.metric = table.metric
        options, index_columns = {}, []
        for name, column in _split_codes(table.choice_columns).items():
            values, indices = np.unique(column, return_inverse=True)
            options[name] = values.tolist()
            index_columns.append(indices)
        self.choices = CandidateSpace.from_options(options)
        self.candidates, group_indices = np.unique(
            np.stack(index_columns, 1), axis=0, return_inverse=True
        )
        means = np.bincount(group_indices, table.scores) / np.bincount(group_indices)
        self.scores = dict(zip(to_candidates(self.candidates), means.tolist(), strict=True))
        self.fingerprint = compute_fingerprint(self.candidates, means)

    def score(self, chosen: dict[str, Any]) -> float:
        """Look up the score of one candidate.

        Args:
            chosen: The selected option of each choice, by name.

        Returns:
            Its score in the table.
        """
        options = self.choices.options
        return self.scores[tuple(values.index(chosen[name]) for name, values in options.items())]

    def sample_candidates(self, rng: np.random.Generator) -> np.ndarray:
        """Sample up to `POOL_SIZE` distinct candidates of the table, [candidate, choice]."""
        count = len(self.candidates)
        return self.candidates[rng.choice(count, min(POOL_SIZE, count), replace=False)]

    def baselines(self, trials: int, sign: int) -> dict[str, float]:
        """Compute the exact expected result of random search, and the optimum.

        Args:
            trials: The number of candidates that random search draws, without replacement.
            sign: 1 to maximize the score, or -1 to minimize it.

        Returns:
            The two scores, by name.
        """
        objectives = np.sort(sign * np.array(list(self.scores.values())))[::-1]
        # Element k is the probability that none of the best k + 1 candidates is drawn.
        miss_probabilities = (1 - trials / np.arange(len(objectives), 0, -1)).clip(0).cumprod()
        expected_best = -np.diff(miss_probabilities, prepend=1) @ objectives
        return {
            "random search": sign * float(expected_best),
            "best in the table": sign * float(objectives[0]),
        }


def _split_codes(columns: dict[str, Any]) -> dict[str, Any]:
    """Split a sole column of equally long codes, such as "012" or "0-1-2", into one per layer."""
    name, codes = next(iter(columns.items()))
    if len(columns) > 1 or normalize_name(name) not in CODE_COLUMNS:
        return columns
    rows = [code.split("-") if "-" in code else list(code) for code in map(str, codes)]
    if len({len(row) for row in rows}) != 1:
        return columns
    return {f"layer {i}": list(column) for i, column in enumerate(zip(*rows, strict=True), 1)}


def _read_json_scores(path: Any, metric: str | None) -> _ScoreTable:
    entries = read_json(path)
    hint = 'Use JSON such as {"0120": {"mean_acc": 92.1}}, and name the metric.'
    with wrap_read_errors(path, hint):
        codes, values = list(entries), list(entries.values())
        if isinstance(values[0], Mapping):
            available = (name for name in DEFAULT_METRICS if name in values[0])
            metric = metric or next(available, DEFAULT_METRICS[0])
            values = [entry[metric] for entry in values]
        if [] in values:
            raise Error(f"the list of scores of {codes[values.index([])]} is empty.")
        scores = np.array(
            [
                statistics.fmean(map(float, value)) if isinstance(value, list) else float(value)
                for value in values
            ]
        )
        if not np.isfinite(scores).all():
            raise Error(f"the score of {codes[np.isfinite(scores).argmin()]} is not finite.")
    return _ScoreTable({"code": codes}, scores, metric or "score")


def _read_table_scores(source: Any, metric: str | None, ignore: Sequence[str]) -> _ScoreTable:
    table = tables.read(source, [metric] if metric else [], maybe=() if metric else DEFAULT_METRICS)
    metric = table.get_column_title(metric or table.find_column(*DEFAULT_METRICS) or "score")
    result_columns = [name for name in (*DEFAULT_METRICS, *OTHER_RESULT_COLUMNS) if name in table]
    excluded = {metric, *map(table.get_column_title, (*result_columns, *ignore))}
    choice_names = [name for name in table.header if name and name not in excluded]
    if not choice_names:
        table.raise_error(f"it needs a column for each choice, in addition to {metric}.")
    columns = {name: _read_options(table, name) for name in choice_names}
    return _ScoreTable(columns, table.numbers(metric)[0], metric)


def _read_options(table: tables.Table, name: str) -> Any:
    if normalize_name(name) in CODE_COLUMNS or not table.is_numeric(name):
        return table.text(name)
    (values,) = table.numbers(name, gaps=True)
    if np.isnan(values).any():  # "none" among numbers is an option, not a missing value
        return table.text(name)
    return values if (values % 1).any() else values.astype(int)
