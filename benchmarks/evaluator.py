"""The evaluator that all libraries share. Its timer is paused while a policy is evaluated."""

import fcntl
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from environments import create_env

EPISODES_PER_BATCH = 10
CONFIRMATION_BATCH_INDICES = 1, 2, 3
FIRST_SEED = 1_000_000
LOCK_PATH = Path(__file__).with_name(".lock")

MIN_INTERVAL_SECONDS = 0.1
DEFAULT_INTERVAL_FRACTION = 0.05  # of the elapsed time
INTERVAL_FRACTION_BY_ENV = {"parking-v0": 0.2}  # one evaluation takes seconds
MAX_GOAL_EPISODE_STEPS = 100  # an episode that has not reached its goal by then is a failure

# Maps a batch of observations and action masks to actions.
ActionFunction = Callable[[Any, np.ndarray | None], np.ndarray]
# Returns an action function whose recurrent state is reset.
ActionFunctionFactory = Callable[[], ActionFunction]


class TrialFinished(Exception):
    """The policy reached the target return, or the trial timed out."""


def compute_next_evaluation_time(seconds: float, interval_fraction: float) -> float:
    """Return the first time after `seconds` on a geometric grid with a minimum spacing."""
    grid_time = 0.0
    while grid_time <= seconds:
        grid_time += max(MIN_INTERVAL_SECONDS, interval_fraction * grid_time)
    return grid_time


class TrialEvaluator:
    """Evaluates a policy at fixed points of wall-clock time.

    Args:
        env_id: The environment to evaluate on.
        target: The mean return, or with goals the success rate, that ends the trial.
        start_time: The `time.monotonic` value from which time is counted.
        timeout: The trial ends at the first evaluation after this many seconds.
        lock_descriptor: A file lock that is held while the timer runs. Other work that takes the
            lock (`flock benchmarks/.lock COMMAND`) runs only while the timer is paused.
    """

    def __init__(
        self, env_id: str, target: float, start_time: float, timeout: float, lock_descriptor: int
    ):
        self.env_id = env_id
        self.target = target
        self.start_time = start_time
        self.timeout = timeout
        self.lock_descriptor = lock_descriptor
        self.next_evaluation_time = 0.0
        self.envs: list[gym.Env] = []
        self.curve: list[tuple[float, int, float]] = []  # seconds, steps, score
        self.has_reached_target = False

    def is_evaluation_due(self) -> bool:
        return time.monotonic() - self.start_time >= self.next_evaluation_time

    def evaluate_policy(self, create_action_function: ActionFunctionFactory, steps: int) -> None:
        """Append a point to `curve`, and confirm a score at the target on further episodes.

        Args:
            create_action_function: Called once for each batch of episodes.
            steps: The number of environment steps trained so far.

        Raises:
            TrialFinished: If the target is confirmed, or `timeout` has passed.
        """
        seconds = time.monotonic() - self.start_time
        fcntl.flock(self.lock_descriptor, fcntl.LOCK_UN)
        score = self._run_episodes(create_action_function(), batch_index=0)
        self.curve.append((round(seconds, 3), steps, round(score, 2)))
        if score >= self.target:
            confirmation_scores = [
                self._run_episodes(create_action_function(), batch_index)
                for batch_index in CONFIRMATION_BATCH_INDICES
            ]
            self.has_reached_target = bool(np.mean(confirmation_scores) >= self.target - 1e-9)
        if self.has_reached_target or seconds >= self.timeout:
            raise TrialFinished
        interval_fraction = INTERVAL_FRACTION_BY_ENV.get(self.env_id, DEFAULT_INTERVAL_FRACTION)
        self.next_evaluation_time = compute_next_evaluation_time(seconds, interval_fraction)
        fcntl.flock(self.lock_descriptor, fcntl.LOCK_EX)
        self.start_time = time.monotonic() - seconds

    def _run_episodes(self, select_actions: ActionFunction, batch_index: int) -> float:
        """Return the mean return of one batch of episodes, or with goals the success rate."""
        self.envs = self.envs or [create_env(self.env_id) for _ in range(EPISODES_PER_BATCH)]
        first_seed = FIRST_SEED + batch_index * EPISODES_PER_BATCH
        resets = (env.reset(seed=first_seed + index) for index, env in enumerate(self.envs))
        obs, infos = map(list, zip(*resets, strict=True))
        has_goals = isinstance(obs[0], dict)
        active_indices, total_reward, step_count = set(range(EPISODES_PER_BATCH)), 0.0, 0
        while active_indices and not (has_goals and step_count == MAX_GOAL_EPISODE_STEPS):
            masks = stack_values(infos)["action_mask"] if "action_mask" in infos[0] else None
            actions = select_actions(stack_values(obs), masks)
            step_count += 1
            for index in sorted(active_indices):
                env = self.envs[index]
                obs[index], reward, terminated, truncated, infos[index] = env.step(actions[index])
                total_reward += float(reward)
                if terminated or truncated:
                    active_indices.remove(index)
        if has_goals:
            return float(np.mean([info["is_success"] for info in infos]))
        return total_reward / EPISODES_PER_BATCH


def stack_values(values: list) -> Any:
    """Stack arrays, or dicts of arrays, along a new first axis."""
    if isinstance(values[0], dict):
        return {key: np.stack([value[key] for value in values]) for key in values[0]}
    return np.stack(values)
