"""Vectorizes a computation over tasks with equal spaces, so that it is compiled once for all."""

import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rollick.networks.model import Model, Weights, get_shared_layers
from rollick.types import Transition


class TaskGroup(NamedTuple):
    """Tasks with equal spaces and rollout shapes. A group of one has no task axis."""

    model: Model  # of any one of the tasks
    task_indices: tuple[int, ...]

    def stack_tasks(self, task_trees: Sequence[Any]) -> Any:
        """Stack the group's entries of `task_trees`, which has one for every task of the run."""
        return _stack_trees([task_trees[index] for index in self.task_indices])

    def unstack_tasks(self, tree: Any) -> dict[int, Any]:
        """Invert `stack_tasks`, and return each task's tree by its index."""
        if len(self.task_indices) == 1:
            return {self.task_indices[0]: tree}
        leaves, structure = jax.tree.flatten(tree)
        task_leaves = zip(*map(jnp.unstack, leaves), strict=True)
        trees = [jax.tree.unflatten(structure, each) for each in task_leaves]
        return dict(zip(self.task_indices, trees, strict=True))

    def map_tasks(
        self,
        function: Callable[[Model, Weights, Any], Any],
        weights: Weights,
        data: Any,
        in_axis: int = 0,
        out_axes: Any = 0,
    ) -> Any:
        """Apply `function(model, weights, data)` to each task's own model, weights and data.

        Args:
            function: A function of a single task.
            weights: The weights of all tasks of the run.
            data: A tree of arrays with a task axis.
            in_axis: The position of that axis.
            out_axes: The position of the task axis in the results, as in `jax.vmap`.
        """
        task_weights = [weights.select_task(index) for index in self.task_indices]
        if len(task_weights) == 1:
            return function(self.model, task_weights[0], data)
        weight_axes = Weights(
            actor=_get_task_axes(weights.actor),
            critics=tuple(map(_get_task_axes, weights.critics)),
            obs_scaling=0,  # type: ignore[arg-type]
            value_scaling=0,  # type: ignore[arg-type]
            trunk=_get_task_axes(weights.trunk),
        )
        stacked_weights = jax.tree.map(
            lambda axis, *trees: trees[0] if axis is None else _stack_trees(trees),
            weight_axes,
            *task_weights,
            is_leaf=lambda axis: axis is None,
        )
        return jax.vmap(
            lambda *arguments: function(self.model, *arguments), (weight_axes, in_axis), out_axes
        )(stacked_weights, data)


def group_tasks(model: Model, rollouts: Sequence[Transition]) -> list[TaskGroup]:
    """Partition the tasks of `model`, given a rollout of each."""
    indices_by_key = collections.defaultdict(list)
    for index, (task, rollout) in enumerate(zip(model.tasks, rollouts, strict=True)):
        leaves, structure = jax.tree.flatten(rollout)
        shapes = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        indices_by_key[task._replace(episode_limit=None), structure, shapes].append(index)
    return [
        TaskGroup(model.select_task(indices[0]), tuple(indices))
        for indices in indices_by_key.values()
    ]


def _stack_trees(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees) if trees[1:] else trees[0]


def _get_task_axes(layers: Any) -> Any:
    """Return `layers` with None for the fields that tasks share, and 0 for the others."""
    shared_layers = get_shared_layers(layers)
    return layers._make(None if name in shared_layers else 0 for name in layers._fields)
