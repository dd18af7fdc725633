"""How much evaluation a run can afford. Costs are in steps, so that nothing depends on timing."""

import math

EVALUATION_FRACTION = 0.1  # evaluation steps for each training step
TARGET_EVALUATION_FRACTION = 0.025  # the same, while target checks decide when the run ends
MIN_INTERVAL_STEPS = 2000  # between evaluations
MIN_INTERVAL_FRACTION = 0.15  # of the training steps so far
CONSTRAINED_INTERVAL_FRACTION = 0.05  # the same, since only some policies are feasible
MIN_EPISODES, MAX_EPISODES = 4, 200
MIN_TRUNCATED_EPISODES = 2
LONG_EPISODE_STEPS = 2000  # with longer episodes, an evaluation may have fewer than MIN_EPISODES

# Of an evaluation step, relative to a training step with its updates.
COMPILED_STEP_COST, OFF_POLICY_STEP_COST = 0.2, 0.25

INITIAL_EPISODE_CAP = 1000  # until whole episodes are known to be affordable
MIN_AFFORDABLE_LENGTH = 4000
AFFORDABLE_LENGTH_FRACTION = 0.25  # of the training steps, for one episode

CHECK_HORIZON_FRACTION = 0.1  # the expected further steps, relative, once scores are at the target
MAX_CHECK_INTERVAL_FRACTION = 0.5  # of the training steps so far
MIN_CHECK_INTERVAL_RATIO = 2.5  # to the cost of a check


def compute_affordable_length(step_count: int, time_step_cost: int) -> int:
    """Return the longest evaluation episode, if each of its steps costs `time_step_cost` steps."""
    return max(MIN_AFFORDABLE_LENGTH, int(AFFORDABLE_LENGTH_FRACTION * step_count / time_step_cost))


def compute_min_episode_count(episode_length: float) -> int:
    """Return `MIN_EPISODES`, or fewer for long episodes, since whole ones matter more than many."""
    return int(min(max(MIN_EPISODES * LONG_EPISODE_STEPS / episode_length, 1), MIN_EPISODES))


def compute_check_interval(step_count: int, check_cost: float, progress: float) -> float:
    """Return the training steps between two target checks.

    If the target is first met at a rate of h per step, checks every I steps take `check_cost` / I
    of the run and delay its end by I / 2, and the sum is least at sqrt(2 * check_cost / h). The
    rate is modeled as `progress` ** 4 / (`CHECK_HORIZON_FRACTION` * `step_count`).

    Args:
        step_count: The training steps so far.
        check_cost: The cost of a check that fails at once, in training steps.
        progress: From 0 at the lowest score so far to 1 at the target.
    """
    optimum = math.sqrt(2 * check_cost * CHECK_HORIZON_FRACTION * step_count)
    interval = min(
        optimum / min(max(progress, 0.01), 1) ** 2, MAX_CHECK_INTERVAL_FRACTION * step_count
    )
    return max(interval, MIN_CHECK_INTERVAL_RATIO * check_cost)
