"""Options that several commands share, and their parsers."""

import ast
import contextlib
import functools
import json
from collections.abc import Callable
from typing import Any

import click

from rollick.cli.outputs import TABLE_SUFFIXES, OutputDirectoryType, OutputType
from rollick.errors import Error
from rollick.settings import coerce_to_int

Decorator = Callable[[Any], Any]


class CountType(click.ParamType):
    """An integer, which may be written as 200_000 or 1e6."""

    name = "integer"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        number = click.FLOAT.convert(value, param, ctx)
        return int(number) if number.is_integer() else click.INT.convert(value, param, ctx)


def compose_decorators(*decorators: Decorator) -> Decorator:
    """Return one decorator that is equivalent to stacking `decorators`, the first on top."""
    return lambda command: functools.reduce(
        lambda function, decorate: decorate(function), reversed(decorators), command
    )


def drop_unset_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` without the None values, so that the library's defaults apply."""
    return {name: value for name, value in options.items() if value is not None}


def create_settings_option(description: str) -> Decorator:
    """Return `--set NAME=VALUE`, which the command receives as the dict `settings`."""
    return click.option(
        "--set",
        "settings",
        multiple=True,
        callback=_parse_settings,
        metavar="NAME=VALUE",
        help=f"{description} May be repeated.",
    )


def _parse_settings(
    context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, Any]:
    settings = {}
    for pair in pairs:
        name, _, text = pair.partition("=")
        if not text:
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE, as in gamma=0.9.")
        settings[name.strip().replace("-", "_")] = _parse_setting_value(text.strip().lower())
    return settings


def _parse_setting_value(text: str) -> Any:
    if ":" in text:  # a schedule, which the agent parses
        return text
    if "," in text:
        return tuple(_parse_setting_value(part.strip()) for part in text.split(","))
    try:
        number = float(text)
    except ValueError:
        return {"true": True, "false": False}.get(text, text)
    return coerce_to_int(number)


def _parse_metrics(
    context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> dict[str, str] | None:
    """A key without a reduction is summed, unless it has a default of its own."""
    metrics = {}
    for value in values:
        key, _, reduction = value.rpartition(":")
        metrics[key or value] = reduction if key else "last" if value == "is_success" else "sum"
    return metrics or None


def _parse_env_kwargs(
    context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, Any] | None:
    """A value is a Python or JSON literal, or else text."""
    env_kwargs: dict[str, Any] = {}
    for pair in pairs:
        name, separator, text = pair.partition("=")
        if not (name and separator):
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE, as in lead_time=3.")
        env_kwargs[name] = text
        for parse in json.loads, ast.literal_eval:
            with contextlib.suppress(
                ValueError, SyntaxError, TypeError, RecursionError, MemoryError
            ):
                env_kwargs[name] = parse(text)
                break
    return env_kwargs or None


def _parse_constraints(
    context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, float] | None:
    constraints = {}
    for pair in pairs:
        key, _, text = pair.rpartition("=")
        if not key or type(limit := _parse_setting_value(text)) not in (int, float):
            raise click.BadParameter(f"{pair!r} is not KEY=LIMIT, as in cost=25.")
        constraints[key] = float(limit)
    return constraints or None


def create_run_directory_option(
    name: str, description: str = "The run directory.", is_new_run: bool = True
) -> Decorator:
    """Return `--out DIR`, whose help gives runs/`name`-N as the default."""
    help = f"{description} [default: runs/{name}-N]"
    return click.option("--out", type=OutputDirectoryType(is_new_run), metavar="DIR", help=help)


def create_image_option(flag: str, description: str) -> Decorator:
    """Return an option that names an image file to write."""
    help = f"{description}: .png, .svg or .pdf."
    return click.option(
        flag,
        type=OutputType(".png", ".svg", ".pdf"),
        metavar="FILE",
        callback=_parse_image_path,
        help=help,
    )


def _parse_image_path(
    context: click.Context, parameter: click.Parameter, path: str | None
) -> str | None:
    from rollick.image_io import validate_image_path

    try:
        return path and str(validate_image_path(path))
    except Error as error:
        raise click.BadParameter(str(error)) from error


def create_cluster_options(workers_description: str) -> Decorator:
    """Return `--workers` and `--cluster`."""
    return compose_decorators(
        click.option("--workers", type=int, help=workers_description),
        click.option(
            "--cluster",
            metavar="HOST:PORT",
            help="The Ray cluster of the workers. [default: a private local one]",
        ),
    )


def create_table_option(help: str) -> Decorator:
    """Return `--out TABLE`, a file or DATABASE#TABLE to write."""
    return click.option("--out", type=OutputType(*TABLE_SUFFIXES), metavar="TABLE", help=help)


task_option = click.option("--task", help="One task of a multi-task policy, by name or index.")
seed_option = click.option(
    "--seed", type=click.IntRange(0), default=0, show_default=True, help="The random seed."
)
replace_option = click.option(
    "--replace", is_flag=True, help="Replace existing output files or tables."
)
plot_option = create_image_option("--plot", "Plot the curves")
metric_option = click.option(
    "--metric",
    "metrics",
    multiple=True,
    callback=_parse_metrics,
    metavar="KEY:REDUCTION",
    help="Measure an info key by its sum, mean, max or last value in an episode. May be repeated.",
)
env_arg_option = click.option(
    "--env-arg",
    "env_kwargs",
    multiple=True,
    callback=_parse_env_kwargs,
    metavar="NAME=VALUE",
    help="A keyword argument with which to create the environment. May be repeated.",
)
eval_env_arg_option = click.option(
    "--eval-env-arg",
    "eval_env_kwargs",
    multiple=True,
    callback=_parse_env_kwargs,
    metavar="NAME=VALUE",
    help="Like --env-arg, for the evaluation environment alone. May be repeated.",
)
constraint_option = click.option(
    "--constraint",
    "constraints",
    multiple=True,
    callback=_parse_constraints,
    metavar="KEY=LIMIT",
    help="An upper limit on the mean episode sum of an info key. May be repeated.",
)
