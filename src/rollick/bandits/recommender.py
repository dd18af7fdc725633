"""`Recommender`: selects slates, and learns from online feedback and from logs."""

import numbers
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rollick.bandits.feature_map import ContextEncoder, FeatureMap
from rollick.bandits.features import FeatureEncoder, Frame, convert_records
from rollick.bandits.fingerprints import MAX_FINGERPRINTS, LogFingerprint, match_fingerprints
from rollick.bandits.learners import Learner, resolve_learner
from rollick.bandits.log import MAX_ITEMS, Log, validate_log
from rollick.bandits.model_file import RecommenderData, read_recommender, write_recommender
from rollick.bandits.overlap import RowHashes, find_overlap, hash_rows
from rollick.errors import Error, validate_number
from rollick.files import to_path, wrap_read_errors
from rollick.storage import model_file
from rollick.storage.tensor_file import get_validated_array

PROPENSITY_SAMPLE_COUNT = 64  # posterior samples per slate; the first is the slate itself
MAX_HASHED_ROWS = 2**26  # over all logs but the latest; a row takes 8 to 20 bytes

Item = str | int


class Slate(NamedTuple):
    """The recommended items, and the propensities to log with them."""

    items: list[Item]  # in descending order of score
    propensities: list[float]  # the probability of each item in its slot


