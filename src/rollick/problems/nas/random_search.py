"""The baseline for weight sharing: random candidates, each trained from scratch."""

import time
from collections.abc import Callable

import numpy as np

from rollick.problems.nas.candidate_space import OptionIndices, to_candidates
from rollick.problems.nas.candidate_training import CandidateTrainer
from rollick.problems.nas.network_space import NetworkSearchSpace
from rollick.problems.nas.supernet import Supernet
from rollick.problems.nas.trial_log import SearchTrial, TrialLog

DEFAULT_TRIAL_COUNT = 10
EPOCHS_PER_TRIAL = 10


def run_random_search(
    trainer: CandidateTrainer,
    space: NetworkSearchSpace,
    log: TrialLog,
    seconds: float,
    trial_count: int | None,
    on_trial: Callable[[], object],
) -> tuple[Supernet, OptionIndices]:
    """Train random candidates, which divide the time equally.

    Args:
        trainer: Supplies the data and the random numbers.
        space: The networks to search.
        log: Receives the trials. Those that it already contains are not repeated.
        seconds: The time limit.
        trial_count: The number of candidates. The default is `DEFAULT_TRIAL_COUNT`.
        on_trial: Called after each trial.

    Returns:
        The weights of the best candidate, and that candidate. The weights are untrained if its
        trial preceded a resume.
    """
    best_supernet = untrained = Supernet(space, trainer.rng)
    deadline = time.monotonic() + seconds
    trial_count = trial_count or DEFAULT_TRIAL_COUNT
    samples = space.create_candidate_space().sample_candidates(trial_count, trainer.rng)
    for index, candidate in enumerate(to_candidates(samples)):
        if index < len(log.trials) or (log.trials and time.monotonic() > deadline):
            continue
        supernet = untrained.copy_weights()
        trial_seconds = (deadline - time.monotonic()) / (trial_count - index)
        metrics = trainer.fit_candidate(supernet, candidate, EPOCHS_PER_TRIAL, trial_seconds)
        log.append_trial(SearchTrial(candidate, metrics.score))
        if np.argmax([trial.objective for trial in log.trials]) == index:
            best_supernet = supernet
        on_trial()
    return best_supernet, max(log.trials, key=lambda trial: trial.objective).candidate
