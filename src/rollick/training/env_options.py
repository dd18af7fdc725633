"""Applies `env_kwargs` and `eval_env` to a run's environments, and stores them in run.json."""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rollick.envs.attributes import deserialize_values, serialize_values
from rollick.envs.protocol import AnyEnv, CompiledEnvHandle
from rollick.envs.source import (
    BoundEnvFactory,
    FileEnvFactory,
    bind_env_kwargs,
    create_env_factory,
    get_registered_id,
    get_source_name,
)
from rollick.envs.user_code import validate_argument_names
from rollick.errors import Error
from rollick.storage.records import StoredRunConfig
from rollick.training.task_sources import is_dataset_path, to_eval_env_list

MAX_STORED_VALUE_BYTES = 2**16
_EVAL_ENV_KEYS = {"env", "env_id", "is_training_env"}
_UNSAVED = {"unsaved": True}  # in run.json, in place of a value that is not plain data


class EnvOptions(NamedTuple):
    """A run's environments, one for each task, before their keyword arguments are bound."""

    envs: list[Any]
    env_kwargs: dict[str, Any]
    eval_envs: list[Any] | None
    eval_env_kwargs: dict[str, Any]

    @classmethod
    def from_arguments(
        cls, envs: list[Any], env_kwargs: Any, eval_env: Any, eval_env_kwargs: Any
    ) -> "EnvOptions":
        """Validate the user's arguments. `eval_env_kwargs` alone evaluates a variant of `envs`."""
        env_kwargs = _copy_kwargs("env_kwargs", env_kwargs)
        eval_env_kwargs = _copy_kwargs("eval_env_kwargs", eval_env_kwargs)
        if eval_env is None and eval_env_kwargs:
            eval_env = envs
        eval_envs = to_eval_env_list(eval_env, len(envs))
        if env_kwargs and not eval_envs and all(map(is_dataset_path, envs)):
            raise Error(f"env_kwargs={env_kwargs!r:.100} has no meaning for a log. Leave it out.")
        return cls(envs, env_kwargs, eval_envs, eval_env_kwargs)

    @classmethod
    def from_stored_config(
        cls,
        stored: StoredRunConfig,
        envs: list[Any],
        env_kwargs: Any,
        eval_env: Any,
        eval_env_kwargs: Any,
    ) -> "EnvOptions":
        """Complete the arguments of `resume`. Raise `Error` if one that is code is missing."""
        if not stored.eval_envs and (eval_env is not None or eval_env_kwargs):
            raise Error(
                "The run has no eval_env, and scores on another environment would not compare "
                "with its own. Leave it out, or start a new run with warm_start."
            )
        if stored.eval_envs and eval_env is None:
            pairs = zip(stored.eval_envs, envs, strict=True)
            eval_env = [entry and _restore_eval_env(entry, env) for entry, env in pairs]
        return cls.from_arguments(
            envs,
            restore_kwargs("env_kwargs", stored.env_kwargs, env_kwargs),
            eval_env,
            restore_kwargs("eval_env_kwargs", stored.eval_env_kwargs, eval_env_kwargs),
        )

    def bind_envs(self) -> list[Any]:
        return [_bind_kwargs(env, self.env_kwargs) for env in self.envs]

    def bind_eval_envs(self) -> list[Any] | None:
        """Each receives those of `env_kwargs` that it takes, and then `eval_env_kwargs`."""
        return self.eval_envs and [
            _bind_kwargs(env, _select_accepted_kwargs(env, self.env_kwargs) | self.eval_env_kwargs)
            for env in self.eval_envs
        ]

    def to_stored_fields(self) -> dict[str, Any]:
        """Return the fields of `StoredRunConfig`."""
        return {
            "env_kwargs": _store_kwargs(self.env_kwargs),
            "eval_env_kwargs": _store_kwargs(self.eval_env_kwargs),
            "eval_envs": self.eval_envs and list(map(_store_eval_env, self.eval_envs, self.envs)),
        }


