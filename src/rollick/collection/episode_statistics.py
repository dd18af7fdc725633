"""Step counts and episode returns of training."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rollick.errors import validate_number
from rollick.storage.stored_keys import from_stored_fields, get_stored_key

RECENT_EPISODE_COUNT = 16
MAX_LOGGED_EPISODES = 2000


@dataclasses.dataclass
class EpisodeStatistics:
    """The statistics of one task. Its tuples are replaced, so a shallow copy is a snapshot."""

    step_count: int = 0
    episode_count: int = 0
    max_episode_length: int = 0
    recent_returns: tuple[float, ...] = ()
    logged_episodes: tuple[tuple[int, float, float], ...] = ()  # (steps, seconds, return)
    log_stride: int = 1  # one episode in this many is logged
    recent_metrics: tuple[dict[str, float], ...] = ()  # of the episodes in `recent_returns`

    @property
    def mean_recent_return(self) -> float | None:
        returns = self.recent_returns
        return sum(returns) / len(returns) if returns else None

    @property
    def mean_recent_metrics(self) -> dict[str, float]:
        """Each metric's mean over the recent episodes that have a value for it."""
        values_by_key: dict[str, list[float]] = {}
        for metrics in self.recent_metrics:
            for key, value in metrics.items():
                values_by_key.setdefault(key, []).append(value)
        return {key: sum(values) / len(values) for key, values in values_by_key.items()}

    def add_metrics(self, metrics: Mapping[str, np.ndarray], env_fraction: float) -> None:
        """Record finished episodes' metrics, each as [episode]. NaN stands for no value."""
        window = math.ceil(env_fraction * RECENT_EPISODE_COUNT)
        rows = zip(*(values[-window:].tolist() for values in metrics.values()), strict=True)
        episodes = (
            {key: value for key, value in zip(metrics, row, strict=True) if not math.isnan(value)}
            for row in rows
        )
        self.recent_metrics = (*self.recent_metrics, *episodes)[-window:]

    def add_episodes(
        self, returns: list[float], lengths: list[int], seconds: float, env_fraction: float = 1
    ) -> None:
        """Record finished episodes.

        Args:
            returns: The returns to report, which may omit some of the episodes.
            lengths: The length of every episode.
            seconds: The run's elapsed time.
            env_fraction: The fraction of the environments whose returns are reported.
        """
        if logged := returns[-self.episode_count % self.log_stride :: self.log_stride]:
            self.logged_episodes += tuple(
                (self.step_count, round(seconds, 3), episode_return) for episode_return in logged
            )
        while len(self.logged_episodes) > MAX_LOGGED_EPISODES:
            self.logged_episodes, self.log_stride = self.logged_episodes[::2], 2 * self.log_stride
        self.episode_count += len(lengths)
        window = math.ceil(env_fraction * RECENT_EPISODE_COUNT)
        self.recent_returns = (*self.recent_returns, *returns)[-window:]
        self.max_episode_length = max(self.max_episode_length, *lengths)

    def create_history_row(self, seconds: float, eval_return: float | None) -> dict[str, Any]:
        """Return the leading columns of a row of history.csv."""
        return {
            "steps": self.step_count,
            "seconds": seconds,
            "episodes": self.episode_count,
            "train_return": self.mean_recent_return,
            "eval_return": eval_return,
        }

    def get_snapshot(self) -> "EpisodeStatistics":
        return EpisodeStatistics(**vars(self))

    def save_state(self) -> dict[str, Any]:
        return {get_stored_key(type(self), name): value for name, value in vars(self).items()}

    def load_state(self, stored_fields: dict[str, Any]) -> None:
        stored = from_stored_fields(EpisodeStatistics, {"recent_metrics": ()} | stored_fields)
        for name in "step_count", "episode_count", "max_episode_length":
            validate_number(name, getattr(stored, name), 0, integer=True)
        validate_number("log_stride", stored.log_stride, 1, integer=True)
        stored.recent_returns = tuple(map(float, stored.recent_returns))
        stored.logged_episodes = tuple(stored.logged_episodes)
        stored.recent_metrics = tuple(
            {key: float(value) for key, value in dict(metrics).items()}
            for metrics in stored.recent_metrics
        )
        vars(self).update(vars(stored))
