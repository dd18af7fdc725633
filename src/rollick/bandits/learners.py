"""The bandit algorithms. Each is a frozen configuration that scores items from a posterior."""

import abc
import dataclasses
import math
from typing import Any, ClassVar

import numpy as np

from rollick.bandits.feature_map import FeatureMap
from rollick.bandits.linear import RidgePosterior
from rollick.bandits.posterior import RewardStatistics
from rollick.errors import Error
from rollick.settings import Settings, setting

# The default `noise`, as multiples of `_compute_noise_scale`. The values that the regret bounds
# require explore far too long.
UCB_NOISE_FACTOR, THOMPSON_NOISE_FACTOR = 0.7, 1.0
_NUMBER_TYPES = int, float, np.integer, np.floating, np.bool_


@dataclasses.dataclass(frozen=True, kw_only=True)
class Learner(Settings, abc.ABC):
    """A rule for scoring items, mixed with uniform exploration."""

    name: ClassVar[str]
    is_sampling: ClassVar[bool] = False
    is_contextual: ClassVar[bool] = True
    reward_range: ClassVar[tuple[float, float]] = (-1e15, 1e15)

    epsilon: float = setting(0.002, 0, 1)  # the probability of a uniformly random slate

    def create_posterior(self, feature_map: FeatureMap) -> RewardStatistics:
        """Return the learner's state before any observation."""
        return RewardStatistics(feature_map)

    def validate_reward(self, reward: Any) -> None:
        """Raise `Error` unless `reward` is a number in `reward_range`."""
        low, high = self.reward_range
        if not (isinstance(reward, _NUMBER_TYPES) and low <= reward <= high):
            is_restricted = self.reward_range != Learner.reward_range
            advice = " Use a linear learner for other rewards." if is_restricted else ""
            raise Error(
                f"A reward must be a number from {low:g} to {high:g}, not {reward!r:.100}.{advice}"
            )

    @abc.abstractmethod
    def score_items(
        self, posterior: Any, contexts: np.ndarray, rng: np.random.Generator, sample_count: int
    ) -> np.ndarray:
        """Return the scores by which items are ranked, shape [context, sample, item].

        Args:
            posterior: The result of `create_posterior`, after any updates.
            contexts: Shape [context, feature].
            rng: Source of posterior samples.
            sample_count: Number of posterior samples. A deterministic learner returns one.
        """


@dataclasses.dataclass(frozen=True, kw_only=True)
class LinearLearner(Learner):
    """A learner whose reward model is Bayesian ridge regression."""

    regulariser: float | None = setting(None, 1e-6, 1e12)  # the L2 penalty; None tunes it

    def create_posterior(self, feature_map: FeatureMap) -> RidgePosterior:
        return RidgePosterior(feature_map, self.regulariser)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LinUCB(LinearLearner):
    """Ranks by the upper confidence bound of a ridge regression.

    The confidence radius is that of Abbasi-Yadkori, Pál and Szepesvári (2011), theorem 2.
    """

    name = "linucb"
    noise: float | None = setting(None, 0, 1e15)  # the sub-Gaussian scale of the reward noise
    delta: float = setting(0.05, 1e-300, 1)  # the failure probability of the confidence set
    bound: float = setting(0, 0, 1e15)  # an upper bound on the norm of the true weights

    def compute_radius(self, posterior: RidgePosterior) -> np.ndarray:
        """Return the confidence radius, shape [block]."""
        noise = self.noise
        if noise is None:
            noise = UCB_NOISE_FACTOR * _compute_noise_scale(posterior)
        noise_term = noise * np.sqrt(abs(posterior.log_det_ratios - 2 * math.log(self.delta)))
        return noise_term + (self.bound and self.bound * math.sqrt(posterior.penalties.max()))

    def score_items(
        self, posterior: Any, contexts: np.ndarray, rng: np.random.Generator, sample_count: int
    ) -> np.ndarray:
        bonus = self.compute_radius(posterior) * posterior.predict_stds(contexts)
        return (posterior.predict_means(contexts) + bonus)[:, None]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Thompson(LinearLearner):
    """Linear Thompson sampling (Agrawal and Goyal, 2013): ranks by a posterior sample."""

    name, is_sampling = "thompson", True
    noise: float | None = setting(None, 0, 1e15)  # the standard deviation of the reward noise

    def score_items(
        self, posterior: Any, contexts: np.ndarray, rng: np.random.Generator, sample_count: int
    ) -> np.ndarray:
        noise = self.noise
        if noise is None:
            noise = THOMPSON_NOISE_FACTOR * _compute_noise_scale(posterior)
        deviations = posterior.sample_deviations(contexts, rng, sample_count)
        return posterior.predict_means(contexts)[:, None] + noise * deviations


@dataclasses.dataclass(frozen=True, kw_only=True)
class LogisticThompson(Learner):
    """Thompson sampling with Bayesian logistic regression. Rewards must be in [0, 1]."""

    name, is_sampling, reward_range = "logistic", True, (0, 1)
    regulariser: float = setting(1, 1e-6, 1e12)  # the precision of the Gaussian prior
    chains: int = setting(16, 8, 1024, whole=True)  # the number of HMC chains

    def create_posterior(self, feature_map: FeatureMap) -> RewardStatistics:
        from rollick.bandits.logistic import LogisticPosterior

        return LogisticPosterior(feature_map, self.regulariser, self.chains)

    def score_items(
        self, posterior: Any, contexts: np.ndarray, rng: np.random.Generator, sample_count: int
    ) -> np.ndarray:
        return posterior.sample_logits(contexts, rng, sample_count)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EpsilonGreedy(LinearLearner):
    """Ranks by the mean of a ridge regression, and explores only with random slates."""

    name = "greedy"
    epsilon: float = setting(0.1, 0, 1)

    def score_items(
        self, posterior: Any, contexts: np.ndarray, rng: np.random.Generator, sample_count: int
    ) -> np.ndarray:
        return posterior.predict_means(contexts)[:, None]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Popular(Learner):
    """Ranks by each item's total reward, ignoring the context."""

    name, is_contextual = "popular", False

    def score_items(
        self, posterior: Any, contexts: np.ndarray, rng: np.random.Generator, sample_count: int
    ) -> np.ndarray:
        return np.tile(posterior.item_rewards, (len(contexts), 1, 1))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Random(Popular):
    """The uniform policy: every slate is uniformly random."""

    name = "random"
    epsilon: float = setting(1, 1, 1)


LEARNERS: dict[str, type[Learner]] = {
    learner_class.name: learner_class
    for learner_class in (LinUCB, Thompson, LogisticThompson, EpsilonGreedy, Popular, Random)
}


def resolve_learner(learner: Learner | None) -> Learner:
    """Return `learner`, or `LinUCB()` for None. Raise `Error` for any other type."""
    if not isinstance(learner, Learner | None):
        raise Error(
            f"learner must be an instance such as rollick.bandits.LinUCB(), not {learner!r:.100}."
        )
    return learner or LinUCB()


def _compute_noise_scale(posterior: RidgePosterior) -> float:
    """Decreases with the context size, since diverse contexts explore implicitly."""
    return posterior.reward_std * posterior.feature_map.context_size**-0.4
