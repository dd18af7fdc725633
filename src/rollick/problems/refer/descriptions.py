"""`describe`: a verified description of each object, or the reason why it has none."""

import dataclasses
import functools
import math
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rollick.errors import Error, validate_number
from rollick.problems.refer.clause_space import ClauseScores, ClauseSpace, PartialPrograms
from rollick.problems.refer.environment import (
    ACTION_COUNT,
    ReferEnv,
    build_clause_graphs,
    create_spaces,
)
from rollick.problems.refer.programs import MAX_CLAUSES, Clause, format_program, resolve
from rollick.problems.refer.realization import realize_program
from rollick.problems.refer.scenes import Scene
from rollick.problems.refer.search import (
    BeamSearchResult,
    Guide,
    rank_by_distractors,
    run_beam_search,
)

if TYPE_CHECKING:
    from rollick.policy import Policy

PRETRAINED_POLICY_PATH = Path(__file__).parent / "data/agent.safetensors"
DEFAULT_SECONDS = 10
WIDTH_BUDGET = 2400  # the default beam width is this divided by the squared object count
WIDENING_FACTOR = 16
POLICY_BATCH_SIZE = 32  # fixed, so that few shapes are compiled
# In a small scene the network dominates the run time, and ranks as well with fewer candidates. In a
# large scene, programs are long, and need all candidates and a wider beam.
MAX_SMALL_SCENE_OBJECTS = 40
SMALL_SCENE_ACTION_COUNT = 8
MIN_SMALL_SCENE_WIDTH = 2
MIN_LARGE_SCENE_WIDTH = 3


@dataclasses.dataclass(frozen=True)
class Description:
    """The result of `describe` for one object."""

    object: Any  # the object's id
    status: str  # "described"; "impossible", which is proven; or "unknown", after a timeout
    program: str | None = None  # a conjunction of clauses
    phrase: str | None = None  # the program in English
    length: int | None = None  # the number of clauses
    shortest: bool = False  # whether the length is proven minimal
    reason: str | None = None  # why there is no program


class Agent:
    """A guide for `describe` that ranks clauses by a policy's action values.

    Args:
        source: A policy, or a run of `rollick refer train`. The default is the pretrained policy.

    Raises:
        Error: If the policy was not trained on `ReferEnv`.
    """

    def __init__(self, source: "Policy | str | os.PathLike[str] | None" = None):
        self.source = source or PRETRAINED_POLICY_PATH
        if source and self.policy.observation_space != ReferEnv.observation_space:
            raise Error(
                f"The policy {source!s:.200} does not have the observation space of ReferEnv. "
                "Train one with `rollick refer train`."
            )

    @functools.cached_property
    def policy(self) -> "Policy":
        """The policy. It is loaded on first use, which small scenes may never reach."""
        from rollick.policy import resolve_policy

        return resolve_policy(self.source)

    @functools.cached_property
    def _small_scene_policy(self) -> "Policy":
        return self.policy.resized(*create_spaces(SMALL_SCENE_ACTION_COUNT))

    def __call__(
        self, space: ClauseSpace, programs: PartialPrograms, scores: ClauseScores
    ) -> np.ndarray:
        """Return action values, [program, clause], which are -inf for unobserved clauses."""
        if space.object_count <= MAX_SMALL_SCENE_OBJECTS:
            policy, action_count = self._small_scene_policy, SMALL_SCENE_ACTION_COUNT
        else:
            policy, action_count = self.policy, ACTION_COUNT
        obs, clause_indices, _ = build_clause_graphs(space, programs, scores, action_count)
        program_count, clause_count = clause_indices.shape
        batch_size = min(POLICY_BATCH_SIZE, space.batch_size)
        batch_count = math.ceil(program_count / batch_size)
        batches = np.resize(np.arange(program_count), (batch_count, batch_size))  # pads cyclically
        action_values = np.concatenate(
            [policy.action_values({key: obs[key][rows] for key in obs}) for rows in batches]
        )
        priorities = np.full(scores.is_legal.shape, -np.inf)
        action_values = action_values[:program_count, :clause_count]
        np.put_along_axis(priorities, clause_indices, action_values, 1)
        return priorities


_get_pretrained_agent = functools.cache(Agent)


