"""Diagnoses a run from its summary."""

import math
import statistics
from collections.abc import Iterator

from rollick.evaluation.objective import Objective
from rollick.evaluation.score import Score
from rollick.spaces.task_spec import TaskSpec
from rollick.storage.records import HistoryRow, RunSummary
from rollick.training.history import CAP_COLUMN, EVALUATION_PREFIX, TRAINING_PREFIX

WINDOW_SIZE = 3  # evaluations or rows of losses, whose median a finding rests on
COLLAPSED_CONTINUOUS_ENTROPY = -2.5  # of a normal distribution with a standard deviation of 0.02
COLLAPSED_ENTROPY_FRACTION = 0.05  # of the maximum entropy of the discrete actions
EXPLORATION_STEPS = 200_000  # after which low entropy is expected
MIN_EXPLAINED_VARIANCE = 0.05
# The curves have parted if, since evaluation peaked, training has gained the first of these
# fractions of its range, and evaluation has fallen behind it by the second.
MIN_TRAINING_GAIN, MIN_DIVERGENCE = 0.1, 0.3
BOTTLENECK_TIME_FRACTION = 0.7
FAST_SIMULATOR_STEPS_PER_SECOND = 5000  # above this, the learner would soon be the limit instead


def read_objective(summary: RunSummary) -> Objective:
    """Return the objective that `summary` records. Raise `Error` if it is invalid."""
    fields = summary.objective or {}
    return Objective.from_arguments(None, fields.get("select_by"), fields.get("constraints"))


def diagnose_run(
    summary: RunSummary, task: TaskSpec | None, is_game: bool = False
) -> Iterator[str]:
    """Yield a message for each problem found. Without `task`, entropy is not checked."""
    objective = read_objective(summary)
    column = EVALUATION_PREFIX + objective.key
    rows = [row for row in summary.history if column in row]
    rows = [row for row in rows if CAP_COLUMN not in row] or rows  # whole episodes, if any
    if summary.objective and summary.objective.get("has_eval_env"):
        yield from _diagnose_divergence(rows, objective)
    if summary.reason != "target" and not _meets_target(summary, objective):
        if task:
            yield from _diagnose_entropy(summary.losses, task)
        yield from _diagnose_critic(summary.losses)
        yield from _diagnose_scores([row[column] for row in rows], is_game, objective)
    yield from _diagnose_speed(summary)


def _diagnose_speed(summary: RunSummary) -> Iterator[str]:
    phases = "simulator", "acting", "learning"
    training_seconds = sum(summary.time_spent.get(phase, 0) for phase in phases)
    simulator_seconds = summary.time_spent.get("simulator", 0)
    if simulator_seconds > max(
        1,
        BOTTLENECK_TIME_FRACTION * training_seconds,
        summary.steps / FAST_SIMULATOR_STEPS_PER_SECOND,
    ):
        yield (
            f"The simulator is the bottleneck: it took {simulator_seconds / training_seconds:.0%} "
            f"of the time in training, at {summary.steps / simulator_seconds:,.0f} steps a second. "
            "Speed up its step(), or give it more cores."
        )


def _diagnose_entropy(losses: list[HistoryRow], task: TaskSpec) -> Iterator[str]:
    early_losses = [row for row in losses if row["steps"] <= EXPLORATION_STEPS]
    entropy = _compute_recent_median(losses, "entropy")
    early_entropy = _compute_recent_median(early_losses, "entropy")
    has_choice = task.is_action_bounded or max(task.discrete_action_sizes) > 1
    if entropy is None or early_entropy is None or not has_choice:
        return
    max_discrete_entropy = sum(map(math.log, task.discrete_action_sizes))
    threshold = (
        COLLAPSED_CONTINUOUS_ENTROPY * len(task.is_action_bounded)
        + COLLAPSED_ENTROPY_FRACTION * max_discrete_entropy
    )
    if max(entropy, early_entropy) < threshold:
        yield (
            f"Entropy collapsed, to {entropy:.2g}: the policy no longer explores. "
            "Unless its score is good, lower learning_rate or try another seed."
        )


