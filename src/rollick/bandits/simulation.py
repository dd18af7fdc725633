"""Online evaluation of learners: on synthetic users, on a labeled table, or by replaying a log."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from rollick import tables
from rollick.bandits.curves import Curve, compute_curve, find_first_rows
from rollick.bandits.feature_map import iterate_chunks
from rollick.bandits.features import FeatureEncoder, match_column_names, read_frame
from rollick.bandits.learners import Learner, resolve_learner
from rollick.bandits.log import Log, validate_log
from rollick.bandits.recommender import Recommender, create_untrained
from rollick.errors import Error, validate_number

DEFAULT_STEPS = 10_000
MAX_IMPRESSIONS = 10**8
MAX_LABELS = 10_000
MIN_REPLAYED_IMPRESSIONS = 100


class Visit(NamedTuple):
    """One round of a bandit problem."""

    context: np.ndarray  # [feature]
    rewards: np.ndarray  # [item]; NaN where unobserved
    expected_rewards: np.ndarray | None  # [item]; None in replay


@dataclasses.dataclass(frozen=True)
class World:
    """A bandit environment. Create one with `made_up`, `from_labels` or `from_log`."""

    blank: Callable[[Learner, int], Recommender]  # creates an untrained recommender from a seed
    visits: Callable[[np.random.Generator], Iterator[Visit]]  # generates the rounds
    length: int | None = None  # the maximum number of visits, if finite

    @classmethod
    def made_up(cls, items: int = 20, context: int = 5, seed: int = 0) -> "World":
        """Create a synthetic environment with normal contexts and logistic click probabilities.

        Args:
            items: The number of items.
            context: The number of user features.
            seed: Seed of the true weights.

        Raises:
            Error: If an argument is out of range.
        """
        validate_number("items", items, 1, 10**5, integer=True)
        validate_number("context", context, 0, 1000, integer=True)
        validate_number("seed", seed, 0, integer=True)
        true_weights = np.random.default_rng([seed, 3]).normal(size=(items, 1 + context))
        true_weights *= [0.5] + [max(context, 1) ** -0.5] * context

        def create_recommender(learner: Learner, seed: int) -> Recommender:
            return Recommender(items, learner, context=context, seed=seed)

        def generate_visits(rng: np.random.Generator) -> Iterator[Visit]:
            while True:
                vector = np.r_[1, rng.normal(size=context)]
                probabilities = 1 / (1 + np.exp(2.5 - true_weights @ vector))
                yield Visit(vector, 1.0 * (rng.random(items) < probabilities), probabilities)

        return cls(create_recommender, generate_visits)

    @classmethod
    def from_labels(
        cls, source: Any, label: str, columns: Sequence[str] = (), as_text: Sequence[str] = ()
    ) -> "World":
        """Convert a classification table: the reward is 1 for a row's label, and otherwise 0.

        Args:
            source: Anything that `rollick.tables.read` accepts. Rows are visited in random order.
            label: The label column, whose values are the items.
            columns: The feature columns, with the wildcard `*`. Defaults to all others.
            as_text: Numeric columns to treat as categorical.

        Raises:
            Error: If the table is unreadable, or has over 10,000 labels.
        """
        table = tables.read(source, [label])
        label = table.get_column_name(label)
        labels, (label_indices,) = table.categories(label)
        validate_number("The number of labels", len(labels), 1, MAX_LABELS, integer=True)
        names = match_column_names(table, columns) or table.names
        frame = read_frame(table, [name for name in names if name and name != label], as_text)
        encoder = FeatureEncoder.from_frame(frame)

        def create_recommender(learner: Learner, seed: int) -> Recommender:
            return Recommender(labels, learner, context=encoder, seed=seed)

        def generate_visits(rng: np.random.Generator) -> Iterator[Visit]:
            encode_rows, order = encoder.bind_frame(frame), rng.permutation(len(label_indices))
            for rows in iterate_chunks(order, encoder.size + len(labels)):
                rewards = 1.0 * (label_indices[rows, None] == np.arange(len(labels)))
                yield from map(Visit, encode_rows(rows), rewards, rewards)

        return cls(create_recommender, generate_visits, len(label_indices))

    @classmethod
    def from_log(cls, log: Log) -> "World":
        """Replay a log (Li et al., 2011): a learner observes only the rewards of logged items.

        Args:
            log: Logged data, which rejection sampling first reduces to a uniform log.

        Raises:
            Error: If the log has no propensities.
        """
        validate_log(log)
        propensities = log.get_propensities()

        def create_recommender(learner: Learner, seed: int) -> Recommender:
            return create_untrained(log, learner, seed)

        def generate_visits(rng: np.random.Generator) -> Iterator[Visit]:
            rows = log.get_chronological_rows()
            rows = rows[rng.random(len(log)) * propensities[rows] < propensities.min()]
            encoder = FeatureEncoder.from_frame(log.user_features)
            encode_users = encoder.bind_frame(log.user_features)
            starts = np.flatnonzero(np.diff(log.visits[rows], prepend=-1))
            contexts = itertools.chain.from_iterable(
                encode_users(log.get_user_rows(chunk))
                for chunk in iterate_chunks(rows[starts], encoder.size)
            )
            bounds = itertools.pairwise(np.r_[starts, len(rows)])
            for context, (start, stop) in zip(contexts, bounds, strict=True):
                visit_rows, rewards = rows[start:stop], np.full(len(log.catalogue), np.nan)
                rewards[log.items[visit_rows]] = log.rewards[visit_rows]
                yield Visit(context, rewards, None)

        return cls(create_recommender, generate_visits, log.visit_count)


@dataclasses.dataclass(frozen=True)
class Simulation:
    """The result of `simulate`: the learner's rewards, its final recommender and its log."""

    rate: float  # the mean reward of the observed impressions
    regret: float | None  # cumulative, against the optimal slates; None in replay
    impressions: int  # the number of impressions whose reward was observed
    curve: Curve = dataclasses.field(repr=False)
    recommender: Recommender = dataclasses.field(repr=False)
    log: dict[str, np.ndarray] = dataclasses.field(repr=False)  # columns that `read_log` accepts

    def as_dict(self) -> dict[str, Any]:
        """Return the fields of the command's JSON output."""
        summary = {"rate": self.rate, "regret": self.regret, "impressions": self.impressions}
        return self.recommender.diagnostics() | summary | {"curve": self.curve._asdict()}

    def __str__(self) -> str:
        if self.regret is None and self.impressions < MIN_REPLAYED_IMPRESSIONS:
            return f"matched only {self.impressions} usable rows: this log cannot tell."
        regret = "" if self.regret is None else f", regret {self.regret:,.1f}"
        return (
            f"mean reward {self.rate:.4g} over {self.impressions:,} impressions{regret}, "
            f"catalogue coverage {self.curve.catalogue[-1]:.0%}."
        )


