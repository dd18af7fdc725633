"""The result of one forward pass of the actor, and its layout as one array."""

from typing import NamedTuple

import jax.numpy as jnp

from rollick.types import Array


class ActorOutput(NamedTuple):
    """The actor's outputs for a batch. All fields share the leading axes.

    Compiled code returns them packed into one array, because each separate result of a compiled
    call takes time to fetch. Only `pack` and `unpack` know the layout.
    """

    env_action: Array  # [..., action_size], squashed as the environment receives it
    action: Array  # [..., action_size], as sampled
    log_prob: Array  # [...]; for a greedy model, 0 for the greedy action and negative otherwise
    recurrent_state: Array | None  # [..., recurrent_state_size], for the next step

    def pack(self) -> Array:
        """Concatenate the fields along the last axis."""
        columns = [self.env_action, self.action, self.log_prob[..., None]]
        if self.recurrent_state is not None:
            columns.append(self.recurrent_state)
        return jnp.concatenate(columns, -1)

    @classmethod
    def unpack(cls, packed: Array, action_size: int) -> "ActorOutput":
        """Invert `pack`. The fields are views of `packed`."""
        state_start = 2 * action_size + 1
        return cls(
            packed[..., :action_size],
            packed[..., action_size : 2 * action_size],
            packed[..., 2 * action_size],
            packed[..., state_start:] if packed.shape[-1] > state_start else None,
        )