class Recommender:
    """A contextual bandit policy that learns from feedback. It is not thread-safe.

    Args:
        items: A count, a list of names, or a dict from each name to its features (a sequence of
            numbers, or a dict of named values).
        learner: The algorithm. Defaults to `LinUCB()`.
        context: The number of numeric user features.
        seed: Seed of the exploration. With None, each process explores independently.

    Raises:
        Error: If an argument is invalid, or the model is too large.
    """

    def __init__(
        self,
        items: int | Iterable[Item] | Mapping[Item, Any],
        learner: Learner | None = None,
        *,
        context: int | FeatureEncoder = 0,
        seed: int | None = None,
    ):
        if isinstance(items, numbers.Integral):
            validate_number("items", items, 1, MAX_ITEMS, integer=True)
            items = range(items)
        if not isinstance(context, FeatureEncoder):
            validate_number("context", context, 0, integer=True)
            context = FeatureEncoder(raw_size=context)
        features_by_item = _normalize_items(items)
        item_features = _infer_encoder(list(features_by_item.values()))
        self._initialize_state(resolve_learner(learner), context, item_features, seed)
        self.add_items(features_by_item)
        validate_number("The number of items", len(self.items), 1, MAX_ITEMS, integer=True)

    def _initialize_state(
        self,
        learner: Learner,
        user_features: FeatureEncoder,
        item_features: FeatureEncoder,
        seed: int | None,
    ) -> None:
        _validate_seed(seed)
        self.learner, self.user_features, self.item_features = learner, user_features, item_features
        self.items = list[Item]()
        self.item_indices = dict[str, int]()  # by `str(item)`, since logs name items by text
        feature_map = FeatureMap(user_features.size, np.zeros((0, item_features.size)))
        self.posterior = learner.create_posterior(feature_map)
        self.rng = np.random.default_rng(seed)
        self.fingerprints = list[LogFingerprint]()
        self.row_hashes = list[RowHashes]()  # of the rows learned from each log
        self.columns = dict[str, str]()  # of the latest log, by role
        self.rewarded = tuple[str, ...]()

    def __repr__(self) -> str:
        return f"<Recommender of {len(self.items):,} items, by {self.learner}>"

    def diagnostics(self) -> dict[str, Any]:
        """Return the number and mean of the observed rewards, and the learner's diagnostics."""
        count, mean, _ = self.posterior.moments.tolist()
        return {"impressions": int(count), "mean_reward": mean} | self.posterior.get_diagnostics()

    def recommend(
        self, user: Any = None, k: int = 1, *, among: Iterable[Item] | None = None
    ) -> Slate:
        """Select the top `k` items for a user.

        Args:
            user: The user's features: `context` numbers, or a dict if the model has named features.
            k: The slate length.
            among: The candidate items. Defaults to all items.

        Returns:
            The items and their propensities.

        Raises:
            Error: If `user` or `k` is invalid, or a candidate is unknown.
        """
        context = self.user_features.encode_features(user)
        return self.select_slate(context, k, self.get_candidate_indices(among))

    def update(self, user: Any, rewards: Mapping[Item, float]) -> None:
        """Learn from the feedback of one user.

        Args:
            user: The user's features, as for `recommend`.
            rewards: The observed reward of each item. An omitted item is unobserved, not 0.

        Raises:
            Error: If `user`, an item or a reward is invalid. The model is then unchanged.
        """
        if not isinstance(rewards, Mapping):
            raise Error(f"rewards must be a dict by item, as in {{item: 1}}, not {rewards!r:.100}.")
        context, observations = self.user_features.encode_features(user), []
        for item, reward in rewards.items():
            self.learner.validate_reward(reward)
            observations.append((self.get_item_index(item), float(reward)))
        for item_index, reward in observations:
            self.posterior.add_observation(context, item_index, reward)

    def add_items(self, items: Iterable[Item] | Mapping[Item, Any]) -> None:
        """Add items to the catalog, or replace the features of existing ones.

        Args:
            items: Names, or a dict from each name to its features.

        Raises:
            Error: If the features are invalid, or the model becomes too large.
        """
        features_by_item = _normalize_items(items)
        vectors = list(map(self.item_features.encode_features, features_by_item.values()))
        shape = -1, self.item_features.size
        self.set_item_vectors(list(features_by_item), np.reshape(vectors, shape))

    def learn(self, log: Log) -> int:
        """Learn from the rows of `log` that the model has not been trained on.

        Returns:
            The number of new rows.

        Raises:
            Error: If `log` lacks one of the model's features, or has an invalid reward.
        """
        validate_log(log)
        rows = np.flatnonzero(~self.find_training_rows(log)).astype(np.int32)
        if len(rows):
            self.learn_rows(log, rows)
            self._record_training_rows(log, rows)
            self.columns, self.rewarded = log.columns, log.rewarded
        return len(rows)

    def save(self, path: str | os.PathLike[str], *, replace: bool = False) -> None:
        """Write the model to the file `path`, which contains no code and which `load` reads.

        Args:
            path: The file to write.
            replace: Whether to replace a file of another kind. A recommender is always replaced.

        Raises:
            Error: If the learner is not a built-in one, or the file cannot be written.
        """
        data = RecommenderData(
            learner=self.learner,
            user_features=self.user_features,
            item_features=self.item_features,
            items=self.items,
            item_vectors=self.posterior.feature_map.item_vectors,
            posterior_arrays=self.posterior.save_state(),
            fingerprints=self.fingerprints,
            row_hashes=self.row_hashes,
            columns=self.columns,
            rewarded=self.rewarded,
        )
        write_recommender(model_file.validate_save_path(path, "recommender", replace), data)

    # The remaining methods are internal to this package.

    @classmethod
    def create_empty(
        cls,
        learner: Learner,
        user_features: FeatureEncoder,
        item_features: FeatureEncoder,
        seed: int | None,
    ) -> "Recommender":
        """Return a recommender with no items."""
        recommender = cls.__new__(cls)
        recommender._initialize_state(learner, user_features, item_features, seed)
        return recommender

    def get_item_index(self, item: Item) -> int:
        """Return the index of `item`, or raise `Error` if it is unknown."""
        index = self.item_indices.get(str(item))
        if index is None:
            raise Error(f"There is no item {item!r:.100}. Pass it to add_items first.")
        return index

    def get_candidate_indices(self, items: Iterable[Item] | None) -> np.ndarray | None:
        """Return the indices of the distinct `items`, or None for None."""
        if items is None:
            return None
        return np.fromiter(map(self.get_item_index, _normalize_items(items)), int)

    def select_slate(
        self, context: np.ndarray, k: int, candidates: np.ndarray | None = None
    ) -> Slate:
        """Implement `recommend` for an encoded `context` and the item indices `candidates`."""
        candidate_count = len(self.items if candidates is None else candidates)
        epsilon = self.learner.epsilon
        if not (type(k) is int and 0 < k <= candidate_count):
            validate_number("k", k, 1, candidate_count, integer=True)
        scores = self.learner.score_items(
            self.posterior, context[None], self.rng, PROPENSITY_SAMPLE_COUNT
        )[0]
        rankings = find_top_k(scores if candidates is None else scores[:, candidates], k)
        is_random = self.rng.random() < epsilon
        selected = self.rng.choice(candidate_count, k, replace=False) if is_random else rankings[0]
        # The samples are exchangeable, so given all of them these frequencies are exact.
        if is_random or len(rankings) > 1:
            frequencies = (rankings == selected).mean(0).tolist()
        else:
            frequencies = [1] * k
        indices = selected if candidates is None else candidates[selected]
        return Slate(
            [self.items[index] for index in indices.tolist()],
            [(1 - epsilon) * frequency + epsilon / candidate_count for frequency in frequencies],
        )

    def find_training_rows(self, log: Log) -> np.ndarray:
        """Return a mask of the rows of `log` that the model has been trained on."""
        is_matched = match_fingerprints(log, self.fingerprints)
        if self.row_hashes and not is_matched.all():
            is_matched |= find_overlap(self._hash_rows(log), self.row_hashes, is_matched)
        return is_matched

    def learn_rows(self, log: Log, rows: np.ndarray) -> None:
        """Learn from the row indices `rows` of `log`, without recording a fingerprint."""
        encode_contexts = self.create_context_encoder(log)
        for reward in log.rewards.min(), log.rewards.max():
            self.learner.validate_reward(reward.item())
        self.import_items(log.catalogue, log.item_features)
        items = self.map_catalog(log)[log.items]
        self.posterior.add_batch(encode_contexts, rows, items, log.rewards)

    def create_context_encoder(self, log: Log) -> ContextEncoder:
        """Return a function from row indices of `log` to context vectors."""
        encode_users = self.user_features.bind_frame(log.user_features)
        return lambda rows: encode_users(log.get_user_rows(rows))

    def map_catalog(self, log: Log) -> np.ndarray:
        """Return the model's index of each item in `log.catalogue`, or -1 if it is unknown."""
        return np.array([self.item_indices.get(name, -1) for name in log.catalogue], np.int32)

    def import_items(self, names: list[str], frame: Frame) -> None:
        """Add or update the items of a table. A known item whose row is empty is unchanged."""
        has_features = np.zeros(len(names), bool)
        for column in frame.values():
            has_features |= column.get_presence_mask()
        rows = np.flatnonzero(has_features | [name not in self.item_indices for name in names])
        if len(rows):
            vectors = self.item_features.bind_frame(frame)(rows)
            self.set_item_vectors([names[row] for row in rows], vectors)

    def set_item_vectors(self, names: list[Any], vectors: np.ndarray) -> None:
        """Assign `vectors` [item, feature] to `names`, appending unknown names to the catalog."""
        new_names = [name for name in names if str(name) not in self.item_indices]
        item_count = len(self.items) + len(new_names)
        validate_number("The number of items", item_count, 0, MAX_ITEMS, integer=True)
        item_indices = self.item_indices | {
            str(name): index for index, name in enumerate(new_names, len(self.items))
        }
        feature_map = self.posterior.feature_map
        new_vectors = np.zeros((len(new_names), vectors.shape[1]))
        item_vectors = np.concatenate([feature_map.item_vectors, new_vectors])
        item_vectors[[item_indices[str(name)] for name in names]] = vectors
        self.posterior.resize_catalog(feature_map._replace(item_vectors=item_vectors))
        self.items, self.item_indices = self.items + new_names, item_indices

    def _hash_rows(self, log: Log) -> RowHashes:
        return hash_rows(log, self.create_context_encoder(log), self.user_features.size)

    def _record_training_rows(self, log: Log, rows: np.ndarray) -> None:
        self.fingerprints = [*self.fingerprints, LogFingerprint.from_log(log)][-MAX_FINGERPRINTS:]
        earlier_logs = self.row_hashes[1 - MAX_FINGERPRINTS :]
        while sum(len(hashes["item"]) for hashes in earlier_logs) > MAX_HASHED_ROWS:
            del earlier_logs[0]
        new_hashes = {name: hashes[rows] for name, hashes in self._hash_rows(log).items()}
        self.row_hashes = [*earlier_logs, new_hashes]


