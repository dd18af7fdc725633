"""When to check whether a policy has reached the target, and the sequential test that does."""

import contextlib
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rollick.evaluation import budget
from rollick.evaluation.context import SelectionContext, create_stochastic_policy
from rollick.evaluation.evaluator import EvaluationTimeout
from rollick.evaluation.objective import Feasibility, Objective
from rollick.evaluation.score import Score
from rollick.evaluation.selection_state import Candidate
from rollick.evaluation.statistics import compute_bound
from rollick.policy import Policy

ACCEPTANCE_Z_SCORE = 1.75
# Rejecting a good policy costs only the wait for the next check, so the test gives up early.
REJECTION_Z_SCORE = 0.5
FIRST_BATCH_STEPS = 600
MIN_EPISODES, MIN_CONSTRAINED_EPISODES, DEFAULT_MAX_EPISODES = 8, 16, 32
RARE_FAILURE_FRACTION = 0.04  # of the run, spent on further episodes even if all so far agree
MAX_TEST_FRACTION = 0.25  # of the training steps, if episodes are long


class TargetTest(NamedTuple):
    """Doubles the number of held-out episodes until their mean is above or below the target."""

    objective: Objective
    target: float
    first_count: int
    min_count: int  # to accept
    max_count: int

    @classmethod
    def from_costs(
        cls,
        objective: Objective,
        target: float,
        *,
        step_count: int,
        episode_length: float,
        step_cost: float,
        concurrent_count: int,
    ) -> "TargetTest":
        """Choose the episode counts.

        Args:
            objective: Defines the value of an episode, and the constraints.
            target: The value to reach, in the sign of the `select_by` quantity.
            step_count: The training steps so far.
            episode_length: The expected length of an episode.
            step_cost: The cost of an evaluation step, relative to a training step.
            concurrent_count: The number of episodes that take no longer than one.
        """
        episode_count = step_count / episode_length  # that training would have run
        floor = budget.MIN_EPISODES * budget.LONG_EPISODE_STEPS / episode_length
        max_count = max(
            min(max(4 * floor, MAX_TEST_FRACTION * episode_count), DEFAULT_MAX_EPISODES),
            min(budget.EVALUATION_FRACTION * episode_count / step_cost, budget.MAX_EPISODES),
            concurrent_count,
        )
        min_count = max(
            min(RARE_FAILURE_FRACTION * episode_count / step_cost, DEFAULT_MAX_EPISODES),
            MIN_CONSTRAINED_EPISODES if objective.constraints else MIN_EPISODES,
        )
        first_count = max(min(FIRST_BATCH_STEPS / episode_length, 16), concurrent_count)
        return cls(
            objective, target, int(first_count), int(min(min_count, max_count)), int(max_count)
        )

    def run_test(
        self, run_episodes: Callable[[range], Score], get_history_score: Callable[[], Score]
    ) -> tuple[Score, bool]:
        """Return the score on which the test ended, and whether the target is reached.

        Args:
            run_episodes: Runs held-out episodes, by their indices.
            get_history_score: Returns the score on the episodes of the history. A success needs
                that anyway, so it also counts as evidence while held-out episodes are few. It
                never rejects a policy, since the same few episodes may always be hard ones.
        """
        score = run_episodes(range(self.first_count))
        while self.is_plausible(score):
            count = len(score.returns)
            if count >= self.min_count and self._is_confirmed(score):
                return score, True
            may_pool = count < self.min_count <= count + budget.MIN_EPISODES
            if may_pool and count > 1 and self.objective.meets_value(score, self.target):
                pooled = score + get_history_score()
                if len(pooled.returns) >= self.min_count and self._is_confirmed(pooled):
                    return pooled, True
            if count >= self.max_count:
                break
            next_count = max(2 * count, budget.MIN_EPISODES)
            if count < self.min_count - budget.MIN_EPISODES < next_count:
                next_count = self.min_count - budget.MIN_EPISODES
            score += run_episodes(range(count, min(next_count, self.max_count)))
        return score, False

    def is_plausible(self, score: Score) -> bool:
        """Return whether `score` is close enough to the target to justify more episodes."""
        upper_bound = compute_bound(self.objective.get_values(score), REJECTION_Z_SCORE)
        is_violated = self.objective.compute_violation(score, -REJECTION_Z_SCORE)
        return upper_bound >= self.objective.sign * self.target and not is_violated

    def _is_confirmed(self, score: Score) -> bool:
        lower_bound = compute_bound(self.objective.get_values(score), -ACCEPTANCE_Z_SCORE)
        is_feasible = self.objective.get_feasibility(score) is Feasibility.CONFIRMED
        return lower_bound >= self.objective.sign * self.target and is_feasible


