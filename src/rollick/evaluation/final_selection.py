"""Chooses the policy that a run keeps, if it did not reach a target."""

from typing import NamedTuple

from rollick.evaluation import budget
from rollick.evaluation.baselines import BaselinePolicy
from rollick.evaluation.context import SelectionContext
from rollick.evaluation.objective import Feasibility
from rollick.evaluation.selection_state import COMPARISON_SEED_STREAM, Candidate
from rollick.evaluation.target import MIN_CONSTRAINED_EPISODES
from rollick.policy import Policy

FINAL_INTERVAL_FRACTION = 1 / 6  # each finalist runs the episodes that this part of the run affords
HELD_OUT_ROUND_COUNT = 6  # about as many batches of episodes as a final evaluation runs
MAX_FINAL_FRACTION = 0.25  # of the training steps, for long episodes or for testing constraints
MAX_FEASIBILITY_EPISODES = 1000
# To give up on a finalist. All share their episodes, so costly ones would eliminate all at once.
VIOLATION_Z_SCORE = 2.5
# The part of its advantage over random actions that a policy must have lost on truncated episodes
# for an earlier one to be kept. What follows the truncation may have improved meanwhile.
TRUNCATED_LOSS_FRACTION = 0.25


class FinalSelection(NamedTuple):
    last: Candidate  # the policy at the end of training
    seed_stream_index: int  # of the finalists' episodes


def select_final_policy(
    context: SelectionContext, last_policy: Policy, previous_best: Candidate | None
) -> FinalSelection:
    """Compare the top candidates, `last_policy` and a resumed run's `previous_best`.

    They run held-out episodes, unless episodes are too long for that.

    Raises:
        EvaluationTimeout: If the evaluator's deadline passes.
        Error: If a requested key of `info` has never appeared.
    """
    step_count, context.spent_steps = context.statistics.step_count, 0
    probe_score = context.adjust_episode_cap(last_policy, is_final=True)
    count = context.compute_episode_count(FINAL_INTERVAL_FRACTION * step_count)
    held_out_cost = HELD_OUT_ROUND_COUNT * count * context.estimate_episode_length()
    is_held_out = (
        not context.has_long_episodes() or held_out_cost <= MAX_FINAL_FRACTION * step_count
    )
    earlier = [each for each in context.state.top_candidates if each.step_count < step_count]
    if is_held_out:
        stream = context.start_seed_stream()
        modes = context.evaluate_modes(last_policy, stream, count, is_thorough=True)
        earlier = [context.rescore_candidate(each, stream, count) for each in earlier]
    else:
        stream, count = COMPARISON_SEED_STREAM, context.get_history_episode_count()
        modes = context.evaluate_modes(last_policy, stream, count, probe_score)
        # Only a warm start, or an alternative to a violation, is worth another long episode.
        needs_alternative = not context.objective.is_feasible(modes[0].score)
        earlier = context.refresh_candidates(
            earlier, needs_alternative or any(not each.step_count for each in earlier[:1])
        )
    last = modes[0]
    if not context.episode_cap.is_partial(last.score):
        context.evaluator.validate_info_keys()
    best = _select_finalist(context, modes + earlier, stream, is_held_out)
    if best.step_count < step_count and _is_truncated_loss_small(context, last, best, stream):
        best = last
    latest_score = best.score if best.step_count == step_count else last.score
    if previous_best:
        previous = context.rescore_candidate(previous_best, stream, len(best.score.returns))
        if context.is_clearly_better(previous.score, best.score, z_score=2):
            best = previous
    context.update_state(top_candidates=(best,), latest_score=latest_score)
    return FinalSelection(last, stream)


def _select_finalist(
    context: SelectionContext, finalists: list[Candidate], stream: int, may_extend: bool
) -> Candidate:
    if context.objective.constraints and may_extend:
        finalists = _resolve_feasibility(context, finalists, stream)
    best, *others = sorted(finalists, key=context.get_rank_key, reverse=True)
    if (
        context.objective.constraints
        or not (others and may_extend)
        or best.score == others[0].score
    ):
        return best
    count = 2 * len(best.score.returns)
    pair = (context.extend_score(each, stream, count) for each in (best, others[0]))
    return max(pair, key=context.get_rank_key)


def _resolve_feasibility(
    context: SelectionContext, finalists: list[Candidate], stream: int
) -> list[Candidate]:
    """From the highest value down, add episodes until one of `finalists` is surely feasible."""
    objective, resolved = context.objective, list[Candidate]()
    length = context.estimate_episode_length()
    step_budget = max(
        MAX_FINAL_FRACTION * context.statistics.step_count / context.get_step_cost(True),
        budget.MIN_EPISODES * MIN_CONSTRAINED_EPISODES * min(length, budget.INITIAL_EPISODE_CAP),
    )
    context.spent_steps = 0
    for candidate in sorted(
        finalists, key=lambda each: context.get_rank_key(each)[-2:], reverse=True
    ):
        # Each may use a third of what is left, so that the others get their turn.
        affordable_count = (step_budget - context.spent_steps) / length / 3
        max_count = int(
            min(max(affordable_count, MIN_CONSTRAINED_EPISODES), MAX_FEASIBILITY_EPISODES)
        )
        while not objective.compute_violation(candidate.score, -VIOLATION_Z_SCORE):
            count = len(candidate.score.returns)
            is_confirmed = objective.get_feasibility(candidate.score) is Feasibility.CONFIRMED
            if count >= min(max_count, 2 * MIN_CONSTRAINED_EPISODES) and is_confirmed:
                return [*resolved, candidate]
            if count >= max_count:
                break
            candidate = context.extend_score(candidate, stream, min(2 * count, max_count))
        resolved.append(candidate)
    return resolved


def _is_truncated_loss_small(
    context: SelectionContext, last: Candidate, best: Candidate, stream: int
) -> bool:
    """Return whether `best` is only a little better, on episodes that were all truncated."""
    objective = context.objective
    *last_feasibility, last_value = objective.get_rank_key(last.score)
    *best_feasibility, best_value = objective.get_rank_key(best.score)
    is_truncated = all(each.score.capped == len(each.score.returns) for each in (last, best))
    if not is_truncated or last_feasibility < best_feasibility:
        return False
    random_score = context.run_episodes(BaselinePolicy(last.policy, None), stream, range(1))
    advantage = best_value - objective.get_values(random_score).mean()
    return bool(best_value - last_value <= TRUNCATED_LOSS_FRACTION * advantage)
