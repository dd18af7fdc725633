"""Tests whether a policy is any better than random actions, or than a constant one."""

from collections.abc import Callable, Iterator

import jax
import numpy as np

from rollick.evaluation.budget import LONG_EPISODE_STEPS
from rollick.evaluation.objective import Objective
from rollick.evaluation.score import Score
from rollick.evaluation.statistics import is_clearly_above
from rollick.policy import Policy

MAX_CONSTANT_COUNT = 16
SATURATING_NOISE = 10  # takes a continuous action to its bound, or selects a discrete one
INITIAL_EPISODES, MAX_EPISODES = 2, 32
EARLY_Z_SCORE, FINAL_Z_SCORE = 2.5, 1.3


class BaselinePolicy(Policy):
    """A policy whose actor outputs zeros, so that the noise alone determines its actions.

    It therefore respects action masks, and runs in code that is already compiled.
    """

    def __init__(self, template: Policy, constant_noise: np.ndarray | None):
        """Without `constant_noise`, of shape [noise_size], the actions are random."""
        weights = template.data.weights
        actor = weights.actor._replace(heads=jax.tree.map(np.zeros_like, weights.actor.heads))
        super().__init__(
            template.data._replace(
                weights=weights._replace(actor=actor), stochastic=constant_noise is None
            )
        )
        self._constant_noise = constant_noise

    @property
    def description(self) -> str:
        return "random actions" if self.stochastic else "a constant action"

    def draw_action_noise(self, rng: np.random.Generator, row_count: int) -> np.ndarray:
        if self._constant_noise is None:
            return super().draw_action_noise(rng, row_count)
        return np.tile(self._constant_noise, (row_count, 1))


def iterate_baselines(template: Policy) -> Iterator[BaselinePolicy]:
    """Yield random actions, the central or first action, the bounds and the other discrete ones."""
    task = template.data.model.tasks[0]
    continuous_size = len(task.is_action_bounded)
    action_count = max(task.discrete_action_sizes, default=1)
    yield BaselinePolicy(template, None)
    yield BaselinePolicy(template, np.zeros(task.noise_size, np.float32))
    for sign in (-1, 1) if any(task.is_action_bounded) else ():
        noise = np.zeros(task.noise_size, np.float32)
        noise[:continuous_size] = sign * SATURATING_NOISE * np.array(task.is_action_bounded)
        yield BaselinePolicy(template, noise)
    for action in range(1, min(action_count, MAX_CONSTANT_COUNT)):
        noise = np.zeros(task.noise_size, np.float32)
        noise[continuous_size + action :: action_count] = SATURATING_NOISE
        yield BaselinePolicy(template, noise)


def describe_failure_to_learn(
    policy: Policy,
    score: Score,
    objective: Objective,
    run_episodes: Callable[[Policy, range], Score],
    step_budget: float,
    concurrent_count: int,
    is_partial: bool,
) -> str | None:
    """Return a note if `policy` is not clearly better than one of the baselines.

    Args:
        policy: The policy that the run keeps.
        score: Its score.
        objective: Defines what is better. A baseline that violates a constraint is not.
        run_episodes: Runs episodes of `score`, by their indices.
        step_budget: No further baseline is begun once it would exceed this many steps.
        concurrent_count: The number of episodes that take no longer than one.
        is_partial: Whether `score` covers only the beginning of longer episodes, for which a
            constant action may well be optimal.
    """
    values, episode_length = objective.get_values(score), float(np.mean(score.lengths))
    max_count = min(len(values), MAX_EPISODES)
    initial_count = min(max(INITIAL_EPISODES, concurrent_count), max_count)
    for index, baseline in enumerate(iterate_baselines(policy)):
        other = run_episodes(baseline, range(initial_count))
        while True:
            count, other_values = len(other.returns), objective.get_values(other)
            is_final = count == max_count or 2 * sum(other.lengths) > step_budget
            is_worse = is_clearly_above(
                values, other_values, FINAL_Z_SCORE if is_final else EARLY_Z_SCORE
            ) or (objective.is_feasible(score) and not objective.is_feasible(other))
            if is_worse or is_final:
                break
            other += run_episodes(baseline, range(count, min(2 * count, max_count)))
        if not is_worse:
            own_value = objective.get_value(score.select_first_episodes(count))
            other_value = objective.get_value(other)
            is_higher = objective.sign * (own_value - other_value) > 0
            episodes = f"the same {count} episode{'s' * (count > 1)}"
            if score.capped:
                episodes += f", truncated at {score.cap:,} steps"
            return (
                f"The policy has not learned: it is no better than {baseline.description}"
                f"{', within the noise' * is_higher}. On {episodes}, its mean {objective.key} is "
                f"{own_value:.5g}, against {other_value:.5g}."
            )
        step_budget -= sum(other.lengths)
        # The first constant action is the most telling, so ordinary episodes always include it.
        is_required = not index and episode_length <= LONG_EPISODE_STEPS
        if is_partial or not (is_required or step_budget >= initial_count * episode_length):
            break
    return None