def is_target_check_due(context: SelectionContext) -> bool:
    state, step_count = context.state, context.statistics.step_count
    latest = state.latest_score
    elapsed_steps = step_count - state.last_check_step
    if context.target is None or not latest or elapsed_steps < state.min_check_interval:
        return False
    if context.has_reached_target or context.episode_cap.is_partial(latest):
        return False
    if latest.capped and context.config.shares_training_envs:
        return False  # training would never get far into an episode
    value, train_value = context.objective.get_values(latest).mean(), context.get_train_value()
    if train_value is not None:
        value = max(value, train_value)
    lowest, goal = min(state.plateau.min_return, value), context.objective.sign * context.target
    progress = (value - lowest) / (goal - lowest) if value < goal else 1
    # Acting for a batch costs about as much as one more episode.
    episode_count = create_target_test(context).first_count + 1
    cost = episode_count * context.estimate_episode_length() * context.get_step_cost(True)
    return elapsed_steps >= budget.compute_check_interval(step_count, cost, progress)


def create_target_test(context: SelectionContext) -> TargetTest:
    assert context.target is not None
    return TargetTest.from_costs(
        context.objective,
        context.target,
        step_count=context.statistics.step_count,
        episode_length=context.estimate_episode_length(),
        step_cost=context.get_step_cost(True),
        concurrent_count=context.get_concurrent_count(),
    )


def check_target(
    context: SelectionContext, policy: Policy, history_score: Score | None
) -> Score | None:
    """Test `policy`, and return its score on the history episodes if it reaches the target."""
    test, step_count = create_target_test(context), context.statistics.step_count
    context.spent_steps = 0
    latest, train_value = context.state.latest_score, context.get_train_value()
    assert latest
    modes = [policy]
    is_train_at_target = (
        train_value is not None and train_value >= test.objective.sign * test.target
    )
    if is_train_at_target or (latest.stochastic and (history_score or train_value is None)):
        modes.insert(0 if latest.stochastic else 1, create_stochastic_policy(policy))

    @functools.cache
    def get_history_score(mode: Policy) -> Score:
        is_known = history_score and history_score.stochastic == mode.stochastic
        return history_score if history_score and is_known else context.run_history_episodes(mode)

    stream, scores = context.start_seed_stream(), []
    for mode in modes:
        score, is_reached = test.run_test(
            functools.partial(context.run_episodes, mode, stream),
            functools.partial(get_history_score, mode),
        )
        if is_reached and _is_whole(context, score):
            context.update_state(
                top_candidates=(Candidate(mode, score, step_count),),
                latest_score=score,
                confirmed_target=context.target,
            )
            with contextlib.suppress(EvaluationTimeout):
                return get_history_score(mode)
            return None
        scores.append(score)
    # The checks never take more than half of the run.
    min_interval = context.spent_steps * context.get_step_cost(True)
    if context.config.shares_training_envs:
        min_interval = budget.MIN_CHECK_INTERVAL_RATIO * context.compute_spent_cost(score)
    context.update_state(last_check_step=step_count, min_check_interval=min_interval)
    if not history_score or score.capped:
        score = max(scores, key=context.objective.get_rank_key)
        context.update_state(latest_score=score, mean_episode_length=float(np.mean(score.lengths)))
    return None


def _is_whole(context: SelectionContext, score: Score) -> bool:
    """Return whether the episodes of `score` ended, or a probe suggests that they never do."""
    cap = context.episode_cap
    is_endless = cap.failed_probe_length > 0 or cap.steps >= context.get_affordable_length()
    return not score.capped or (is_endless and not cap.is_partial(score))
