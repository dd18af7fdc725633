"""The environment in which an agent builds a program one clause at a time.

The observation is a bipartite graph between candidate clauses and distractors.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rollick.errors import Error
from rollick.problems.refer.clause_space import (
    SCOPE_COUNT,
    XY,
    ClauseScores,
    ClauseSpace,
    PartialPrograms,
)
from rollick.problems.refer.programs import MAX_CLAUSES
from rollick.problems.refer.scenes import Scene, random_scene

ACTION_COUNT = 32  # the best clauses by a heuristic
DISTRACTOR_COUNT = 16  # the distractors with the most bindings
FEATURE_COUNT = 15
MIN_RANDOM_OBJECTS, MAX_RANDOM_OBJECTS = 6, 36
FAILURE_PENALTY = 3
MAX_RESET_ATTEMPTS = 10_000


def create_spaces(action_count: int) -> tuple[gym.spaces.Dict, gym.spaces.Discrete]:
    """Return the observation and action spaces for `action_count` candidate clauses."""
    links = gym.spaces.Box(0, 1, (action_count, DISTRACTOR_COUNT))
    features = gym.spaces.Box(-np.inf, np.inf, (action_count, FEATURE_COUNT))
    return gym.spaces.Dict(links=links, options=features), gym.spaces.Discrete(action_count)


class ClauseGraphs(NamedTuple):
    """A batch of observations, and the meaning of their actions."""

    obs: dict[str, np.ndarray]
    clause_indices: np.ndarray  # [program, action]
    action_mask: np.ndarray  # [program, action]


def build_clause_graphs(
    space: ClauseSpace,
    programs: PartialPrograms,
    scores: ClauseScores,
    action_count: int = ACTION_COUNT,
) -> ClauseGraphs:
    """Build the observation of each program. No feature depends on the scene's vocabulary.

    Args:
        space: The candidate clauses.
        programs: The programs to extend.
        scores: The result of `space.score_clauses(programs)`.
        action_count: The number of candidate clauses in each observation.

    Returns:
        Observations with `links`, [program, action, distractor], and `options`, [program, action,
        feature]. They are zero-padded if the scene has fewer clauses or distractors.
    """
    rows, targets = np.arange(len(programs.targets))[:, None], programs.targets[:, None]
    target_bindings = scores.bindings_after[rows, :, targets].swapaxes(1, 2).clip(1)
    # A hard distractor has at least as many bindings as the target.
    hard_count = np.count_nonzero(scores.bindings_after >= target_bindings, 2) - 1
    costs = np.where(scores.is_legal, hard_count + scores.distractor_count / 1000, np.inf)
    clause_indices = costs.argsort(1, kind="stable")[:, :action_count]
    distractor_bindings = scores.bindings_before * (np.arange(space.object_count) != targets)
    distractors = (-distractor_bindings).argsort(1, kind="stable")[:, :DISTRACTOR_COUNT]

    selected = rows, clause_indices
    target_bindings, hard_count = target_bindings[selected], hard_count[selected]
    distractor_count, action_mask = scores.distractor_count[selected], scores.is_legal[selected]
    binding_ratios = scores.bindings_after[selected] / target_bindings
    soft_count = binding_ratios.clip(max=1).sum(2) - 1
    current_count = np.count_nonzero(distractor_bindings, 1)[:, None]
    counts = distractor_count, hard_count, soft_count, current_count
    features: list[Any] = [
        *(space.scopes[clause_indices] == scope for scope in range(SCOPE_COUNT)),
        *(np.log1p(count.clip(0)) for count in counts),
        distractor_count == 0,
        np.log(scores.witness_fraction[selected] + 1e-4) / 2,
        np.log(target_bindings[..., 0]) / 4,
        np.log1p(binding_ratios.sum(2)),
        (space.scopes[programs.clause_indices] >= XY).sum(1, keepdims=True),
    ]
    clause_count = clause_indices.shape[1]
    padded_features = np.zeros((len(rows), action_count, FEATURE_COUNT), np.float32)
    for index, feature in enumerate(features):
        padded_features[:, :clause_count, index] = feature
    padded_features[:, :clause_count] *= action_mask[..., None]

    # A link is 1 if the clause eliminates the distractor, and up to 0.5 if it only weakens it.
    distractor_ratios = np.take_along_axis(binding_ratios, distractors[:, None], 2)
    links = np.where(distractor_ratios > 0, (1 - distractor_ratios).clip(0) / 2, 1)
    links = links * (distractor_bindings[rows, distractors] > 0)[:, None]
    padded_links = np.zeros((len(rows), action_count, DISTRACTOR_COUNT), np.float32)
    padded_links[:, :clause_count, : distractors.shape[1]] = links * action_mask[..., None]
    obs = {"links": padded_links, "options": padded_features}
    return ClauseGraphs(obs, clause_indices, action_mask)


class ReferEnv(gym.Env):
    """An episode describes one object. Each clause has a reward of -1, and failing a further -3.

    Args:
        scenes: The scenes to sample. The default is random scenes with CLEVR's vocabulary.
    """

    observation_space, action_space = create_spaces(ACTION_COUNT)

    def __init__(self, scenes: Sequence[Scene] = ()):
        self.scenes = [scene for scene in scenes if scene.ids]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        """Sample a scene, and a target whose description needs at least two clauses.

        Raises:
            Error: If sampling finds no such target.
        """
        super().reset(seed=seed)
        rng = self.np_random
        for _ in range(MAX_RESET_ATTEMPTS):
            if self.scenes:
                scene = self.scenes[rng.integers(len(self.scenes))]
            else:
                scene = random_scene(int(rng.integers(MIN_RANDOM_OBJECTS, MAX_RANDOM_OBJECTS)), rng)
            target = int(rng.integers(len(scene.ids)))
            self._space = ClauseSpace(scene, [target])
            self._program = PartialPrograms.create_empty([target])
            if self._space.witnesses[target].any():
                self._update_observation()
                distractor_counts = self._scores.distractor_count[self._scores.is_legal]
                if self._graphs.action_mask.any() and distractor_counts.all():
                    return self._obs, {}
        raise Error(
            f"None of {MAX_RESET_ATTEMPTS:,} sampled objects has a shortest description of two or "
            "more clauses, so there is nothing to learn. Train on larger scenes."
        )

    def action_masks(self) -> np.ndarray:
        """Return the mask of legal clauses, [action]."""
        mask = self._graphs.action_mask[0]
        return np.r_[mask, np.zeros(ACTION_COUNT - len(mask), bool)]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        """Append the clause of `action`, and terminate if no distractor or legal clause remains."""
        clause_index = self._graphs.clause_indices[0, action]
        if not self._scores.distractor_count[0, clause_index]:
            return self._obs, -1, True, False, {}
        self._program = self._program.append_clauses(np.array([0]), clause_index)
        self._update_observation()
        has_failed = self._program.length == MAX_CLAUSES or not self._graphs.action_mask.any()
        return self._obs, -1 - FAILURE_PENALTY * has_failed, has_failed, False, {}

    def _update_observation(self) -> None:
        self._scores = self._space.score_clauses(self._program)
        self._graphs = build_clause_graphs(self._space, self._program, self._scores)
        self._obs = {name: batch[0] for name, batch in self._graphs.obs.items()}
