"""Architecture search with weight sharing (ENAS, arXiv 1802.03268)."""

import concurrent.futures
import functools
import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from rollick.files import wrap_read_errors
from rollick.problems.nas.candidate_space import OptionIndices, to_candidates
from rollick.problems.nas.candidate_training import (
    LEARNING_RATE,
    WARMUP_STEPS,
    CandidateMetrics,
    CandidateTrainer,
)
from rollick.problems.nas.controller import Controller
from rollick.problems.nas.network_space import NetworkSearchSpace
from rollick.problems.nas.supernet import LayerState, Supernet
from rollick.problems.nas.trial_log import RESUME_HINT, SearchTrial, TrialLog
from rollick.storage import model_file, tensor_file
from rollick.system import get_cpu_count

SUPERNET_FILE = "supernet.safetensors"
SEARCH_EPOCHS = 40
CANDIDATES_PER_ITERATION = 4
STEPS_PER_CANDIDATE = 8
REWARD_ROW_COUNT = 128  # validation rows in each iteration
FINAL_CANDIDATE_COUNT, FINAL_ROW_COUNT = 8, 1500
CHECKPOINT_INTERVAL_SECONDS = 10


class WeightSharingSearch:
    """In each iteration, the controller's samples train the supernet and are evaluated with it.

    Args:
        trainer: Supplies the data and the random numbers.
        space: The networks to search.
        log: Receives the trials. If its directory has a checkpoint, the search resumes from it.
        seed: Seeds the controller.
    """

    def __init__(
        self, trainer: CandidateTrainer, space: NetworkSearchSpace, log: TrialLog, seed: int
    ):
        self.trainer, self.space, self.log = trainer, space, log
        self.supernet = Supernet(space, trainer.rng)
        self.controller = Controller(space.create_candidate_space(), CANDIDATES_PER_ITERATION, seed)
        self.elapsed_seconds, self.iteration_count = 0.0, 0
        self._checkpoint_path = log.directory / SUPERNET_FILE if log.directory else None
        if self._checkpoint_path and self._checkpoint_path.exists():
            self._load_checkpoint(self._checkpoint_path)

    def find_best_candidate(
        self, seconds: float, trial_count: int | None, on_trial: Callable[[], object]
    ) -> OptionIndices:
        """Search until either limit is reached. The permitted depth grows during the first half.

        Args:
            seconds: The time limit, including the time before a resume.
            trial_count: The trial limit, likewise. The default corresponds to `SEARCH_EPOCHS`.
            on_trial: Called after each trial.

        Returns:
            The best of the most recently sampled candidates, on the validation set.
        """
        trial_count = trial_count or self.trainer.count_steps(SEARCH_EPOCHS) // STEPS_PER_CANDIDATE
        max_iterations = math.ceil(trial_count / CANDIDATES_PER_ITERATION)
        start_time = time.monotonic() - self.elapsed_seconds
        next_checkpoint_seconds = self.elapsed_seconds + CHECKPOINT_INTERVAL_SECONDS

        def get_progress() -> float:
            return max(self.iteration_count / max_iterations, self.elapsed_seconds / seconds)

        thread_count = min(get_cpu_count(), CANDIDATES_PER_ITERATION)
        with concurrent.futures.ThreadPoolExecutor(thread_count) as pool:
            try:
                while (progress := get_progress()) < 1:
                    self._run_iteration(pool, min(2 * progress, 1), on_trial)
                    self.iteration_count += 1
                    self.elapsed_seconds = time.monotonic() - start_time
                    if self.elapsed_seconds > next_checkpoint_seconds:
                        self._save_checkpoint()
                        next_checkpoint_seconds = self.elapsed_seconds + CHECKPOINT_INTERVAL_SECONDS
            finally:
                self._save_checkpoint()
            newest_first = dict.fromkeys(trial.candidate for trial in reversed(self.log.trials))
            candidates = list(newest_first)[:FINAL_CANDIDATE_COUNT]
            rows = self.trainer.split.validation[:FINAL_ROW_COUNT]
            results = self._evaluate_candidates(pool, candidates, rows)
        return candidates[np.argmax([metrics.selection_score for metrics in results])]

    def _run_iteration(
        self,
        pool: concurrent.futures.Executor,
        depth_fraction: float,
        on_trial: Callable[[], object],
    ) -> None:
        trainer, space = self.trainer, self.space.create_candidate_space(depth_fraction)
        candidates = to_candidates(self.controller.sample_candidates(space, trainer.rng))
        first_step = 1 + self.iteration_count * CANDIDATES_PER_ITERATION * STEPS_PER_CANDIDATE
        for step, candidate in enumerate(candidates * STEPS_PER_CANDIDATE, first_step):
            learning_rate = LEARNING_RATE * min(step / WARMUP_STEPS, 1)
            trainer.train_step(self.supernet, candidate, learning_rate)
        rows = trainer.rng.permutation(trainer.split.validation)[:REWARD_ROW_COUNT]
        results = self._evaluate_candidates(pool, candidates, rows)
        for candidate, metrics in zip(candidates, results, strict=True):
            self.log.append_trial(SearchTrial(candidate, metrics.score))
            on_trial()
        # The rows and the weights change between iterations, so only relative losses are rewarded.
        losses = np.array([metrics.loss for metrics in results])
        self.controller.update_policy(losses.mean() - losses)

    def _evaluate_candidates(
        self, pool: concurrent.futures.Executor, candidates: list[OptionIndices], rows: np.ndarray
    ) -> list[CandidateMetrics]:
        evaluate = functools.partial(self.trainer.evaluate_candidate, self.supernet, rows=rows)
        return list(pool.map(evaluate, candidates))

    def _get_checkpoint_tree(self) -> tuple:
        """The file's keys are positional, so layer states are stored as plain tuples."""
        controller_state = self.controller.state._replace(hyperparameters=None)  # never stored
        return list(map(tuple, self.supernet.layer_states.values())), controller_state

    def _save_checkpoint(self) -> None:
        if self._checkpoint_path and self.iteration_count:
            header = {"seconds": self.elapsed_seconds, "rounds": self.iteration_count}
            arrays = tensor_file.flatten_tree(self._get_checkpoint_tree())
            model_file.write_model_file(self._checkpoint_path, "supernet", header, arrays)

    def _load_checkpoint(self, path: Path) -> None:
        with wrap_read_errors(path, RESUME_HINT):
            header, arrays = model_file.read_model_file(path, "supernet")
            tensor_file.verify_checksum(header, arrays)
            states, controller_state = tensor_file.restore_tree(self._get_checkpoint_tree(), arrays)
            self.controller.state = controller_state._replace(
                hyperparameters=self.controller.state.hyperparameters
            )
            self.supernet.layer_states = {
                key: LayerState(*state)
                for key, state in zip(self.supernet.layer_states, states, strict=True)
            }
            self.elapsed_seconds = float(header["seconds"])
            self.iteration_count = int(header["rounds"])
