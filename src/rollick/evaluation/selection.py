"""Evaluates policies during a run, selects the best, and confirms that a target is reached.

Candidates are compared on the same episode seeds, which removes most of the variance. A target is
confirmed, and the final policy chosen, on held-out episodes.
"""

import contextlib

import numpy as np

from rollick.collection.episode_statistics import EpisodeStatistics
from rollick.envs.spec import DEFAULT_MAX_EPISODE_STEPS
from rollick.evaluation import budget
from rollick.evaluation.baselines import describe_failure_to_learn
from rollick.evaluation.context import SelectionContext, SelectorConfig
from rollick.evaluation.evaluator import EvaluationTimeout, Evaluator
from rollick.evaluation.final_selection import select_final_policy
from rollick.evaluation.objective import FEASIBILITY_Z_SCORE, MISSING_VALUE, Feasibility
from rollick.evaluation.plateau import PlateauDetector
from rollick.evaluation.score import Score
from rollick.evaluation.selection_state import COMPARISON_SEED_STREAM
from rollick.evaluation.selection_state import Candidate as Candidate
from rollick.evaluation.statistics import compute_bound, subtract_pairs
from rollick.evaluation.target import (
    check_target,
    create_target_test,
    is_target_check_due,
)
from rollick.policy import Policy

TOP_CANDIDATE_COUNT = 3  # kept for the final evaluation, since the top score is biased upward
MIN_BASELINE_STEPS = 4000
OFFLINE_EPISODES = 32


