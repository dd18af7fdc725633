"""Converts an agent's `State` to and from the contents of a checkpoint."""

from collections.abc import Callable, Iterable
from typing import Any

import jax

from rollick.agents.base import State
from rollick.replay.ring_buffer import RingBuffer
from rollick.storage import tensor_file
from rollick.storage.tensor_file import Arrays

RingBuffers = tuple[RingBuffer, ...]
_PREFIX = "state."


def save_agent_state(state: State) -> tuple[Arrays, RingBuffers]:
    """Return the arrays of `state`, and its ring buffers, which are stored incrementally.

    Hyperparameters are omitted: a resumed run takes them from its agent's settings.
    """
    arrays = tensor_file.flatten_tree(_select_stored_arrays(state), _PREFIX)
    return arrays, _get_ring_buffers(state)


def load_agent_state(
    template: State, arrays: Arrays, read_ring_buffers: Callable[[RingBuffers], RingBuffers]
) -> State:
    """Invert `save_agent_state`.

    Args:
        template: An initial state. It supplies the shapes, and the fields that are not stored.
        arrays: The checkpoint's arrays.
        read_ring_buffers: Maps the template's ring buffers to the stored ones.

    Raises:
        Error: If a stored shape differs from the template's.
    """
    state = tensor_file.restore_checkpoint_tree(_select_stored_arrays(template), arrays, _PREFIX)
    state = state._replace(hyperparameters=template.hyperparameters)
    return _replace_ring_buffers(state, read_ring_buffers(_get_ring_buffers(template)))


def _is_ring_buffer(node: Any) -> bool:
    return isinstance(node, RingBuffer)


def _get_ring_buffers(state: State) -> RingBuffers:
    return tuple(filter(_is_ring_buffer, jax.tree.leaves(state.replay, _is_ring_buffer)))


def _replace_ring_buffers(state: State, ring_buffers: Iterable[RingBuffer]) -> State:
    replacements = iter(ring_buffers)
    replay = jax.tree.map(
        lambda node: next(replacements) if _is_ring_buffer(node) else node,
        state.replay,
        is_leaf=_is_ring_buffer,
    )
    return state._replace(replay=replay)


def _select_stored_arrays(state: State) -> State:
    replay = tuple(buffer.apply_pending_priorities() for buffer in state.replay)
    state = state._replace(replay=replay, hyperparameters=None)
    return _replace_ring_buffers(state, [RingBuffer(None, None)] * len(_get_ring_buffers(state)))