def _diagnose_critic(losses: list[HistoryRow]) -> Iterator[str]:
    explained_variance = _compute_recent_median(losses, "explained_variance")
    if explained_variance is not None and explained_variance < MIN_EXPLAINED_VARIANCE:
        yield (
            "The value function explains nothing (its explained variance is "
            f"{explained_variance:.2f}). Unless the task is solved, the observation may lack what "
            "determines the reward."
        )


def _diagnose_divergence(rows: list[HistoryRow], objective: Objective) -> Iterator[str]:
    """Each curve is measured against its own range, since the two may differ in scale."""
    columns = TRAINING_PREFIX + objective.key, EVALUATION_PREFIX + objective.key
    rows, sign = [row for row in rows if columns[0] in row], objective.sign
    if len(rows) < WINDOW_SIZE:
        return
    train, validation = ([sign * row[column] for row in rows] for column in columns)
    tail_size = min(WINDOW_SIZE, len(rows) // 2)
    final_train, final_validation = (
        statistics.median(each[-tail_size:]) for each in (train, validation)
    )
    peak = validation.index(max(validation[:-tail_size]))
    train_gain = (final_train - train[peak]) / (max(train) - min(train) or 1)
    validation_gain = (final_validation - validation[peak]) / (
        max(validation) - min(validation) or 1
    )
    is_behind = validation_gain <= 0 and train_gain - validation_gain >= MIN_DIVERGENCE
    if train_gain >= MIN_TRAINING_GAIN and is_behind:
        yield (
            f"Training and validation part at step {rows[peak]['steps']:,.0f}. After it, the "
            f"{objective.key} went from {sign * train[peak]:.5g} to {sign * final_train:.5g} in "
            f"training, but from {sign * validation[peak]:.5g} to {sign * final_validation:.5g} on "
            "eval_env. The policy overfits the training environment: vary that more."
        )


def _diagnose_scores(scores: list[float], is_game: bool, objective: Objective) -> Iterator[str]:
    if len(scores) < 2 * WINDOW_SIZE:
        return
    score_range, sign = max(scores) - min(scores), objective.sign
    smoothed = [
        sign * statistics.median(scores[start : start + WINDOW_SIZE])
        for start in range(len(scores) - WINDOW_SIZE + 1)
    ]
    final, peak, first_half_peak = smoothed[-1], max(smoothed), max(smoothed[: len(scores) // 2])
    if is_game and final == 1:
        yield "It beats UCT every time, so the score can show no more. Matches can."
    elif is_game and not score_range:
        yield f"The score never moved from {scores[0]:.5g}. Both may be playing perfectly."
    elif not score_range:
        yield f"The score never moved from {scores[0]:.5g}. See what rollick check finds."
    elif final < peak - score_range / 2 and not objective.constraints:  # which may require it
        yield (
            f"The score {'fell' if sign > 0 else 'rose'} from {sign * peak:.5g} to "
            f"{sign * final:.5g}. "
            + ("A" if is_game else "The earlier policy is the one to use; a")
            + " lower learning_rate may prevent this."
        )
    elif final == peak and final - first_half_peak > score_range / 4:
        yield (
            f"The score was still {'rising' if sign > 0 else 'falling'}. rollick resume continues "
            "the run."
        )


def _meets_target(summary: RunSummary, objective: Objective) -> bool:
    score, target = summary.score, summary.target
    return bool(
        score and target is not None and objective.meets_value(Score.from_dict(score), target)
    )


def _compute_recent_median(losses: list[HistoryRow], name: str) -> float | None:
    values = [row[name] for row in losses[-WINDOW_SIZE:] if name in row]
    return statistics.median(values) if values else None
