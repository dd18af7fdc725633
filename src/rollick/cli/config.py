"""`--config FILE`, which supplies the options that the command line leaves out."""

import difflib
import os
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from rollick.errors import Error

TABLE_OPTIONS = "settings", "env_kwargs", "eval_env_kwargs", "metrics", "constraints"
_INPUT_PATH_OPTIONS = "env", "eval_env", "log", "transfer", "warm_start"
# An option on the command line also replaces those in the file that it cannot be combined with.
_CONFLICTS = {
    "processes": ("workers", "cluster"),
    "workers": ("processes",),
    "transfer": ("warm_start",),
    "warm_start": ("transfer",),
}

config_option = click.option(
    "--config",
    metavar="FILE",
    help="A TOML file of options, such as a run's run.toml. The command line takes precedence.",
)


def merge_config_file(path_text: str, options: dict[str, Any]) -> dict[str, Any]:
    """Return the current command's `options`, completed from a TOML file.

    Raises:
        Error: If the file is invalid, or lists a value as unsaved that is not given.
    """
    from rollick.files import to_path, wrap_read_errors
    from rollick.storage import config_file

    context, path = click.get_current_context(), to_path(path_text)
    values = config_file.read_config_file(path)
    given = {
        name for name in options if context.get_parameter_source(name) != ParameterSource.DEFAULT
    }
    given -= set() if options["env"] else {"env"}
    with wrap_read_errors(path, "Correct it."):
        automatic = dict(values.pop(config_file.AUTOMATIC_KEY, {}))
        unsaved = [str(key) for key in values.pop(config_file.UNSAVED_KEY, [])]
        if isinstance(values.get("settings"), dict):
            values["settings"] = config_file.remove_automatic_values(values["settings"], automatic)
        from_file: dict[str, Any] = {}
        for key, value in config_file.remove_automatic_values(values, automatic).items():
            name, value = _convert_option(context, options, key, value, path.parent)
            from_file[name] = from_file.get(name, {}) | value if name in TABLE_OPTIONS else value
    replaced = given | {other for name in given for other in _CONFLICTS.get(name, ())}
    merged = options | {name: value for name, value in from_file.items() if name not in replaced}
    for name in given.intersection(TABLE_OPTIONS, from_file):
        merged[name] = from_file[name] | (options[name] or {})
    for key in unsaved:
        name, _, entry = key.partition(".")
        if not (entry in (merged.get(name) or ()) if entry else name in given):
            raise Error(
                f"{path} lists {key!r:.100} as unsaved: the run took it as code or as an object. "
                "Give it on the command line, or edit the file."
            )
    return merged


def _convert_option(
    context: click.Context, options: dict[str, Any], key: str, value: Any, directory: Path
) -> tuple[str, Any]:
    """Return the option that `key` names, by its name in Python or by its flag, and its value."""
    parameters = {
        alias.lstrip("-").replace("-", "_"): parameter
        for parameter in context.command.params
        if parameter.name in options
        for alias in (parameter.name, *parameter.opts)
    }
    if not (parameter := parameters.get(key.replace("-", "_"))):
        matches = difflib.get_close_matches(key, parameters, 1)
        hint = f"Did you mean {matches[0]!r}?" if matches else "An agent's go under [settings]."
        raise Error(f"There is no option {key!r:.100}. {hint}")
    name, is_repeated = str(parameter.name), parameter.multiple or parameter.nargs == -1
    if name in TABLE_OPTIONS and isinstance(value, dict):
        return name, value
    items = value if is_repeated and isinstance(value, list) else [value]
    is_text = isinstance(parameter.type, click.types.StringParamType) or name == "out"
    if any(isinstance(item, dict | list) or (is_text and type(item) is not str) for item in items):
        raise Error(f"{key} cannot be {value!r:.100}.")
    texts = [_resolve_path(x, directory) if name in _INPUT_PATH_OPTIONS else str(x) for x in items]
    try:
        value = parameter.process_value(context, texts if is_repeated else texts[0])
    except click.BadParameter as error:
        raise Error(f"{key}: {error.message}") from error
    return name, value or {} if name in TABLE_OPTIONS else value


def _resolve_path(text: str, directory: Path) -> str:
    """Prefer an input beside the configuration file to one in the working directory."""
    path, colon, name = text.rpartition(":")
    path, suffix = (path, colon + name) if path.endswith(".py") else (text, "")
    is_file_name = "." in path or os.path.isfile(directory / path / "run.json")
    return (
        f"{directory / path}{suffix}" if is_file_name and os.path.exists(directory / path) else text
    )
