"""Converts spaces to types, from which Pydantic derives request validation and the JSON schema."""

import itertools
from typing import Annotated, Any

import numpy as np
from gymnasium import spaces
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, with_config
from typing_extensions import TypedDict

from rollick.errors import Error
from rollick.spaces.layout import LeafSpace, get_space_leaves, get_subspaces

MAX_REPORTED_ERRORS = 5
_MAX_FLOAT32 = float(np.finfo(np.float32).max)


def create_space_type(space: spaces.Space, name: str) -> Any:
    """Return the type of the JSON representation of a sample of `space`.

    A Dict is an object, and a Tuple or an array is a list. The bounds of a Box are not enforced.

    Args:
        space: A supported space.
        name: The name of the type in the JSON schema.

    Raises:
        Error: If two keys of a Dict have the same string form.
    """
    if isinstance(space, LeafSpace):
        return _create_leaf_type(space)
    assert isinstance(space, spaces.Dict | spaces.Tuple)
    type_by_key = {
        key: create_space_type(subspace, f"{name}_{index}")
        for index, (key, subspace) in enumerate(get_subspaces(space))
    }
    if isinstance(space, spaces.Tuple):
        return tuple[*type_by_key.values()]  # type: ignore[misc]
    key_by_string = {str(key): key for key in type_by_key}
    if len(key_by_string) < len(type_by_key):
        raise Error(f"Two keys of {space} are equal as strings, so JSON cannot distinguish them.")

    def restore_keys(fields: dict[str, Any]) -> dict[Any, Any]:
        return {key_by_string[string]: value for string, value in fields.items()}

    field_types = {string: type_by_key[key] for string, key in key_by_string.items()}
    return Annotated[create_object_type(name, field_types), AfterValidator(restore_keys)]


def create_object_type(name: str, field_types: dict[str, Any]) -> Any:
    """Return the type of a JSON object that has `field_types` and no other keys."""

    def limit_unknown_keys(value: Any) -> Any:
        """Drop the unknown keys that would not be reported: Pydantic builds an error for each."""
        if not isinstance(value, dict) or len(value) <= len(field_types) + MAX_REPORTED_ERRORS:
            return value
        unknown_keys = (key for key in value if key not in field_types)
        kept_keys = *field_types, *itertools.islice(unknown_keys, MAX_REPORTED_ERRORS)
        return {key: value[key] for key in kept_keys if key in value}

    typed_dict = TypedDict(name, field_types)  # type: ignore[misc]
    strict_dict = with_config(ConfigDict(extra="forbid"))(typed_dict)
    return Annotated[strict_dict, BeforeValidator(limit_unknown_keys)]


def create_list_type(item_type: Any, min_length: int, max_length: int) -> Any:
    """Return the type of a JSON list whose validation stops at the first invalid item."""
    constraints = Field(min_length=min_length, max_length=max_length, fail_fast=True)
    return Annotated[list[item_type], constraints]


def convert_to_json(sample: Any) -> Any:
    """Convert a sample of a space to JSON-serializable lists, dicts and numbers."""
    if isinstance(sample, dict):
        return {str(key): convert_to_json(value) for key, value in sample.items()}
    if isinstance(sample, tuple):
        return [convert_to_json(value) for value in sample]
    return np.asarray(sample).tolist()


def _create_leaf_type(space: LeafSpace) -> Any:
    shape, dtype_kind = tuple(map(int, space.shape or ())), np.dtype(space.dtype).kind
    value_type: Any = Annotated[float, Field(strict=True, ge=-_MAX_FLOAT32, le=_MAX_FLOAT32)]
    if dtype_kind == "b":
        value_type = bool
    elif dtype_kind != "f":
        minimum, maximum = -(2**63), 2**63 - 1
        if all(shape) and not isinstance(space, spaces.Box):
            (leaf,) = get_space_leaves(space, "observation")
            low, high = leaf.get_bounds()
            minimum, maximum = int(low.min()), int(high.max())
        value_type = Annotated[int, Field(ge=minimum, le=maximum)]
    for size in reversed(shape):
        value_type = create_list_type(value_type, size, size)
    return value_type
