import numpy as np

from rollick.problems import refer
from rollick.problems.refer.clause_space import XY, ClauseSpace, PartialPrograms


def test_sparse_and_dense_binding_counts_agree():
    space = ClauseSpace(refer.random_scene(12, np.random.default_rng(0)), [0])
    (color_index,) = (
        index
        for index, clause in enumerate(space.clauses)
        if clause[:2] == ("color", "x") and space.attribute_tables[index, 0]
    )
    relation_index = np.flatnonzero(space.scopes == XY)[0]
    clause_indices = np.array([[color_index, relation_index], [relation_index, relation_index]])
    programs = PartialPrograms(np.zeros(2, int), clause_indices)
    sparse_scores = space.score_clauses(programs.select_rows(slice(1)))
    dense_scores = space.score_clauses(programs)
    assert 0 < np.count_nonzero(sparse_scores.bindings_before) < 6
    assert np.count_nonzero(dense_scores.bindings_before.sum(0)) >= 6
    for sparse_field, dense_field in zip(sparse_scores, dense_scores, strict=True):
        np.testing.assert_array_equal(sparse_field[0], dense_field[0])
