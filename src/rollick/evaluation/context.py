"""What the periodic evaluations, the target checks and the final selection of a task share."""

import dataclasses
import math
from typing import Any, NamedTuple

from rollick.collection.episode_statistics import EpisodeStatistics
from rollick.envs.protocol import CompiledEnvHandle
from rollick.envs.spec import DEFAULT_MAX_EPISODE_STEPS
from rollick.evaluation import budget
from rollick.evaluation.episode_cap import EpisodeCap
from rollick.evaluation.evaluator import Evaluator
from rollick.evaluation.objective import RETURN_KEY, Objective
from rollick.evaluation.score import Score
from rollick.evaluation.selection_state import COMPARISON_SEED_STREAM, Candidate, SelectionState
from rollick.evaluation.statistics import compute_bound, is_clearly_above
from rollick.policy import Policy


class SelectorConfig(NamedTuple):
    objective: Objective
    shares_training_envs: bool  # so that each evaluation truncates the training episodes
    has_eval_env: bool  # so that training episodes say nothing about evaluation episodes
    is_off_policy: bool  # so that a training step costs several evaluation steps


class SelectionContext:
    """Runs a task's evaluation episodes, and decides how many of them, and how long, to afford."""

    def __init__(self, evaluator: Evaluator, statistics: EpisodeStatistics, config: SelectorConfig):
        self.evaluator, self.statistics = evaluator, statistics
        self.config, self.objective = config, config.objective
        self.target: float | None = None
        self.state = SelectionState(EpisodeCap.get_initial_steps(evaluator.env_spec.episode_limit))
        self.spent_steps = 0  # in the evaluation that is in progress

    @property
    def has_reached_target(self) -> bool:
        confirmed, target = self.state.confirmed_target, self.target
        if confirmed is None or target is None:
            return False
        return self.objective.sign * (confirmed - target) >= 0

    @property
    def episode_cap(self) -> EpisodeCap:
        state = self.state
        train_length = 0 if self.config.has_eval_env else self.statistics.max_episode_length
        return EpisodeCap(
            state.max_episode_steps,
            self.evaluator.env_spec.episode_limit,
            max(train_length, state.probed_episode_length),
            state.failed_probe_length,
            knows_train_length=not self.config.has_eval_env,
        )

    def evaluate_modes(
        self,
        policy: Policy,
        seed_stream_index: int,
        episode_count: int,
        probe_score: Score | None = None,
        is_thorough: bool = False,
    ) -> list[Candidate]:
        """Return the deterministic policy, unless sampling is clearly better.

        Under constraints the other mode follows, if it was evaluated: more episodes may show that
        only one of them is feasible.
        """
        step_count, objective = self.statistics.step_count, self.objective
        score = probe_score
        if not score or episode_count > 1:
            score = self.run_episodes(policy, seed_stream_index, range(episode_count))
        modes = [Candidate(policy, score, step_count)]
        # Training samples its actions, so its episodes show when sampling is worth evaluating.
        if (train_value := self.get_train_value()) is None or score.capped:
            is_affordable = sum(score.lengths) <= budget.EVALUATION_FRACTION * step_count
            may_improve = is_thorough or is_affordable or not step_count
        else:
            may_improve = train_value > compute_bound(objective.get_values(score), 1)
        if may_improve or not objective.is_feasible(score):
            sampling = modes[0]._replace(policy=create_stochastic_policy(policy))
            modes.append(self.rescore_candidate(sampling, seed_stream_index, episode_count))
            if self.is_clearly_better(modes[1].score, score):
                modes.reverse()
        return modes if objective.constraints else modes[:1]

    def refresh_candidates(self, candidates: list[Candidate], keeps_top: bool) -> list[Candidate]:
        """Drop the candidates whose scores an earlier cap truncated, or rescore the top one."""
        is_stale = self.episode_cap.is_stale
        if keeps_top and candidates and is_stale(candidates[0].score):
            count = self.get_history_episode_count()
            top = self.rescore_candidate(candidates[0], COMPARISON_SEED_STREAM, count)
            candidates = [top, *candidates[1:]]
        return [each for each in candidates if not is_stale(each.score)]

    def get_rank_key(self, candidate: Candidate) -> tuple[float, ...]:
        """Among equal scores, the later policy is the better."""
        return *self.objective.get_rank_key(candidate.score), candidate.step_count

    def is_clearly_better(self, score: Score, other: Score, z_score: float = 1) -> bool:
        violation, other_violation = map(self.objective.compute_violation, (score, other))
        if violation != other_violation:
            return violation < other_violation
        values, other_values = map(self.objective.get_values, (score, other))
        return is_clearly_above(values, other_values, z_score)

    def adjust_episode_cap(self, policy: Policy, is_final: bool) -> Score | None:
        """Raise the cap if whole episodes have become affordable.

        Returns:
            The score of `policy` on the first comparison episode, if a probe ran it to its end.
        """
        length, probe_score = self.get_affordable_length(), None
        if is_final and self.evaluator.deadline < math.inf:  # only a few seconds are left
            length = budget.MIN_AFFORDABLE_LENGTH
        self.update_state(max_episode_steps=self.episode_cap.compute_next_steps(length))
        latest = self.state.latest_score
        is_stale = latest and self.episode_cap.is_stale(latest)
        if not is_stale and self.episode_cap.is_probe_due(latest, length, is_final):
            score = self.run_episodes(policy, COMPARISON_SEED_STREAM, range(1), length)
            if score.capped:
                self.update_state(failed_probe_length=length)
            else:
                longest = max(self.state.probed_episode_length, *score.lengths)
                self.update_state(probed_episode_length=longest)
                self.update_state(max_episode_steps=self.episode_cap.compute_next_steps(length))
                probe_score = dataclasses.replace(score, cap=self.state.max_episode_steps)
        if latest and self.episode_cap.is_stale(latest):
            self.update_state(mean_episode_length=0)
            if self.has_long_episodes():  # earlier rows of the history are not comparable anyway
                self.update_state(history_episode_count=self._get_min_episode_count())
        return probe_score

    def get_affordable_length(self) -> int:
        evaluator = self.evaluator
        # A single instance also pays for acting, which a batch would share.
        time_step_cost = max(2, len(evaluator.env_indices) * evaluator.is_synchronous)
        step_count = int(self.statistics.step_count / self.get_step_cost(False))
        length = budget.compute_affordable_length(step_count, time_step_cost)
        # A target is meant for whole episodes, as `evaluate` runs them.
        return length if self.target is None else max(length, DEFAULT_MAX_EPISODE_STEPS)

    def estimate_episode_length(self) -> float:
        cap = self.episode_cap
        return min(self.state.mean_episode_length or cap.max_length or cap.steps, cap.steps)

    def has_long_episodes(self) -> bool:
        return self._get_min_episode_count() < budget.MIN_EPISODES

    def get_history_episode_count(self) -> int:
        """Fixed at the first evaluation, to as many as stay affordable at the episode limit."""
        if not self.state.history_episode_count:
            limit = self.evaluator.env_spec.episode_limit
            count = self.compute_episode_count(budget.MIN_INTERVAL_STEPS, limit, concurrent_count=1)
            self.update_state(history_episode_count=count)
        return self.state.history_episode_count

    def compute_episode_count(
        self,
        training_steps: float,
        episode_length: int | None = None,
        concurrent_count: int | None = None,
    ) -> int:
        """Return the number of evaluation episodes that `training_steps` justify."""
        length = episode_length or self.estimate_episode_length()
        count = budget.EVALUATION_FRACTION * training_steps / length
        min_count = max(
            self._get_min_episode_count(), concurrent_count or self.get_concurrent_count()
        )
        return int(min(max(count, min_count), budget.MAX_EPISODES))

    def get_concurrent_count(self) -> int:
        evaluator = self.evaluator
        return (
            len(evaluator.env_indices) if evaluator.is_synchronous else evaluator.parallel_env_count
        )

    def get_step_cost(self, counts_updates: bool) -> float:
        """Return the cost of an evaluation step, relative to a training step."""
        if isinstance(self.evaluator.pool, CompiledEnvHandle):
            return budget.COMPILED_STEP_COST
        return budget.OFF_POLICY_STEP_COST if counts_updates and self.config.is_off_policy else 1

    def compute_spent_cost(self, score: Score) -> float:
        """Return the steps that the evaluation in progress, with `score`, took from training."""
        evaluator, cost = self.evaluator, max(self.spent_steps, sum(score.lengths))
        if evaluator.parallel_env_count > 1:  # workers are idle until the longest episode ends
            cost = max(cost, evaluator.parallel_env_count * max(score.lengths))
        if self.config.shares_training_envs:  # the training episodes need enough steps to end
            max_length = max(*score.lengths, self.statistics.max_episode_length)
            cost = max(cost, len(evaluator.env_indices) * max_length)
        return cost

    def get_train_value(self) -> float | None:
        """Return the mean value of the latest training episodes, if it is comparable to scores."""
        statistics, key = self.statistics, self.objective.key
        if self.config.has_eval_env:
            return None
        is_return = key == RETURN_KEY
        mean = (
            statistics.mean_recent_return if is_return else statistics.mean_recent_metrics.get(key)
        )
        return None if mean is None else self.objective.sign * mean

    def run_history_episodes(self, policy: Policy) -> Score:
        indices = range(self.get_history_episode_count())
        return self.run_episodes(policy, COMPARISON_SEED_STREAM, indices)

    def rescore_candidate(self, candidate: Candidate, stream: int, count: int) -> Candidate:
        return candidate._replace(score=self.run_episodes(candidate.policy, stream, range(count)))

    def extend_score(self, candidate: Candidate, stream: int, count: int) -> Candidate:
        if missing_indices := range(len(candidate.score.returns), count):
            additional = self.run_episodes(candidate.policy, stream, missing_indices)
            return candidate._replace(score=candidate.score + additional)
        return candidate

    def run_episodes(
        self, policy: Policy, stream: int, episode_indices: range, cap: int | None = None
    ) -> Score:
        limit = cap or self.state.max_episode_steps
        evaluator = dataclasses.replace(self.evaluator, max_episode_steps=limit)
        score = evaluator.run_episodes(policy, stream, episode_indices)
        self.spent_steps += sum(score.lengths)
        return score

    def start_seed_stream(self) -> int:
        self.update_state(seed_stream_index=self.state.seed_stream_index + 1)
        return self.state.seed_stream_index

    def update_state(self, **fields: Any) -> None:
        self.state = self.state._replace(**fields)

    def _get_min_episode_count(self) -> int:
        cap, latest = self.episode_cap, self.state.latest_score
        if latest and not cap.is_stale(latest):
            is_truncated = latest.capped == len(latest.returns)
        else:
            is_truncated = cap.steps != cap.declared_limit and not 0 < cap.max_length <= cap.steps
        count = budget.compute_min_episode_count(self.estimate_episode_length())
        return min(count, budget.MIN_TRUNCATED_EPISODES) if is_truncated else count


def create_stochastic_policy(policy: Policy) -> Policy:
    return Policy(policy.data._replace(stochastic=True))
