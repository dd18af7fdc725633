"""Black-box optimization over discrete choices."""

import dataclasses
import functools
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rollick.distributed.cluster import ClusterConfig
from rollick.distributed.jobs import JobFailedError, create_executor
from rollick.errors import Error, validate_choice, validate_number
from rollick.problems.nas.candidate_space import CandidateSpace
from rollick.problems.nas.direction import is_metric_minimized, validate_maximized_objective
from rollick.problems.nas.lookup import Lookup
from rollick.problems.nas.proposer import METHODS, RANDOM_TRIAL_COUNT, CandidateProposer
from rollick.problems.nas.trial_log import MAX_TRIALS, SearchTrial, TrialLog, open_trial_log


@dataclasses.dataclass(frozen=True)
class Found:
    """The result of `search`."""

    best: float  # the best score
    choices: dict[str, Any]  # the options of the best trial, by choice
    scores: list[float] = dataclasses.field(repr=False)  # of each trial; NaN if it failed
    baselines: dict[str, float]  # reference scores, by name
    direction: str = "maximize"  # or "minimize"


def search(
    choices: Mapping[str, Sequence[Any]] | str | os.PathLike[str] | Lookup,
    score: Callable[[dict[str, Any]], float] | None = None,
    *,
    trials: int = 100,
    seconds: float | None = None,
    minimise: bool | None = None,
    method: str = "guided",
    workers: int | None = None,
    cluster: str | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    on_trial: Callable[[], object] = lambda: None,
) -> Found:
    """Search for the best combination of options. No candidate is evaluated twice.

    Args:
        choices: The options of each choice by its name, a JSON file of them, or a `Lookup`.
        score: The objective function, from a dict of selected options to a number. A trial fails
            if it raises or returns a value that is not finite. A `Lookup` needs none.
        trials: The total number of trials, including those before a resume.
        seconds: No trial starts after this time.
        minimise: Whether a lower score is better. By default, this is inferred from the name of a
            `Lookup`'s metric, and a function is maximized.
        method: "guided" (Bayesian optimization with a controller), "controller" or "random".
        workers: The number of Ray workers that call `score`.
        cluster: The address of their Ray cluster.
        seed: Seeds the proposals.
        out: The output directory, for the trial log.
        resume: Whether to continue the search in `out`.
        on_trial: Called after each new trial.

    Returns:
        The best trial, and the scores of all trials.

    Raises:
        Error: If an argument is invalid, or the first ten trials all fail. Also if `minimise` is
            None, and the metric's name is unknown or the function's name suggests minimizing.
    """
    validate_number("trials", trials, 1, MAX_TRIALS, integer=True)
    cluster_config = ClusterConfig.from_arguments(workers, cluster)
    validate_number("seed", seed, 0, 2**63 - 1, integer=True)
    if seconds is not None:
        validate_number("seconds", seconds, 0)
    validate_choice("method", method, *METHODS)
    deadline = math.inf if seconds is None else time.monotonic() + seconds
    batch_size = workers or 1

    if isinstance(choices, Lookup):
        if minimise is None:
            minimise = is_metric_minimized(choices.metric)
        table, space, score, cluster_config = choices, choices.choices, choices.score, None
        proposer = CandidateProposer(
            method, space, seed, batch_size, choices.sample_candidates, choices.scores.__contains__
        )
    elif callable(score):
        if minimise is None:
            validate_maximized_objective(score)
        table, space = None, CandidateSpace.from_options(choices)
        proposer = CandidateProposer(method, space, seed, batch_size)
    else:
        raise Error(f"score must be a function from the choices to a number, not {score!r:.100}.")

    sign = -1 if minimise else 1
    settings = {"table": table.fingerprint if table else None, "method": method, "seed": seed}
    with (
        open_trial_log(out, resume, space, sign, **settings) as log,
        create_executor(functools.partial(_evaluate_candidate, score), cluster_config) as submit,
    ):
        # A resumed search replays its logged trials through the proposer, which restores its state.
        trial_count = 0
        while trial_count < trials and (batch := proposer.propose_batch(log.trials[:trial_count])):
            logged = {trial.candidate for trial in log.trials}
            replayed_count = min(len(batch), len(log.trials) - trial_count)
            max_new_count = max(0, min(len(batch), trials - trial_count) - replayed_count)
            candidates = [candidate for candidate in batch if candidate not in logged]
            candidates = candidates[:max_new_count]
            if candidates and log.trials and time.monotonic() > deadline:
                break
            # Without workers, submission stays lazy: each trial is logged before the next starts.
            jobs = map(submit, map(space.decode_candidate, candidates))
            for candidate, job in zip(
                candidates, list(jobs) if cluster_config else jobs, strict=True
            ):
                try:
                    value, error = job.result()
                except JobFailedError as failure:
                    value, error = math.nan, str(failure)
                log.append_trial(SearchTrial(candidate, sign * value, error))
                on_trial()
            trial_count += replayed_count + len(candidates)
            if trial_count >= RANDOM_TRIAL_COUNT and all(trial.error for trial in log.trials):
                break
        return _summarize_search(log, table)


def _evaluate_candidate(
    score: Callable[..., Any], options: dict[str, Any]
) -> tuple[float, str | None]:
    """Return the score and None, or NaN and an error message."""
    try:
        value = float(score(options))
    except (Exception, SystemExit) as error:
        return math.nan, f"{type(error).__name__}: {error}"
    return (value, None) if math.isfinite(value) else (math.nan, f"The score is {value}.")


def _summarize_search(log: TrialLog, table: Lookup | None) -> Found:
    objectives = np.array([trial.objective for trial in log.trials])
    if np.isnan(objectives).all():
        first_error = log.trials[0].error
        log.trials = []  # the log is then deleted, so that the directory can be reused
        raise Error(f"All {len(objectives)} trials failed. The first: {first_error}")
    baselines, initial_objectives = {}, objectives[:RANDOM_TRIAL_COUNT]
    if table:
        baselines = table.baselines(len(objectives), log.sign)
    elif not np.isnan(initial_objectives).all():
        name = f"best of the first {len(initial_objectives)}, at random"
        baselines = {name: log.sign * float(np.nanmax(initial_objectives))}
    best = log.trials[np.nanargmax(objectives)]
    return Found(
        best=log.sign * best.objective,
        choices=log.space.decode_candidate(best.candidate),
        scores=(log.sign * objectives).tolist(),
        baselines=baselines,
        direction="maximize" if log.sign > 0 else "minimize",
    )
