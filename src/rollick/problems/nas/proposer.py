"""Proposing the next candidates of a black-box search."""

from collections.abc import Callable, Sequence

import numpy as np

from rollick.problems.nas.candidate_space import CandidateSpace, OptionIndices, to_candidates
from rollick.problems.nas.controller import Controller
from rollick.problems.nas.surrogate import GaussianProcessSurrogate, compute_normal_scores
from rollick.problems.nas.trial_log import SearchTrial

METHODS = "guided", "controller", "random"
RANDOM_TRIAL_COUNT = 10  # before the surrogate is first fitted
POOL_SIZE = 256  # random candidates in each iteration, and as many mutations
PARENT_COUNT = 8  # the best trials, which are mutated
SURROGATE_BATCH_SIZE = 64  # controller samples that the surrogate scores in each iteration
MIN_CONTROLLER_BATCH_SIZE = 4  # for the method "controller"
MAX_FALLBACK_POOLS = 100
UCB_STD_MULTIPLIER = 1.5
INVALID_CANDIDATE_REWARD = -3  # as a normal score


class CandidateProposer:
    """Proposes untried candidates.

    With the method "guided", the controller trains on a surrogate's predictions, which cost no
    trials. Its samples, mutations of the best trials, and random candidates are then ranked by
    their upper confidence bound (UCB).

    Args:
        method: One of `METHODS`.
        space: The search space.
        seed: Seeds the controller and the sampling.
        batch_size: The number of candidates to propose at once.
        sample_pool: Samples valid candidates, [candidate, choice], if only some are valid.
        is_valid: Whether a candidate can be scored.
    """

    def __init__(
        self,
        method: str,
        space: CandidateSpace,
        seed: int,
        batch_size: int,
        sample_pool: Callable[[np.random.Generator], np.ndarray] | None = None,
        is_valid: Callable[[OptionIndices], bool] = lambda _: True,
    ):
        self.method, self.space, self.rng = method, space, np.random.default_rng(seed)
        self.sample_pool = sample_pool or (lambda rng: space.sample_candidates(POOL_SIZE, rng))
        self.is_valid, self.batch_size = is_valid, batch_size
        if method == "controller":
            self.batch_size = max(batch_size, MIN_CONTROLLER_BATCH_SIZE)
            self.controller = Controller(space, self.batch_size, seed)
        elif method == "guided":
            self.controller = Controller(space, SURROGATE_BATCH_SIZE, seed)
        self._last_samples: list[OptionIndices] = []

    def propose_batch(self, trials: Sequence[SearchTrial]) -> list[OptionIndices]:
        """Return up to `batch_size` candidates that are not in `trials`; none if none are left."""
        scores = {trial.candidate: trial.objective for trial in trials}
        proposals = self.sample_pool(self.rng)
        if self.method == "controller":
            proposals = np.r_[self._update_and_sample_controller(scores), proposals]
        elif self.method == "guided" and len(scores) >= RANDOM_TRIAL_COUNT:
            proposals = self._rank_by_ucb(scores, proposals)
        untried = [
            candidate
            for candidate in dict.fromkeys(to_candidates(proposals))
            if candidate not in scores and self.is_valid(candidate)
        ]
        if untried:
            return untried[: self.batch_size]
        # In a nearly exhausted space, one pool is likely to miss the remaining candidates.
        for _ in range(MAX_FALLBACK_POOLS):
            for candidate in to_candidates(self.sample_pool(self.rng)):
                if candidate not in scores:
                    return [candidate]
        return []

    def _update_and_sample_controller(self, scores: dict[OptionIndices, float]) -> np.ndarray:
        if self._last_samples:
            normal_scores = compute_normal_scores(np.array(list(scores.values())))
            reward_by_candidate = dict(zip(scores, normal_scores, strict=True))
            rewards = [
                reward_by_candidate.get(candidate, INVALID_CANDIDATE_REWARD)
                for candidate in self._last_samples
            ]
            self.controller.update_policy(np.array(rewards))
        samples = self.controller.sample_candidates(self.space, self.rng)
        self._last_samples = to_candidates(samples)
        return samples

    def _rank_by_ucb(self, scores: dict[OptionIndices, float], pool: np.ndarray) -> np.ndarray:
        space = self.space
        tried, objectives = np.array(list(scores)), np.array(list(scores.values()))
        surrogate = GaussianProcessSurrogate(
            space.embed_candidates(tried), objectives, space.choice_count
        )
        mutations = self._mutate_candidates(tried[np.argsort(-objectives)[:PARENT_COUNT]])
        proposals = np.r_[self.controller.sample_candidates(space, self.rng), mutations, pool]
        mean, std = surrogate.predict_scores(space.embed_candidates(proposals))
        upper_bounds = mean + UCB_STD_MULTIPLIER * std
        self.controller.update_policy(upper_bounds[:SURROGATE_BATCH_SIZE])
        return proposals[np.argsort(-upper_bounds, kind="stable")]

    def _mutate_candidates(self, parents: np.ndarray) -> np.ndarray:
        """Return `POOL_SIZE` copies of the parents, each with at least one choice resampled."""
        choice_count, rng = self.space.choice_count, self.rng
        parents = np.resize(parents, (POOL_SIZE, choice_count))
        is_mutated = rng.random(parents.shape) < 1 / choice_count
        is_mutated[np.arange(POOL_SIZE), rng.integers(choice_count, size=POOL_SIZE)] = True
        return np.where(is_mutated, self.space.sample_candidates(POOL_SIZE, rng), parents)