def fit(log: Log, learner: Learner | None = None, *, seed: int | None = None) -> Recommender:
    """Train a new recommender on all rows of a log.

    Args:
        log: Supplies the items, the features and the feedback.
        learner: The algorithm. Defaults to `LinUCB()`.
        seed: Seed of the exploration. With None, each process explores independently.

    Returns:
        The trained recommender.

    Raises:
        Error: If an argument is invalid, or the model is too large.
    """
    recommender = create_untrained(log, resolve_learner(learner), seed)
    recommender.learn(log)
    return recommender


def load(path: str | os.PathLike[str], *, seed: int | None = None) -> Recommender:
    """Load a recommender.

    Args:
        path: A file that `Recommender.save` wrote.
        seed: Seed of the exploration. With None, each process explores independently.

    Returns:
        The recommender, which can continue learning.

    Raises:
        Error: If the file is unreadable, corrupt or of another kind.
    """
    _validate_seed(seed)
    path = to_path(path)
    with wrap_read_errors(path, "Pass a complete file that Recommender.save wrote."):
        data = read_recommender(path)
        recommender = Recommender.create_empty(
            data.learner, data.user_features, data.item_features, seed
        )
        recommender.set_item_vectors(data.items, data.item_vectors)
        posterior = recommender.posterior
        arrays = {
            key: get_validated_array(key, getattr(posterior, name), data.posterior_arrays)
            for name, key in posterior.stored_keys.items()
        }
        posterior.load_state(arrays)
    recommender.fingerprints, recommender.row_hashes = data.fingerprints, data.row_hashes
    recommender.columns, recommender.rewarded = data.columns, data.rewarded
    return recommender


