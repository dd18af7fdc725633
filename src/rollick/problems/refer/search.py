"""Beam search over programs. A width of 1 is greedy, and an infinite width is exhaustive."""

import math
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from rollick.problems.refer.clause_space import ClauseScores, ClauseSpace, PartialPrograms
from rollick.problems.refer.programs import MAX_CLAUSES

MAX_CANDIDATE_COUNT = 2**23

# Returns the priority of appending each clause, [program, clause]; -inf ranks a clause last.
Guide = Callable[[ClauseSpace, PartialPrograms, ClauseScores], np.ndarray]


class BeamSearchResult(NamedTuple):
    """The result of the search for one target."""

    clause_indices: np.ndarray | None  # of the description, if one was found
    min_length: int  # a proven lower bound on the length of any description


def rank_by_distractors(
    space: ClauseSpace, programs: PartialPrograms, scores: ClauseScores
) -> np.ndarray:
    """Prefer clauses that leave fewer distractors, and break ties by their relative bindings."""
    bindings = scores.bindings_after
    target_bindings = bindings[np.arange(len(bindings)), :, programs.targets].clip(1)
    return -scores.distractor_count - np.tanh(bindings.sum(2) / target_bindings / 100)


def run_beam_search(
    space: ClauseSpace,
    max_length_by_target: Mapping[int, int],
    guide: Guide,
    width: float,
    deadline: float = math.inf,
) -> dict[int, BeamSearchResult]:
    """Search for descriptions in order of length, batching all targets together.

    Args:
        space: The candidate clauses.
        max_length_by_target: The maximum number of clauses for each target's object index.
        guide: Ranks candidates. It is called only where they may exceed `width`.
        width: The number of programs of each length to keep for each target.
        deadline: A `time.monotonic` value at which to return the results so far.

    Returns:
        The result for each target.
    """
    targets, object_count = list(max_length_by_target), space.object_count
    beam = PartialPrograms.create_empty(targets)
    solutions: dict[int, np.ndarray] = {}
    max_lengths = np.zeros(object_count, int)  # 0 once a target is solved
    max_lengths[targets] = list(max_length_by_target.values())
    min_lengths = np.ones(object_count, int)
    is_exhaustive = np.ones(object_count, bool)

    def collect_results() -> dict[int, BeamSearchResult]:
        return {
            target: BeamSearchResult(solutions.get(target), int(min_lengths[target]))
            for target in targets
        }

    for length in range(1, MAX_CLAUSES + 1):
        candidates, priorities, candidate_count = [], [], 0
        is_searched = max_lengths >= length
        beam_sizes = np.bincount(beam.targets, minlength=object_count)
        for start in range(0, len(beam.targets), space.batch_size):
            batch = beam.select_rows(slice(start, start + space.batch_size))
            batch = batch.select_rows(max_lengths[batch.targets] >= length)
            if not len(batch.targets):
                continue
            if time.monotonic() > deadline or candidate_count > MAX_CANDIDATE_COUNT:
                return collect_results()
            scores = space.score_clauses(batch)
            is_solution = scores.is_legal & (scores.distractor_count == 0)
            solved = batch.append_clauses(*np.nonzero(is_solution))
            # Reversed, so that each target keeps its first solution.
            solutions.update(
                zip(solved.targets[::-1].tolist(), solved.clause_indices[::-1], strict=True)
            )
            max_lengths[solved.targets] = 0
            rows = np.flatnonzero(max_lengths[batch.targets] > length)
            if not len(rows):
                continue
            batch = batch.select_rows(rows)
            scores = ClauseScores(*(field[rows] for field in scores))
            legal_rows, legal_clauses = np.nonzero(scores.is_legal)
            candidates.append(batch.append_clauses(legal_rows, legal_clauses))
            if (scores.is_legal.sum(1) * beam_sizes[batch.targets] > width).any():
                priorities.append(guide(space, batch, scores)[legal_rows, legal_clauses])
            else:
                priorities.append(np.zeros_like(legal_rows))
            candidate_count += len(legal_rows)
        min_lengths += is_searched & is_exhaustive & (max_lengths > 0)
        if not candidates:
            beam = beam.select_rows(slice(0))
            continue
        beam = PartialPrograms(*map(np.concatenate, zip(*candidates, strict=True)))
        order = np.lexsort((-np.concatenate(priorities), beam.targets))
        beam = _remove_duplicates(beam.select_rows(order))
        ranks = np.arange(len(beam.targets)) - beam.targets.searchsorted(beam.targets)
        is_exhaustive[beam.targets[ranks >= width]] = False
        beam = beam.select_rows(ranks < width)
    return collect_results()


def _remove_duplicates(programs: PartialPrograms) -> PartialPrograms:
    """Keep the first of the programs that have the same target and set of clauses."""
    keys = np.column_stack([programs.targets, np.sort(programs.clause_indices, 1)])
    keys = np.ascontiguousarray(keys).view(f"V{keys.itemsize * keys.shape[1]}")[:, 0]
    return programs.select_rows(np.sort(np.unique(keys, return_index=True)[1]))
