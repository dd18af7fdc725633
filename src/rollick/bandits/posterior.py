"""Reward statistics that every learner maintains. The regression posteriors extend them."""

import math
from typing import Any, ClassVar

import numpy as np

from rollick.bandits.feature_map import ContextEncoder, FeatureMap, pad_rows

Arrays = dict[str, np.ndarray]


class RewardStatistics:
    """The total reward of each item, and the running mean and variance of all rewards.

    Args:
        feature_map: Defines the items and the model inputs.
    """

    # Attribute name -> array key in model files. The keys are part of the file format.
    stored_keys: ClassVar[dict[str, str]] = {"item_rewards": "earned", "moments": "totals"}

    def __init__(self, feature_map: FeatureMap):
        self.feature_map = feature_map
        self.item_rewards = np.zeros(feature_map.item_count)
        self.moments = np.zeros(3)  # reward count, mean, and sum of squared deviations

    @property
    def reward_count(self) -> float:
        """The number of observed rewards."""
        return self.moments[0]

    @property
    def reward_mean(self) -> float:
        """The mean of the observed rewards."""
        return self.moments[1]

    @property
    def reward_std(self) -> float:
        """The standard deviation of the observed rewards, or 1 while all are equal."""
        count, _, sum_of_squares = self.moments.tolist()
        return math.sqrt(sum_of_squares / count) if sum_of_squares > 0 else 1.0

    def get_diagnostics(self) -> dict[str, Any]:
        """Return the model-specific entries of `Recommender.diagnostics`."""
        return {}

    def resize_catalog(self, feature_map: FeatureMap) -> None:
        """Switch to `feature_map`, whose items begin with the current ones."""
        self.feature_map = feature_map
        self.item_rewards = pad_rows(self.item_rewards, feature_map.item_count)

    def add_observation(self, context: np.ndarray, item: int, reward: float) -> None:
        """Update with the `reward` of item index `item` for a `context` of shape [feature]."""
        self.item_rewards[item] += reward
        self._merge_moments(1, reward, 0)

    def add_batch(
        self,
        encode_contexts: ContextEncoder,
        rows: np.ndarray,
        items: np.ndarray,
        rewards: np.ndarray,
    ) -> None:
        """Update with several rows of a log.

        Args:
            encode_contexts: Maps row indices to context vectors.
            rows: Indices of the rows to learn from.
            items: Item index of every row of the log.
            rewards: Reward of every row of the log.
        """
        batch = rewards[rows]
        self.item_rewards += np.bincount(items[rows], batch, len(self.item_rewards))
        sum_of_squares = batch.var(dtype=float) * len(batch)
        self._merge_moments(len(batch), batch.mean(dtype=float), sum_of_squares)

    def save_state(self) -> Arrays:
        """Return the arrays to store, by their keys in model files."""
        return {key: getattr(self, name) for name, key in self.stored_keys.items()}

    def load_state(self, arrays: Arrays) -> None:
        """Restore the result of `save_state`."""
        for name, key in self.stored_keys.items():
            setattr(self, name, arrays[key].copy())

    def _merge_moments(self, count: int, mean: float, sum_of_squares: float) -> None:
        old_count, old_mean, old_sum_of_squares = self.moments.tolist()
        fraction, delta = count / (old_count + count), mean - old_mean
        sum_of_squares += old_sum_of_squares + delta**2 * old_count * fraction
        self.moments[:] = old_count + count, old_mean + fraction * delta, sum_of_squares