def create_untrained(log: Log, learner: Learner, seed: int | None) -> Recommender:
    """Return a recommender with the items and feature encodings of `log`, but no feedback."""
    validate_log(log)
    user_features = FeatureEncoder.from_frame(log.user_features)
    item_features = FeatureEncoder.from_frame(log.item_features)
    recommender = Recommender.create_empty(learner, user_features, item_features, seed)
    recommender.import_items(log.catalogue, log.item_features)
    return recommender


def find_top_k(scores: np.ndarray, k: int) -> np.ndarray:
    """Return the indices of the `k` highest `scores` [..., item] in descending order: [..., k]."""
    if k == 1:
        return scores.argmax(-1, keepdims=True)
    indices = np.sort(np.argpartition(-scores, k - 1)[..., :k])
    order = np.argsort(-np.take_along_axis(scores, indices, -1), stable=True)
    return np.take_along_axis(indices, order, -1)


def _validate_seed(seed: int | None) -> None:
    if seed is not None:
        validate_number("seed", seed, 0, integer=True)


def _normalize_items(items: Any) -> dict[Item, Any]:
    """Return features (or None) by name. Names with the same text, such as 1 and "1", merge."""
    if isinstance(items, str) or not isinstance(items, Iterable):
        raise Error(f"items must be a list of names or a dict of features, not {items!r:.100}.")
    pairs = items.items() if isinstance(items, Mapping) else ((name, None) for name in items)
    pair_by_text: dict[str, tuple[Item, Any]] = {}
    for name, features in pairs:
        if isinstance(name, bool) or not isinstance(name, str | numbers.Integral):
            raise Error(f"An item name must be a string or an integer, not {name!r:.100}.")
        pair_by_text[str(name)] = str(name) if isinstance(name, str) else int(name), features
    return dict(pair_by_text.values())


def _infer_encoder(item_features: list[Any]) -> FeatureEncoder:
    if item_features and all(isinstance(features, Mapping) for features in item_features):
        return FeatureEncoder.from_frame(convert_records(item_features))
    has_vectors = item_features and hasattr(item_features[0], "__len__")
    return FeatureEncoder(raw_size=len(item_features[0]) if has_vectors else 0)