def describe(
    scene: Scene,
    targets: Sequence[int] | None = None,
    *,
    width: float | None = None,
    guide: Guide | None = None,
    seconds: float = DEFAULT_SECONDS,
) -> list[Description]:
    """Find a short referring expression for each target, by beam search.

    Args:
        scene: A scene from `read_scenes`.
        targets: The indices of the objects to describe. The default is all of them.
        width: The beam width. `math.inf` proves each description the shortest. The default
            depends on the number of objects.
        guide: Ranks the candidates. The default is the pretrained `Agent`.
        seconds: The time limit for wider searches, which run where the first finds nothing.

    Returns:
        A result for each target. Every program has been verified by the interpreter.

    Raises:
        Error: If an argument is invalid.
    """
    if not isinstance(scene, Scene):
        raise Error(f"scene must be one of the scenes from read_scenes, not {scene!r:.60}.")
    object_count = len(scene.ids)
    guide = guide or _get_pretrained_agent()
    targets = range(object_count) if targets is None else targets
    for target in targets:
        validate_number("An object index in targets", target, 0, object_count - 1, integer=True)
    validate_number("width", 1 if width in (None, math.inf) else width, 1, integer=True)
    validate_number("seconds", seconds, 0)
    if object_count <= 1:
        return [_verify_program(scene, target, [], is_shortest=True) for target in targets]

    space = ClauseSpace(scene, targets)
    is_small = object_count <= MAX_SMALL_SCENE_OBJECTS
    min_width = MIN_SMALL_SCENE_WIDTH if is_small else MIN_LARGE_SCENE_WIDTH
    default_width = max(min_width, WIDTH_BUDGET // object_count**2)
    initial_width = default_width if width in (None, math.inf) else width
    initial_guide = _create_hybrid_guide(guide) if is_small and initial_width > 1 else guide
    max_lengths = {target: MAX_CLAUSES for target in targets if space.witnesses[target].any()}
    results = run_beam_search(space, max_lengths, initial_guide, initial_width)

    deadline = time.monotonic() + seconds
    for beam_width in WIDENING_FACTOR * initial_width, math.inf:
        max_lengths = _select_retries(results, should_shorten=beam_width == width)
        if not max_lengths:
            continue
        retries = run_beam_search(space, max_lengths, guide, beam_width, deadline)
        for target, (clause_indices, min_length) in retries.items():
            previous = results[target]
            results[target] = BeamSearchResult(
                previous.clause_indices if clause_indices is None else clause_indices,
                max(min_length, previous.min_length),
            )
    return [_create_description(scene, space, target, results.get(target)) for target in targets]


def _create_hybrid_guide(guide: Guide) -> Guide:
    """Use `guide` only for clauses 2 and 3. In a beam, the heuristic is as good for the rest."""

    def rank_clauses(
        space: ClauseSpace, programs: PartialPrograms, scores: ClauseScores
    ) -> np.ndarray:
        selected_guide = guide if programs.length in (1, 2) else rank_by_distractors
        return selected_guide(space, programs, scores)

    return rank_clauses


def _select_retries(results: dict[int, BeamSearchResult], should_shorten: bool) -> dict[int, int]:
    """Return the maximum useful length for each target whose result could still improve."""
    max_lengths = {}
    for target, (clause_indices, min_length) in results.items():
        max_length = MAX_CLAUSES if clause_indices is None else len(clause_indices) - 1
        if (should_shorten or clause_indices is None) and max_length >= min_length:
            max_lengths[target] = max_length
    return max_lengths


def _create_description(
    scene: Scene, space: ClauseSpace, target: int, result: BeamSearchResult | None
) -> Description:
    """Convert a search result, which is None for a target without a witness."""
    if result is None:
        status = "impossible"
        reason = "each attribute and relation that it has is true of another object too"
    elif result.clause_indices is not None:
        program = [space.clauses[index] for index in result.clause_indices]
        return _verify_program(scene, target, program, result.min_length >= len(program))
    elif result.min_length > MAX_CLAUSES:
        status, reason = "impossible", f"it takes more than {MAX_CLAUSES} clauses"
    else:
        status = "unknown"
        reason = f"none has under {result.min_length} clauses, and the search reached its limit"
    return Description(scene.ids[target], status, reason=reason)


def _verify_program(
    scene: Scene, target: int, program: list[Clause], is_shortest: bool
) -> Description:
    """Run the interpreter on the exact text that is returned to the user."""
    text = format_program(program)
    if resolve(scene, text) != [target]:
        raise RuntimeError(f"{text} does not identify object {target} of scene {scene.name}")
    return Description(
        object=scene.ids[target],
        status="described",
        program=text,
        phrase=realize_program(program),
        length=len(program),
        shortest=is_shortest,
    )
