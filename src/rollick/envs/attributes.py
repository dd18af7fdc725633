"""Sets attributes of environment instances during a run, and stores their values as JSON."""

import copy
import difflib
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorWrapper

from rollick.envs.user_code import wrap_user_exceptions
from rollick.errors import Error

Attributes = Mapping[str, Any]
CHECKPOINT_KEY = "env_attributes"
# The run reads these once, and builds its networks and compiled code from them.
FIXED_ATTRIBUTES = "observation_space", "action_space", "episode_limit"
_NUMERIC_KINDS = "fiub"


def copy_attributes(attributes: Attributes) -> dict[str, Any]:
    """Return the attributes as a checkpoint would restore them, sharing no memory with these.

    Raises:
        Error: If an attribute is fixed, or its value is not plain data.
    """
    copies = {}
    for name, value in attributes.items():
        if name in FIXED_ATTRIBUTES:
            raise Error(f"set_env_attributes cannot change {name}, which is fixed for a run.")
        try:
            copies[name] = deserialize_values(serialize_values(value))
        except (TypeError, RecursionError):
            raise Error(
                f"set_env_attributes({name}={value!r:.100}) cannot be saved in a checkpoint. Pass "
                "numbers, strings, None, numeric arrays, or lists, tuples and dicts of these."
            ) from None
    return copies


def validate_attribute_names(env: Any, names: Iterable[str]) -> None:
    """Raise `Error` unless `env`, or an environment that it wraps, has each of `names`."""
    layers = list(_iterate_layers(env))
    for name in names:
        if not any(hasattr(layer, name) for layer in layers):
            raise create_unknown_attribute_error(name, [key for x in layers for key in dir(x)])


def assign_attributes(env: Any, attributes: Attributes) -> None:
    """Set each attribute on the outermost layer of `env` that has it, or else on the innermost."""
    layers = list(_iterate_layers(env))
    for name, value in attributes.items():
        with wrap_user_exceptions(f"Setting the environment's attribute {name!r}"):
            owner = next((layer for layer in layers if hasattr(layer, name)), layers[-1])
            setattr(owner, name, copy.deepcopy(value))


def create_unknown_attribute_error(name: str, known_names: Iterable[str]) -> Error:
    """Return the error for an attribute that the environment does not have."""
    matches = difflib.get_close_matches(name, list(known_names), 1)
    hint = f"Did you mean {matches[0]!r}?" if matches else "Define it in __init__."
    return Error(f"set_env_attributes: the environment has no attribute {name!r:.100}. {hint}")


def serialize_values(value: Any) -> np.ndarray:
    """Return plain data as the bytes of a JSON text. Raises `TypeError` for any other value."""
    return np.frombuffer(json.dumps(_to_json(value)).encode(), np.uint8)


def deserialize_values(data: np.ndarray) -> Any:
    """Invert `serialize_values`."""
    return json.loads(data.tobytes(), object_hook=_from_json_object)


def _iterate_layers(env: Any) -> Iterator[Any]:
    yield env
    while isinstance(env, gym.Wrapper | VectorWrapper):
        env = env.env
        yield env


def _to_json(value: Any) -> Any:
    """Each type that JSON lacks becomes an object with one key, which names the type."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) is list:
        return list(map(_to_json, value))
    if type(value) is tuple:
        return {"tuple": list(map(_to_json, value))}
    if type(value) is dict:
        return {"dict": [[_to_json(key), _to_json(item)] for key, item in value.items()]}
    if isinstance(value, np.str_):
        return str(value)
    if hasattr(value, "__array_namespace__") and value.dtype.kind in _NUMERIC_KINDS:
        kind = "scalar" if isinstance(value, np.generic) else "array"
        return {kind: [value.dtype.name, list(value.shape), np.ravel(value).tolist()]}
    raise TypeError(type(value).__name__)


def _from_json_object(json_object: dict[str, Any]) -> Any:
    ((kind, contents),) = json_object.items()
    if kind in ("tuple", "dict"):
        return tuple(contents) if kind == "tuple" else dict(contents)
    dtype, shape, elements = contents
    if np.dtype(dtype).kind not in _NUMERIC_KINDS:
        raise ValueError(f"an environment attribute has the dtype {dtype!r:.100}")
    array = np.array(elements, dtype).reshape(shape)
    return array[()] if kind == "scalar" else array
