"""Translates a run's configuration to the contents of its run.toml."""

import ast
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rollick.envs.protocol import CompiledEnvHandle
from rollick.storage.config_file import AUTOMATIC_KEY, UNSAVED_KEY, is_toml_value
from rollick.storage.records import StoredRunConfig, to_json_data
from rollick.storage.run_directory import PRETRAINED_FILE
from rollick.training.agent_selection import AGENTS
from rollick.training.env_options import EnvOptions, is_same_source
from rollick.training.task_sources import is_dataset_path


def describe_sources(env_options: EnvOptions, log_paths: Sequence[Any]) -> dict[str, Any]:
    """Return the values that run.json lacks, since it never names code or input files."""
    values: dict[str, Any] = {UNSAVED_KEY: []}
    sources_by_key = {"env": env_options.envs, "eval_env": env_options.eval_envs, "log": log_paths}
    if env_options.eval_env_kwargs and all(
        map(is_same_source, env_options.eval_envs or (), env_options.envs)
    ):
        del sources_by_key["eval_env"]  # it follows `env`
    for key, sources in sources_by_key.items():
        names = list(map(_get_command_line_name, sources or ()))
        if None in names:
            values[UNSAVED_KEY].append(key)
        else:
            values[key] = names[0] if len(names) == 1 else names
    for key, flag in ("env_kwargs", "env_arg"), ("eval_env_kwargs", "eval_env_arg"):
        values[key], values[flag] = {}, []
        for name, value in getattr(env_options, key).items():
            if is_toml_value(value):
                values[key][name] = value
            elif _is_literal(value):  # TOML has no None and no tuples
                values[flag].append(f"{name}={value!r}")
            else:
                values[UNSAVED_KEY].append(f"{key}.{name}")
    return values


def create_config_values(config: StoredRunConfig, sources: dict[str, Any]) -> dict[str, Any]:
    """Return the contents of run.toml. `sources` is the result of `describe_sources`."""
    pretrained, settings = config.pretrained, to_json_data(config.settings)
    unsaved = sources[UNSAVED_KEY] + ["agent"] * (config.agent not in AGENTS)
    if settings.pop("torso", None):
        unsaved.append("settings.torso")
    env_counts = {task.env_count for task in config.tasks}
    values = {
        "name": config.run_name,
        "agent": config.agent,
        "effort": config.effort,
        "seed": config.seed,
        "envs": min(env_counts) if len(env_counts) == 1 else None,
        **config.stop_conditions,
        "select_by": config.objective.get("select_by"),
        "metrics": config.objective.get("metrics"),
        "constraints": config.objective.get("constraints"),
        "tensorboard": config.tensorboard,
    }
    if pretrained:
        values["warm_start" if pretrained["whole"] else "transfer"] = PRETRAINED_FILE
        values["freeze"] = pretrained["freeze"]
    automatic = {key: values[key] for key in config.automatic_options if values[key] is not None}
    return sources | {
        **to_json_data(values),
        UNSAVED_KEY: unsaved,
        "settings": {name: value for name, value in settings.items() if is_toml_value(value)},
        AUTOMATIC_KEY: automatic | config.automatic_settings,
    }


def _get_command_line_name(source: Any) -> str | None:
    """Return the argument that names `source` in any working directory, or None for an object."""
    source = source.source if isinstance(source, CompiledEnvHandle) else source
    if not isinstance(source, str | os.PathLike):
        return None
    text = str(os.fspath(source))
    path, _, name = text.rpartition(":")
    if path.endswith(".py"):
        return f"{os.path.abspath(path)}:{name}"
    return os.path.abspath(Path(text).expanduser()) if is_dataset_path(text) else text


def _is_literal(value: Any) -> bool:
    try:
        return type(value) in (type(None), tuple, list, dict) and (
            ast.literal_eval(repr(value)) == value
        )
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return False
