"""A head whose outputs for each discrete action dimension depend on the earlier dimensions.

Its cost is linear in the number of dimensions, and it can represent any joint distribution or
Q-function (Metz et al., arXiv 1705.05035). In shapes, `action` indexes the actions of a dimension.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rollick.networks.distributions import encode_one_hot, mask_logits
from rollick.networks.layers import (
    Initializer,
    Linear,
    Network,
    apply_normed_relu,
    multiply_matrices,
)
from rollick.spaces.task_spec import TaskSpec
from rollick.types import Array

CONTEXT_SIZE = 64
MAX_UNROLLED_DIMENSIONS = 4  # more stay in a loop, which compiles faster


class Conditioner(NamedTuple):
    """One hidden layer, whose input accumulates an embedding of each selected action."""

    context: Linear  # from the network's last hidden layer
    mask_embedding: Array  # [dimension * action, context], summed over the illegal actions
    action_embedding: Array  # [dimension, action, context]
    output_weight: Array  # [dimension, context, action]

    @classmethod
    def init(cls, initializer: Initializer, task: TaskSpec, width: int) -> "Conditioner":
        """Return a conditioner whose offsets are zero, for a hidden layer of `width` units."""
        dimension_count, size = len(task.discrete_action_sizes), max(task.discrete_action_sizes)
        return cls(
            context=Linear.init(initializer, width, CONTEXT_SIZE, width**-0.5),
            mask_embedding=initializer((task.logit_count, CONTEXT_SIZE), 0),
            action_embedding=initializer(
                (dimension_count, size, CONTEXT_SIZE), dimension_count**-0.5
            ),
            output_weight=initializer((dimension_count, CONTEXT_SIZE, size), 0),
        )

    def compute_offsets(self, context: Array, scores: Array, mask: Array | None) -> Array:
        """Select each dimension's action in order, and return the offsets of its outputs.

        Args:
            context: The output of `self.context`, as [batch, context].
            scores: [batch, dimension, action]. The action with the highest sum of score and offset
                is selected, and conditions the later dimensions.
            mask: The action mask, or None. The best action depends on which later ones are legal.

        Returns:
            The offsets, with the shape of `scores`.
        """
        if mask is not None:
            is_illegal = 1 - mask.reshape(mask.shape[0], -1).astype(context.dtype)
            context += multiply_matrices(is_illegal, self.mask_embedding)

        def select_action(context: Array, inputs: tuple[Array, ...]) -> tuple[Array, Array]:
            dimension_scores, embedding, output_weight = inputs
            offsets = multiply_matrices(apply_normed_relu(context), output_weight)
            return context + embedding[jnp.argmax(dimension_scores + offsets, 1)], offsets

        inputs = scores.swapaxes(0, 1), jnp.asarray(self.action_embedding), self.output_weight
        is_unrolled = len(self.output_weight) <= MAX_UNROLLED_DIMENSIONS
        return jax.lax.scan(select_action, context, inputs, unroll=is_unrolled)[1].swapaxes(0, 1)


class AutoregressiveHead(NamedTuple):
    """A `Linear` head whose outputs are followed by the context of its `conditioner`."""

    weight: Array
    bias: Array
    conditioner: Conditioner

    def __call__(self, inputs: Array) -> Array:
        outputs = Linear(self.weight, self.bias)(inputs)
        return jnp.concatenate([outputs, self.conditioner.context(inputs)], 1)


class Conditioning(NamedTuple):
    """Determines the earlier actions on which an `AutoregressiveHead` conditions each dimension.

    They are those of `action` if it is given. Otherwise each maximizes its output plus `noise`.
    """

    mask: Array | None = None  # [batch, dimension, action]
    action: Array | None = None  # [batch, action_size]; the continuous columns are ignored
    noise: Array | None = None  # [batch, noise_size]

    def set_default_action(self, continuous_actions: Array, probabilities: Array) -> "Conditioning":
        """Without an `action`, use the mode of `probabilities` [batch, dimension, action]."""
        if self.action is not None:
            return self
        return self._replace(action=jnp.hstack([continuous_actions, probabilities.argmax(2)]))


def needs_conditioner(task: TaskSpec) -> bool:
    """Return whether `task` has several discrete action dimensions."""
    return len(task.discrete_action_sizes) > 1


def add_conditioners(
    initializer: Initializer, tasks: tuple[TaskSpec, ...], network: Network
) -> Network:
    """Return `network` with an `AutoregressiveHead` for each task that needs one."""
    heads: list[Any] = list(network.heads)
    for index, (task, head) in enumerate(zip(tasks, network.heads, strict=True)):
        if needs_conditioner(task) and isinstance(head, Linear):
            conditioner = Conditioner.init(initializer, task, head.weight.shape[0])
            heads[index] = AutoregressiveHead(head.weight, head.bias, conditioner)
    return network._replace(heads=tuple(heads))


def condition_outputs(
    head: Linear | AutoregressiveHead,
    task: TaskSpec,
    outputs: Array,
    conditioning: Conditioning,
    *,
    are_q_values: bool,
) -> Array:
    """Return the outputs of `head`, with those of each dimension conditioned on earlier ones.

    Q is the sum over dimensions of the selected terms. The offsets of every dimension but the first
    are shifted to leave its best legal term unchanged. No action then changes the best value that
    later dimensions can add, so selecting greedily in order maximizes Q exactly.

    Args:
        head: A `Linear` head's outputs are returned unchanged.
        task: Supplies the action dimensions.
        outputs: The result of `head`, as [batch, output].
        conditioning: The mask and the earlier actions.
        are_q_values: Whether the outputs are terms of Q instead of logits.

    Returns:
        An array [batch, output] whose last `task.logit_count` columns are the discrete actions'.
    """
    if not isinstance(head, AutoregressiveHead):
        return outputs
    logit_start = head.bias.shape[0] - task.logit_count
    others, logits, context = jnp.split(outputs, [logit_start, head.bias.shape[0]], 1)
    logits = logits.reshape(outputs.shape[0], len(task.discrete_action_sizes), -1)
    mask, action, noise = conditioning
    scores = mask_logits(task, logits, mask if action is None else encode_one_hot(task, action))
    if noise is not None:
        scores += noise[:, len(task.is_action_bounded) :].reshape(logits.shape)
    conditioned = logits + head.conditioner.compute_offsets(context, scores, mask)
    if are_q_values:
        best, conditioned_best = (mask_logits(task, x, mask).max(2) for x in (logits, conditioned))
        conditioned += (best - conditioned_best).at[:, 0].set(0)[:, :, None]
    return jnp.concatenate([others, conditioned.reshape(outputs.shape[0], -1)], 1)
