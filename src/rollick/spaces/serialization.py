"""Serializes spaces as JSON plus arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.spaces.layout import get_subspaces


def serialize_space(
    space: spaces.Space, name: str, arrays: dict[str, np.ndarray]
) -> dict[str, Any]:
    """Return the JSON description of `space`.

    Args:
        space: The space to serialize.
        name: The prefix of its keys in `arrays`.
        arrays: Receives the bounds, which keep their exact dtype there.
    """
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys, subspaces = zip(*get_subspaces(space), strict=True) if space.spaces else ((), ())
        descriptions = [
            serialize_space(subspace, f"{name}.{index}", arrays)
            for index, subspace in enumerate(subspaces)
        ]
        if isinstance(space, spaces.Tuple):
            return {"type": "Tuple", "parts": descriptions}
        return {"type": "Dict", "keys": list(keys), "parts": descriptions}
    if isinstance(space, spaces.Box):
        arrays[f"{name}.low"], arrays[f"{name}.high"] = space.low, space.high
        return {"type": "Box"}
    if isinstance(space, spaces.MultiDiscrete):
        arrays[f"{name}.nvec"], arrays[f"{name}.start"] = space.nvec, space.start
        return {"type": "MultiDiscrete"}
    if isinstance(space, spaces.Discrete):
        n, start = int(space.n), int(space.start)
        return {"type": "Discrete", "n": n, "start": start, "dtype": str(space.dtype)}
    assert isinstance(space, spaces.MultiBinary)
    return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}


def deserialize_space(
    fields: Mapping[str, Any], name: str, arrays: Mapping[str, np.ndarray]
) -> spaces.Space:
    """Invert `serialize_space`.

    Raises:
        ValueError: If `fields` names an unknown type of space.
    """
    match fields["type"]:
        case "Tuple" | "Dict" as kind:
            subspaces = [
                deserialize_space(description, f"{name}.{index}", arrays)
                for index, description in enumerate(fields["parts"])
            ]
            if kind == "Tuple":
                return spaces.Tuple(subspaces)
            return spaces.Dict(list(zip(fields["keys"], subspaces, strict=True)))
        case "Box":
            low, high = arrays[f"{name}.low"], arrays[f"{name}.high"]
            return spaces.Box(low, high, low.shape, low.dtype.type)
        case "MultiDiscrete":
            nvec = arrays[f"{name}.nvec"]
            return spaces.MultiDiscrete(nvec, nvec.dtype.type, start=arrays[f"{name}.start"])
        case "Discrete":
            return spaces.Discrete(fields["n"], start=fields["start"], dtype=fields["dtype"])
        case "MultiBinary":
            return spaces.MultiBinary(fields["n"])
    raise ValueError(f"the space type {fields['type']!r} is unknown")