def validate_stored_env_options(stored: StoredRunConfig) -> None:
    """Raise a parsing error if these fields of run.json are damaged."""
    for value in *stored.env_kwargs.values(), *stored.eval_env_kwargs.values():
        if value != _UNSAVED:
            _restore_value(value)
    if stored.eval_envs is not None and not (
        len(stored.eval_envs) == len(stored.tasks)
        and all(entry is None or entry.keys() == _EVAL_ENV_KEYS for entry in stored.eval_envs)
    ):
        raise ValueError(f"eval_envs cannot be {stored.eval_envs!r:.100}")


def _bind_kwargs(env: Any, kwargs: dict[str, Any]) -> Any:
    """A handle, which the seeds of one configuration share, already has its arguments."""
    is_final = env is None or isinstance(env, CompiledEnvHandle) or is_dataset_path(env)
    return env if is_final else bind_env_kwargs(env, kwargs)


def _copy_kwargs(name: str, kwargs: Any) -> dict[str, Any]:
    if not isinstance(kwargs, Mapping | None) or not all(isinstance(k, str) for k in kwargs or ()):
        raise Error(f"{name} must be a dict with string keys, not {kwargs!r:.100}.")
    return dict(kwargs or {})


def _select_accepted_kwargs(env: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    if not kwargs or env is None or isinstance(env, AnyEnv | CompiledEnvHandle):
        return {}
    if isinstance(env, str | Path):
        if not isinstance(factory := create_env_factory(env), FileEnvFactory):
            return kwargs
        env = factory.function
    accepted = {}
    for name, value in kwargs.items():
        try:
            validate_argument_names("eval_env", env, [name])
        except Error:
            continue
        if not (isinstance(env, functools.partial) and name in env.keywords):
            accepted[name] = value
    return accepted


def _store_eval_env(eval_env: Any, env: Any) -> dict[str, Any] | None:
    if eval_env is None:
        return None
    return {
        "env": get_source_name(eval_env),
        "env_id": get_registered_id(eval_env),
        "is_training_env": is_same_source(eval_env, env),
    }


def is_same_source(first: Any, second: Any) -> bool:
    """Return whether two sources differ at most in their keyword arguments."""
    first, second = (
        each.source if isinstance(each, CompiledEnvHandle) else each for each in (first, second)
    )
    first, second = (
        each.function if isinstance(each, BoundEnvFactory) else each for each in (first, second)
    )
    return first is second or (isinstance(first, str) and first == second)


def _restore_eval_env(entry: dict[str, Any], env: Any) -> Any:
    if entry["is_training_env"]:
        return env
    if env_id := get_registered_id(entry["env_id"]):
        return env_id
    raise Error(
        f"The run's eval_env is code, recorded as {entry['env']!r:.100}, and a run directory never "
        "chooses code to run. Pass it again, as eval_env or --eval-env."
    )


def _store_kwargs(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {name: _store_value(value) for name, value in kwargs.items()}


def _store_value(value: Any) -> Any:
    if getattr(value, "nbytes", 0) > MAX_STORED_VALUE_BYTES:
        return _UNSAVED
    try:
        data = serialize_values(value)
    except (TypeError, RecursionError):
        return _UNSAVED
    return json.loads(data.tobytes()) if data.size <= MAX_STORED_VALUE_BYTES else _UNSAVED


def _restore_value(stored: Any) -> Any:
    return deserialize_values(np.frombuffer(json.dumps(stored).encode(), np.uint8))


def restore_kwargs(option: str, stored: dict[str, Any], requested: Any) -> dict[str, Any]:
    """Return the `requested` arguments over those `stored`. Raise `Error` if one is missing."""
    kwargs = _copy_kwargs(option, requested)
    for name in stored.keys() - kwargs.keys():
        if stored[name] == _UNSAVED:
            raise Error(
                f"The run's {option}[{name!r:.100}] was not saved, since it is an object or is "
                f"larger than {MAX_STORED_VALUE_BYTES:,} bytes. Pass it again in {option}."
            )
    return {
        name: kwargs[name] if name in kwargs else _restore_value(value)
        for name, value in stored.items()
    } | kwargs