class PolicySelector(SelectionContext):
    """Schedules the evaluations of one task, and keeps its best policies."""

    def __init__(self, evaluator: Evaluator, statistics: EpisodeStatistics, config: SelectorConfig):
        super().__init__(evaluator, statistics, config)
        self.patience: int | None = None
        # The policy in a resumed run's directory. It stays out of `state`, which affects training.
        self.previous_best: Candidate | None = None
        self._final_seed_stream_index = 0

    @property
    def has_plateaued(self) -> bool:
        """Neither the value of feasible policies nor a current violation improves any more."""
        state = self.state
        detectors = [
            each for each in (state.plateau, state.violation_plateau) if each.reference_score
        ]
        return bool(detectors) and all(
            detector.is_reached(self.statistics.step_count, self.patience, self.target)
            for detector in detectors
        )

    @property
    def best(self) -> Candidate | None:
        top, previous = next(iter(self.state.top_candidates), None), self.previous_best
        if not previous or self.has_reached_target:
            return top
        if (
            top
            and (previous.score.capped or top.score.capped)
            and previous.score.cap != top.score.cap
        ):
            return top if (top.score.cap or 0) > (previous.score.cap or 0) else previous
        return max(filter(None, (top, previous)), key=self.get_rank_key)

    def is_evaluation_due(self) -> bool:
        """Return whether a periodic evaluation or a check of the target is due."""
        statistics, env_count = self.statistics, len(self.evaluator.env_indices)
        if self.config.shares_training_envs and statistics.episode_count < env_count:
            length = self.evaluator.env_spec.episode_limit or self.state.max_episode_steps
            if statistics.step_count < env_count * length:
                return False
        return self._is_periodic_evaluation_due() or is_target_check_due(self)

    def evaluate_candidate(self, policy: Policy) -> Score | None:
        """Run what is due: score `policy` and rank it among the best, or test it for the target.

        Returns:
            Its score on the history episodes, which are the same throughout a run. None if it was
            only checked for the target, and fell short.

        Raises:
            EvaluationTimeout: If the evaluator's deadline passes.
            Error: If a requested key of `info` has not appeared in whole episodes.
        """
        is_check_due, self.spent_steps = is_target_check_due(self), 0
        is_periodic = self._is_periodic_evaluation_due() or not is_check_due
        probe_score = self.adjust_episode_cap(policy, is_final=False)
        if not self.config.shares_training_envs:  # or training needs as long as the probe
            self.spent_steps = 0
        if not is_periodic:
            return check_target(self, policy, None)
        candidate = self._run_periodic_evaluation(policy, probe_score)
        history_score = candidate.score.select_first_episodes(self.get_history_episode_count())
        if self.target is None or self.has_reached_target:
            return history_score
        if is_check_due or create_target_test(self).is_plausible(candidate.score):
            return check_target(self, policy, history_score) or history_score
        return history_score

    def evaluate_only_candidate(self, policy: Policy) -> Score:
        """Make a policy that is not compared with any other the best, and return its score."""
        limit = self.evaluator.env_spec.episode_limit or DEFAULT_MAX_EPISODE_STEPS
        count = max(1, min(OFFLINE_EPISODES, OFFLINE_EPISODES * DEFAULT_MAX_EPISODE_STEPS // limit))
        self.update_state(max_episode_steps=limit)
        score = self.run_episodes(policy, self._final_seed_stream_index, range(count))
        self.evaluator.validate_info_keys()
        candidate = Candidate(policy, score, self.statistics.step_count)
        self.update_state(top_candidates=(candidate,), latest_score=score)
        return score

    def select_final_policy(self, last_policy: Policy) -> Score | None:
        """Make the winner of the final evaluation the best.

        Returns:
            The score of `last_policy` on the history episodes, or None if the deadline passed
            after the selection.

        Raises:
            EvaluationTimeout: If the evaluator's deadline passes.
            Error: If a requested key of `info` has never appeared.
        """
        last, stream = select_final_policy(self, last_policy, self.previous_best)
        self.previous_best, self._final_seed_stream_index = None, stream
        if stream == COMPARISON_SEED_STREAM:
            return last.score
        with contextlib.suppress(EvaluationTimeout):
            return self.run_history_episodes(last.policy)
        return None

    def describe_failure_to_learn(self) -> str | None:
        """After the final selection: return a note if the best is no better than a baseline."""
        (best,), stream = self.state.top_candidates, self._final_seed_stream_index
        step_budget = budget.EVALUATION_FRACTION * self.statistics.step_count
        with contextlib.suppress(EvaluationTimeout):
            return describe_failure_to_learn(
                best.policy,
                best.score,
                self.objective,
                lambda policy, indices: self.run_episodes(policy, stream, indices),
                max(MIN_BASELINE_STEPS, step_budget),
                self.get_concurrent_count(),
                self.episode_cap.is_partial(best.score),
            )
        return None

    def get_best_unless_outdated(self) -> Candidate | None:
        """For a run with no final evaluation: `best`, unless training has since surpassed it."""
        best, step_count = self.best, self.statistics.step_count
        if best is None or self.has_reached_target or best.step_count == step_count:
            return best
        if self.config.has_eval_env or self.objective.constraints:
            return best
        if (train_value := self.get_train_value()) is None or best.score.capped:
            is_warm_start = not best.step_count
            return best if is_warm_start or step_count < 2 * best.step_count else None
        upper_bound = compute_bound(self.objective.get_values(best.score), 1)
        return best if train_value <= upper_bound else None

    def _is_periodic_evaluation_due(self) -> bool:
        elapsed_steps = self.statistics.step_count - self.state.last_evaluation_step
        return elapsed_steps >= self.state.evaluation_interval

    def _run_periodic_evaluation(self, policy: Policy, probe_score: Score | None) -> Candidate:
        step_count, evaluator = self.statistics.step_count, self.evaluator
        fraction = budget.MIN_INTERVAL_FRACTION
        if self.objective.constraints:
            fraction = budget.CONSTRAINED_INTERVAL_FRACTION
        min_interval = max(budget.MIN_INTERVAL_STEPS, fraction * step_count)
        # A plateau is counted in evaluations, and a constraint needs many candidates.
        is_sparse = not (self.target is None or self.patience or self.objective.constraints)
        step_fraction = budget.EVALUATION_FRACTION / self.get_step_cost(False)
        if is_sparse:
            step_fraction = budget.TARGET_EVALUATION_FRACTION / self.get_step_cost(True)
        count = self.compute_episode_count(
            min_interval * min(1, step_fraction / budget.EVALUATION_FRACTION)
        )
        count = max(count, self.get_history_episode_count())
        modes = self.evaluate_modes(policy, COMPARISON_SEED_STREAM, count, probe_score)
        score = modes[0].score
        if not score.capped or self.state.failed_probe_length >= DEFAULT_MAX_EPISODE_STEPS:
            evaluator.validate_info_keys()
        self.update_state(
            latest_score=score,
            mean_episode_length=float(np.mean(score.lengths)),
            last_evaluation_step=step_count,
            evaluation_interval=max(min_interval, self.compute_spent_cost(score) / step_fraction),
        )
        self._update_plateaus(score)
        if not self.has_reached_target:  # once it has, other tasks continue, as does this history
            for candidate in reversed(modes):
                self._insert_candidate(candidate)
        return modes[0]

    def _update_plateaus(self, score: Score) -> None:
        state, step_count = self.state, self.statistics.step_count
        values, violation = (
            self.objective.get_values(score),
            self.objective.compute_violation(score),
        )
        if values[0] == MISSING_VALUE or violation:
            violation_score = Score((-violation,), (1,), stochastic=False)
            self.update_state(
                plateau=state.plateau.skip_score(),
                violation_plateau=state.violation_plateau.add_score(
                    violation_score, step_count, None
                ),
            )
            return
        value_score = Score(
            tuple(values.tolist()), score.lengths, score.stochastic, score.capped, score.cap
        )
        plateau = state.plateau
        if plateau.reference_score and self.episode_cap.is_stale(plateau.reference_score):
            plateau = PlateauDetector()
        train_value = None if score.capped else self.get_train_value()
        self.update_state(
            plateau=plateau.add_score(value_score, step_count, train_value),
            violation_plateau=PlateauDetector(),
        )

    def _insert_candidate(self, candidate: Candidate) -> None:
        """Rank `candidate` before the first one that it matches on their common episodes."""
        objective, count = self.objective, len(candidate.score.returns)
        candidates = self.refresh_candidates(list(self.state.top_candidates), True)
        if candidates:
            candidates[0] = self.extend_score(candidates[0], COMPARISON_SEED_STREAM, count)

        def is_matched(other: Score) -> bool:
            new_key, old_key = (
                objective.get_rank_key(each)[:-1] for each in (candidate.score, other)
            )
            differences = subtract_pairs(*map(objective.get_values, (candidate.score, other)))
            return new_key > old_key or (new_key == old_key and differences.sum() >= 0)

        ranks = (index for index, other in enumerate(candidates) if is_matched(other.score))
        candidates.insert(next(ranks, len(candidates)), candidate)
        kept = candidates[:TOP_CANDIDATE_COUNT]
        if objective.constraints:
            kept += self._select_alternatives(candidates[TOP_CANDIDATE_COUNT:])
        self.update_state(top_candidates=tuple(kept), confirmed_target=None)

    def _select_alternatives(self, candidates: list[Candidate]) -> list[Candidate]:
        """Return those to keep in case held-out episodes show other costs than the few so far.

        They are the best that are not yet surely feasible, and the best with a wide margin.
        """
        objective = self.objective
        ranked = sorted(candidates, key=lambda each: self.get_rank_key(each)[-2:], reverse=True)
        uncertain = [
            each
            for each in ranked
            if objective.get_feasibility(each.score) is Feasibility.UNCERTAIN
        ]
        safe = [
            each
            for each in ranked
            if not objective.compute_violation(each.score, 2 * FEASIBILITY_Z_SCORE)
        ]
        return uncertain[:TOP_CANDIDATE_COUNT] + safe[:1]
