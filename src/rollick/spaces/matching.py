"""Checks that policies and environments have compatible spaces."""

from typing import Any, Protocol

from gymnasium.spaces import Box, Space

from rollick.errors import Error
from rollick.spaces.actions import ActionCodec
from rollick.spaces.layout import get_space_leaves
from rollick.spaces.observations import ObservationCodec


class HasCodecs(Protocol):
    """A policy's data or an environment's spec."""

    @property
    def obs_codec(self) -> ObservationCodec: ...

    @property
    def action_codec(self) -> ActionCodec: ...


def validate_same_spaces(
    first: HasCodecs, second: HasCodecs, first_name: str, second_name: str
) -> None:
    """Check that `first` and `second` have equal observation and action spaces.

    The bounds of an observation Box may differ, since nothing depends on them.

    Raises:
        Error: If a space differs. The message uses `first_name` and `second_name`.
    """
    if _get_obs_layout(first.obs_codec.space) != _get_obs_layout(second.obs_codec.space):
        kind, first_space, second_space = (
            "observation",
            first.obs_codec.space,
            second.obs_codec.space,
        )
    elif first.action_codec.space != second.action_codec.space:
        kind, first_space, second_space = (
            "action",
            first.action_codec.space,
            second.action_codec.space,
        )
    else:
        return
    raise Error(
        f"The {kind} space is {first_space} for {first_name}, but {second_space} for "
        f"{second_name}. Use the same environment for both."
    )


def _get_obs_layout(space: Space) -> list[Any]:
    return [
        (leaf.path, leaf.shape, None if isinstance(leaf.space, Box) else leaf.space)
        for leaf in get_space_leaves(space, "observation")
    ]
