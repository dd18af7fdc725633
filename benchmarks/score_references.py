"""The scores that normalize a task's return: a random policy's, and a reference's."""

import itertools
import statistics
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import gymnasium as gym

EVALUATION_SEED = 12345  # not used in training or in policy selection
TUNING_SEED, TUNING_EPISODE_COUNT = 0, 10
MIN_RANDOM_EPISODE_COUNT = 20

Controller = Callable[[Any], Any]  # from an observation to an action, for one episode
Reference = Callable[["ScoreTask"], tuple[float, str]]  # returns a score and its source


class ScoreTask(NamedTuple):
    steps: int  # the training budget
    reference: Reference
    create_env: Callable[[], gym.Env] | None = None  # None for a Gymnasium id
    episode_count: int = 50
    max_episode_steps: int | None = None  # in evaluation, if the environment has no limit
    name: str = ""  # its key in `TASKS`, which `scores.py` fills in

    def open_env(self) -> gym.Env:
        env = self.create_env() if self.create_env else gym.make(self.name)
        limit = self.max_episode_steps
        return gym.wrappers.TimeLimit(env, limit) if limit else env


def measure_return(
    env: gym.Env, create_controller: Callable[[], Controller], first_seed: int, episode_count: int
) -> float:
    """Return the mean return of a new controller in each of `episode_count` episodes."""
    returns = []
    for seed in range(first_seed, first_seed + episode_count):
        (obs, _), controller = env.reset(seed=seed), create_controller()
        total_reward, is_done = 0.0, False
        while not is_done:
            obs, reward, terminated, truncated, _ = env.step(controller(obs))
            total_reward, is_done = total_reward + float(reward), terminated or truncated
        returns.append(total_reward)
    return round(statistics.fmean(returns), 4)


def measure_random_return(task: ScoreTask) -> float:
    """Return the score of uniformly random actions."""
    env, episode_count = task.open_env(), max(task.episode_count, MIN_RANDOM_EPISODE_COUNT)
    env.action_space.seed(EVALUATION_SEED)
    return measure_return(
        env, lambda: lambda _: env.action_space.sample(), EVALUATION_SEED, episode_count
    )


def cite_score(score: float, source: str) -> Reference:
    """Return the reference for a published `score`."""
    return lambda _: (score, source)


def compute_optimal_return(task: ScoreTask) -> tuple[float, str]:
    """Return the optimal expected return of a toy-text task within its time limit."""
    import rollick

    env = task.open_env()
    horizon = task.max_episode_steps or env.spec.max_episode_steps
    values = rollick.MDP.from_gymnasium(task.name).solve(horizon=horizon).values
    probabilities = env.unwrapped.initial_state_distrib
    optimum = sum(weight * values[state] for state, weight in enumerate(probabilities) if weight)
    return round(float(optimum), 4), "The exact optimum, by backward induction"


def tune_controller(
    description: str, create_controller: Callable[..., Controller], *grid: Iterable[float]
) -> Reference:
    """Return the reference that is the best `create_controller(env, *parameters)` in `grid`."""

    def measure_best_controller(task: ScoreTask) -> tuple[float, str]:
        env, tuning_episode_count = task.open_env(), min(task.episode_count, TUNING_EPISODE_COUNT)

        def measure_parameters(parameters: tuple, *episodes: int) -> float:
            return measure_return(env, lambda: create_controller(env, *parameters), *episodes)

        best = max(
            itertools.product(*grid),
            key=lambda each: measure_parameters(each, TUNING_SEED, tuning_episode_count),
        )
        score = measure_parameters(best, EVALUATION_SEED, task.episode_count)
        return score, f"{description} {', '.join(map(str, best))}, the best of a grid search"

    return measure_best_controller