def simulate(
    world: World,
    learner: Learner | None = None,
    *,
    steps: int | None = None,
    k: int = 1,
    seed: int = 0,
) -> Simulation:
    """Run a learner online, updating it after every visit.

    Args:
        world: The bandit environment.
        learner: The algorithm. Defaults to `LinUCB()`.
        steps: The number of visits. Defaults to all of a finite `world`, and otherwise to 10,000.
        k: The slate length.
        seed: With the same seed, every learner receives the same visits.

    Returns:
        The rewards, the regret, the trained recommender and its log.

    Raises:
        Error: If an argument is invalid, or a replayed log contains none of the learner's choices.
    """
    if not isinstance(world, World):
        raise Error(f"world must be a rollick.bandits.World, not {world!r:.100}.")
    validate_number("seed", seed, 0, integer=True)
    recommender = world.blank(resolve_learner(learner), seed)
    validate_number("k", k, 1, len(recommender.items), integer=True)
    if steps is None:
        steps = world.length or DEFAULT_STEPS
    validate_number("steps", steps, 1, MAX_IMPRESSIONS // k, integer=True)
    steps = min(steps, world.length or steps)

    items: np.ndarray = np.zeros((steps, k), int)
    rewards, propensities = np.zeros((2, steps, k))
    raw_size = recommender.user_features.raw_size
    raw_contexts = np.zeros((steps, raw_size), np.float32)
    step, regret = -1, 0.0
    visits = itertools.islice(world.visits(np.random.default_rng([seed, 4])), steps)
    for step, visit in enumerate(visits):
        slate = recommender.select_slate(visit.context, k)
        indices = list(map(recommender.get_item_index, slate.items))
        items[step], rewards[step] = indices, visit.rewards[indices]
        propensities[step], raw_contexts[step] = slate.propensities, visit.context[1 : 1 + raw_size]
        for index, reward in zip(indices, rewards[step].tolist(), strict=True):
            if not math.isnan(reward):
                recommender.learner.validate_reward(reward)
                recommender.posterior.add_observation(visit.context, index, reward)
        if visit.expected_rewards is not None:
            optimal_reward = np.sort(visit.expected_rewards)[-k:].sum()
            regret += optimal_reward - visit.expected_rewards[indices].sum()

    items = items[: step + 1].ravel()
    rewards, propensities = rewards[: step + 1].ravel(), propensities[: step + 1].ravel()
    is_observed = ~np.isnan(rewards)
    if not is_observed.any():
        raise Error("The learner chose none of the logged items, so this log cannot tell.")
    visit_indices, slots = np.divmod(np.arange(len(items)), k)
    log = {
        "visit": visit_indices,
        "position": slots + 1,
        "item": np.array(recommender.items)[items],
        "propensity": propensities,
        "reward": rewards,
        **{f"x{index + 1}": raw_contexts[visit_indices, index] for index in range(raw_size)},
    }
    first_rows = find_first_rows(items, len(recommender.items))
    return Simulation(
        rate=float(rewards[is_observed].mean()),
        regret=None if visit.expected_rewards is None else float(regret),
        impressions=int(is_observed.sum()),
        curve=compute_curve(np.nan_to_num(rewards), is_observed, first_rows),
        recommender=recommender,
        log={name: column[is_observed] for name, column in log.items()},
    )
