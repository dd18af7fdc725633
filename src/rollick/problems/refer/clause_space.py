"""The candidate clauses of a scene, and the effect of appending each to a partial program.

Bindings of (x, y, z) are never enumerated. A program is represented by three pairwise constraint
matrices (xy, xz and yz), and its bindings are counted by matrix products.

A distractor is an object other than the target that satisfies a program. A witness of a target is
a pair (y, z) for which the conjunction of all true clauses has no distractor. Every description is
a subset of such a conjunction, so a target without a witness has no description.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rollick.problems.refer.programs import VARIABLES, Attribute, Clause, Relation
from rollick.problems.refer.scenes import Scene

SCOPE_COUNT = 6
X, Y, Z, XY, XZ, YZ = range(SCOPE_COUNT)  # the scope of a clause: the variables that it constrains
MAX_BATCH_ELEMENTS = 2**19


class PartialPrograms(NamedTuple):
    """A batch of programs of equal length, each with its own target object."""

    targets: np.ndarray  # [program]
    clause_indices: np.ndarray  # [program, position]: indices into `ClauseSpace.clauses`

    @classmethod
    def create_empty(cls, targets: Sequence[int]) -> "PartialPrograms":
        """Return a program without clauses for each of `targets`."""
        return cls(np.array(targets, np.int32), np.zeros((len(targets), 0), np.int32))

    @property
    def length(self) -> int:
        """The number of clauses in each program."""
        return self.clause_indices.shape[1]

    def select_rows(self, rows: np.ndarray | slice) -> "PartialPrograms":
        """Return the programs at `rows`, which are indices, a mask or a slice."""
        return PartialPrograms(self.targets[rows], self.clause_indices[rows])

    def append_clauses(self, rows: np.ndarray, clause_indices: np.ndarray) -> "PartialPrograms":
        """Return the programs at `rows`, each extended by the matching one of `clause_indices`."""
        extended = np.column_stack([self.clause_indices[rows], clause_indices]).astype(np.int32)
        return PartialPrograms(self.targets[rows], extended)


class ClauseScores(NamedTuple):
    """The effect of appending each clause to each program."""

    bindings_before: np.ndarray  # [program, x]: the number of satisfying (y, z)
    bindings_after: np.ndarray  # [program, clause, x]
    witness_fraction: np.ndarray  # [program, clause]: the fraction of witnesses that remain
    distractor_count: np.ndarray  # [program, clause]
    is_legal: np.ndarray  # [program, clause]


class _PairGroup(NamedTuple):
    """The pairs (y, z) that have exactly the same set of relations."""

    y_indices: np.ndarray
    z_indices: np.ndarray
    unique_y_indices: np.ndarray
    y_positions: np.ndarray  # of each of `y_indices` in `unique_y_indices`
    packed_superset_mask: np.ndarray  # [y, z] as bits: the pairs with at least these relations


class ClauseSpace:
    """The clauses of `scene`, without duplicate truth tables, for describing `targets`.

    Attributes:
        clauses: The candidate clauses, ordered by scope.
        scopes: The scope of each clause, [clause].
        attribute_tables: The truth table of each attribute, [attribute, object].
        relation_tables: Those of each relation and its inverse, [relation, subject, object].
        witnesses: A mask of [target, y, z]. It is computed only for `targets`.
        batch_size: The number of programs to pass to `score_clauses` at a time.
    """

    def __init__(self, scene: Scene, targets: Sequence[int]):
        self.object_count = object_count = len(scene.ids)
        attributes, relations = dict[bytes, tuple](), dict[bytes, tuple]()
        for (key, value), table in scene.attributes.items():
            attributes.setdefault(table.tobytes(), (key, value, table))
        for direction in 1, -1:
            for name, forward_table in scene.relations.items():
                table = forward_table if direction == 1 else forward_table.T
                relations.setdefault(table.tobytes(), (name, direction, table))
        self.attribute_tables = np.array(
            [table for *_, table in attributes.values()], np.float32
        ).reshape(-1, object_count)
        self.relation_tables = np.array(
            [table for *_, table in relations.values()], np.float32
        ).reshape(-1, object_count, object_count)
        self.clauses: list[Clause] = [
            Attribute(key, variable, value)
            for variable in VARIABLES
            for key, value, _ in attributes.values()
        ]
        self.clauses += [
            Relation(name, *variables[::direction])
            for variables in ("xy", "xz", "yz")
            for name, direction, _ in relations.values()
        ]
        scope_sizes = np.repeat([len(attributes), len(relations)], 3)
        self.scopes = np.repeat(np.arange(SCOPE_COUNT), scope_sizes)
        self._table_indices = np.concatenate([np.arange(size) for size in scope_sizes])
        self.witnesses = self._find_witnesses(targets)
        program_elements = self.relation_tables.size + object_count**2
        self.batch_size = max(1, MAX_BATCH_ELEMENTS // program_elements)

    def _find_witnesses(self, targets: Sequence[int]) -> np.ndarray:
        attributes, relations = self.attribute_tables, self.relation_tables
        object_count = self.object_count
        is_subsumed = attributes.T @ (1 - attributes) == 0  # [i, j]: j has all attributes of i
        is_target = np.isin(np.arange(object_count), targets)
        is_distractor = is_subsumed & ~np.eye(object_count, dtype=bool) & is_target[:, None]
        witnesses = np.ones((object_count,) * 3, bool)
        if not len(distractor_pairs := np.argwhere(is_distractor)):
            return witnesses
        groups = self._group_pairs_by_relations()
        batch_size = max(1, MAX_BATCH_ELEMENTS // object_count**2)
        for start in range(0, len(distractor_pairs), batch_size):
            batch_targets, distractors = distractor_pairs[start : start + batch_size].T
            # [pair, y, y']: the relations of (target, y) that (distractor, y') lacks
            missing_counts = relations[:, batch_targets].transpose(1, 2, 0) @ (
                1 - relations[:, distractors].swapaxes(0, 1)
            )
            can_replace = (is_subsumed & (missing_counts == 0)).astype(np.float32)
            is_excluded = np.empty(can_replace.shape, bool)
            for y_indices, z_indices, unique_y_indices, y_positions, packed_mask in groups:
                superset_mask = np.unpackbits(packed_mask, 1, object_count).astype(np.float32)
                match_counts = (
                    can_replace[:, unique_y_indices] @ superset_mask @ can_replace.swapaxes(1, 2)
                )
                is_excluded[:, y_indices, z_indices] = match_counts[:, y_positions, z_indices] == 0
            for target, mask in zip(batch_targets, is_excluded, strict=True):
                witnesses[target] &= mask
        return witnesses

    def _group_pairs_by_relations(self) -> list[_PairGroup]:
        object_count = self.object_count
        relations = self.relation_tables.reshape(len(self.relation_tables), object_count**2) > 0
        relation_counts = relations.sum(0)
        is_ungrouped = np.ones(object_count**2, bool)
        groups = []
        while is_ungrouped[pair_index := is_ungrouped.argmax()]:
            is_superset = relations[relations[:, pair_index]].all(0)
            is_equal = is_superset & (relation_counts == relation_counts[pair_index])
            is_ungrouped ^= is_equal
            y_indices, z_indices = np.divmod(is_equal.nonzero()[0], object_count)
            unique_y_indices = np.bincount(y_indices).nonzero()[0]
            y_positions = np.asarray(unique_y_indices.searchsorted(y_indices))
            packed_mask = np.packbits(is_superset.reshape(object_count, -1), 1)
            groups.append(
                _PairGroup(y_indices, z_indices, unique_y_indices, y_positions, packed_mask)
            )
        return groups

    def score_clauses(self, programs: PartialPrograms) -> ClauseScores:
        """Evaluate every clause as the next one of each of `programs`.

        A clause is legal if it is connected to x, keeps a witness, and removes a binding of a
        distractor.
        """
        attributes, relations = self.attribute_tables, self.relation_tables
        targets, rows = programs.targets, np.arange(len(programs.targets))
        if programs.length < 2:  # many targets share each program, so evaluate it once
            _, unique_rows, inverse = np.unique(
                programs.clause_indices.sum(1), return_index=True, return_inverse=True
            )
            xy, xz, yz = self._compute_constraints(programs.clause_indices[unique_rows])
            before, after = self._count_bindings(xy, xz, yz)
            before, after, yz = before[inverse], after[inverse], yz[inverse]
        else:
            inverse = rows
            xy, xz, yz = self._compute_constraints(programs.clause_indices)
            before, after = self._count_bindings(xy, xz, yz)

        witnesses = yz * self.witnesses[targets]  # [program, y, z]
        witnesses *= xy[inverse, targets, :, None] * xz[inverse, targets, None]
        ones = np.ones(self.object_count, np.float32)  # a product is faster than a short sum
        y_counts, z_counts = witnesses @ ones, ones @ witnesses
        witness_count = y_counts.sum(1, keepdims=True)
        target_relations = relations.transpose(1, 2, 0)[targets]
        flat_relations = relations.reshape(len(relations), self.object_count**2)
        remaining_by_scope = [
            witness_count * attributes.T[targets],
            y_counts @ attributes.T,
            z_counts @ attributes.T,
            (y_counts[:, None] @ target_relations)[:, 0],
            (z_counts[:, None] @ target_relations)[:, 0],
            witnesses.reshape(len(witnesses), -1) @ flat_relations.T,
        ]
        witness_fraction = np.hstack(remaining_by_scope) / witness_count

        # y and z are interchangeable, so break the symmetry by introducing y first.
        used_scopes = self.scopes[programs.clause_indices]
        has_y, has_z = (used_scopes == XY).any(1), (used_scopes >= XZ).any(1)
        has_x = np.ones_like(has_y)
        is_scope_connected = np.stack([has_x, has_y, has_z, has_x, has_y, has_y], 1)
        removes_binding = after < before[:, None]
        removes_binding[rows, :, targets] = False
        is_connected = is_scope_connected[:, self.scopes]
        return ClauseScores(
            bindings_before=before,
            bindings_after=after,
            witness_fraction=witness_fraction,
            distractor_count=np.count_nonzero(after, 2) - 1,
            is_legal=is_connected & (witness_fraction > 0) & removes_binding.any(2),
        )

    def _count_bindings(
        self, xy: np.ndarray, xz: np.ndarray, yz: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `bindings_before` and `bindings_after` of `ClauseScores`."""
        attributes, relations = self.attribute_tables, self.relation_tables
        x_attributes, x_relations = attributes, relations.transpose(1, 2, 0)
        x_indices = np.flatnonzero(xy.max(0).any(1))
        is_sparse = len(x_indices) < self.object_count / 2  # typical in large scenes
        if is_sparse:
            x_attributes, x_relations = attributes[:, x_indices], x_relations[x_indices]
            xy, xz = xy[:, x_indices], xz[:, x_indices]
        xy_counts, xz_counts = xy * (xz @ yz.swapaxes(1, 2)), xz * (xy @ yz)
        current_counts = xy_counts.sum(2)[:, None]
        counts_by_scope = [
            x_attributes * current_counts,
            attributes @ xy_counts.swapaxes(1, 2),
            attributes @ xz_counts.swapaxes(1, 2),
            (xy_counts.swapaxes(0, 1) @ x_relations).transpose(1, 2, 0),
            (xz_counts.swapaxes(0, 1) @ x_relations).transpose(1, 2, 0),
            np.einsum("prxz,pxz->prx", xy[:, None] @ (yz[:, None] * relations), xz),
        ]
        counts = np.concatenate([current_counts, *counts_by_scope], 1)
        if is_sparse:
            dense_counts = np.zeros((*counts.shape[:2], self.object_count), np.float32)
            dense_counts[..., x_indices] = counts
            counts = dense_counts
        return counts[:, 0], counts[:, 1:]

    def _compute_constraints(self, clause_indices: np.ndarray) -> np.ndarray:
        """Return the xy, xz and yz matrices of each program, [3, program, object, object]."""
        unary = np.ones((3, len(clause_indices), self.object_count), np.float32)
        binary = np.ones((*unary.shape, self.object_count), np.float32)
        for column in clause_indices.T:
            scopes, table_indices = self.scopes[column], self._table_indices[column]
            rows = np.flatnonzero(scopes < XY)
            unary[scopes[rows], rows] *= self.attribute_tables[table_indices[rows]]
            rows = np.flatnonzero(scopes >= XY)
            binary[scopes[rows] - XY, rows] *= self.relation_tables[table_indices[rows]]
        binary[0] *= unary[X, :, :, None] * unary[Y, :, None]
        binary[1] *= unary[Z, :, None]
        return binary
