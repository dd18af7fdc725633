"""`describe`, against a naive interpreter and exhaustive enumeration."""

import itertools
import math

import numpy as np
import pytest

from rollick.problems import refer
from rollick.problems.refer.programs import Attribute, Relation, parse_program
from rollick.problems.refer.search import rank_by_distractors


def resolve_by_enumeration(scene, program):
    def is_satisfied(clause, binding):
        if isinstance(clause, Attribute):
            return scene.attributes[clause.key, clause.value][binding[clause.variable]]
        return scene.relations[clause.name][binding[clause.subject], binding[clause.object]]

    triples = itertools.product(range(len(scene.ids)), repeat=3)
    bindings = (dict(zip("xyz", triple, strict=True)) for triple in triples)
    return sorted(
        {
            binding["x"]
            for binding in bindings
            if all(is_satisfied(clause, binding) for clause in program)
        }
    )


@pytest.mark.parametrize("seed", range(12))
def test_describe_matches_lengths_from_exhaustive_enumeration(seed):
    rng = np.random.default_rng(seed)
    relation = (rng.random((5, 5)) < 0.3) & ~np.eye(5, dtype=bool)
    scene = refer.Scene("s", [*range(5)], {("a", "1"): rng.random(5) < 0.4}, {"r": relation})
    clauses = [Attribute("a", variable, "1") for variable in "xyz"]
    clauses += [Relation("r", *pair) for pair in itertools.permutations("xyz", 2)]
    min_lengths = {}
    for length in range(9, 0, -1):
        for program in itertools.combinations(clauses, length):
            if len(objects := refer.resolve(scene, program)) == 1:
                min_lengths[objects[0]] = length

    for exact in refer.describe(scene, width=math.inf, guide=rank_by_distractors):
        assert exact.length == min_lengths.get(exact.object)
        assert exact.status == ("described" if exact.length else "impossible")
        if exact.length:
            assert resolve_by_enumeration(scene, parse_program(exact.program)) == [exact.object]
            assert exact.shortest
    for greedy in refer.describe(scene, width=1, guide=rank_by_distractors):
        assert bool(greedy.length) == (greedy.object in min_lengths)
        assert not greedy.shortest or greedy.length == min_lengths[greedy.object]


def test_pretrained_policy_is_near_optimal_and_beats_greedy_baseline():
    scenes = [refer.random_scene(24, np.random.default_rng(seed)) for seed in range(8)]

    def compute_total_length(**options):
        return sum(
            description.length or 0
            for scene in scenes
            for description in refer.describe(scene, **options)
        )

    optimal_length = compute_total_length(width=math.inf)
    policy_length = compute_total_length(width=1, seconds=0)
    greedy_length = compute_total_length(width=1, guide=rank_by_distractors)
    assert optimal_length <= policy_length < min(1.05 * optimal_length, greedy_length)


def test_describe_proves_impossible_beyond_ten_clauses():
    objects = [{f"f{i}": True for i in range(11) if i != omitted} for omitted in range(-1, 11)]
    scene = refer.Scene.from_dict({"objects": objects})
    (description,) = refer.describe(scene, [0], guide=rank_by_distractors)
    assert description.status == "impossible"
    assert "more than 10" in description.reason
