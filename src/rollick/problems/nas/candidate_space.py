"""A discrete search space: named choices, each with a list of options."""

import json
import math
import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rollick.errors import Error, validate_number
from rollick.files import to_path, validate_input_file, wrap_read_errors

MAX_CHOICES, MAX_OPTIONS = 200, 500
MAX_JSON_BYTES = 2**28

OptionIndices = tuple[int, ...]  # a candidate: the index of one option for each choice


class CandidateSpace(NamedTuple):
    """The options of each choice, with an optional budget on their total cost."""

    options: dict[str, list[Any]]
    costs: np.ndarray  # [choice, option]; infinite for padding and for unavailable options
    budget: float = math.inf  # every choice has an option of cost 0, so it can always be met

    @classmethod
    def from_options(
        cls, options: Mapping[str, Sequence[Any]] | str | os.PathLike[str]
    ) -> "CandidateSpace":
        """Create a space with no budget.

        Args:
            options: The options of each choice by its name, or a JSON file of them.

        Raises:
            Error: If `options` is malformed, or exceeds `MAX_CHOICES` or `MAX_OPTIONS`.
        """
        if isinstance(options, str | os.PathLike):
            options = read_json(options)
        if not isinstance(options, Mapping):
            raise Error(
                'choices must map each name to its options, as in {"depth": [1, 2, 3]}, '
                f"not {options!r:.50}."
            )
        validate_number("The number of choices", len(options), 1, MAX_CHOICES)
        option_lists = {}
        for name, values in options.items():
            if not isinstance(values, list | tuple | range | np.ndarray):
                raise Error(f"The choice {name!r:.50} needs a list of options, not {values!r:.50}.")
            validate_number(f"The number of options for {name!r:.50}", len(values), 1, MAX_OPTIONS)
            option_lists[name] = values.tolist() if isinstance(values, np.ndarray) else list(values)
        counts = np.array([len(values) for values in option_lists.values()])
        return cls(option_lists, np.where(np.arange(counts.max()) < counts[:, None], 0, np.inf))

    @property
    def choice_count(self) -> int:
        """The length of a candidate."""
        return len(self.costs)

    def decode_candidate(self, candidate: Sequence[int]) -> dict[str, Any]:
        """Convert option indices to the selected option of each choice, by name."""
        return {
            name: values[index]
            for (name, values), index in zip(self.options.items(), candidate, strict=True)
        }

    def compute_option_mask(self, prefixes: np.ndarray) -> np.ndarray:
        """Return which options of the next choice fit the budget.

        Args:
            prefixes: Option indices of the first choices, [candidate, prefix_length].

        Returns:
            A boolean mask, [candidate, option].
        """
        prefix_length = prefixes.shape[1]
        prefix_costs = self.costs[np.arange(prefix_length), prefixes].sum(1, keepdims=True)
        next_costs = self.costs[prefix_length]
        return np.isfinite(next_costs) & (prefix_costs + next_costs <= self.budget)

    def sample_candidates(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Sample each choice uniformly among its legal options. Returns [count, choice]."""
        candidates = np.zeros((count, 0), int)
        for option_costs in self.costs:
            priorities = 1 + rng.random((count, len(option_costs)))
            selected = (self.compute_option_mask(candidates) * priorities).argmax(1)
            candidates = np.c_[candidates, selected]
        return candidates

    def embed_candidates(self, candidates: np.ndarray) -> np.ndarray:
        """Map candidates, [candidate, choice], to points for the surrogate, [candidate, feature].

        Each differing categorical choice adds 1 to the squared distance. Numeric choices are
        ordinal, so that neighboring values are closer.
        """
        features = []
        for values, indices in zip(self.options.values(), candidates.T, strict=True):
            one_hot = np.eye(len(values))[indices]
            if len(values) > 2 and all(isinstance(value, numbers.Real) for value in values):
                ranks = np.argsort(np.argsort(values))
                features += [1.5 * ranks[indices, None] / (len(values) - 1), one_hot * 0.2]
            else:
                features.append(one_hot * 0.5**0.5)
        return np.hstack(features)


def to_candidates(rows: np.ndarray) -> list[OptionIndices]:
    """Convert an array, [candidate, choice], to hashable candidates."""
    return list(map(tuple, rows.tolist()))


def read_json(path: str | os.PathLike[str]) -> Any:
    """Parse a JSON file of at most `MAX_JSON_BYTES`, or raise `Error`."""
    with wrap_read_errors(path, "Use a JSON file."):
        path = to_path(path)
        validate_input_file(path, MAX_JSON_BYTES)
        return json.loads(path.read_bytes())
