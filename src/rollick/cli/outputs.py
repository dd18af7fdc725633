"""Parameter types that declare what a command writes, so that it is validated before any work."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from rollick.errors import Error

TABLE_SUFFIXES = ".csv", ".tsv", ".parquet"


class OutputType(click.types.StringParamType):
    """A file or table that the command writes. The command must also have --replace.

    Args:
        *suffixes: The accepted file suffixes. With none, any name is accepted.
        model_kind: The kind of model that is written, if the output is a model file.
        is_deferred: Whether the command itself passes an existing output to `validate_output`,
            because only it can tell whether it generated that file.
        accepts_directory: Whether it may be a directory, whose files the command validates.
    """

    def __init__(
        self,
        *suffixes: str,
        model_kind: str | None = None,
        is_deferred: bool = False,
        accepts_directory: bool = False,
    ):
        super().__init__()
        self.suffixes = suffixes
        self.model_kind = model_kind
        self.is_deferred = is_deferred
        self.accepts_directory = accepts_directory

    def validate_value(self, value: str, replace: bool, inputs: list[str]) -> None:
        """Raise `Error` unless `value` may be written by a command that reads `inputs`."""
        from rollick.files import to_path, validate_output, validate_output_suffix

        if self.accepts_directory and to_path(value).is_dir():
            return
        replace = replace or self.is_deferred
        if TABLE_SUFFIXES[0] in self.suffixes:
            from rollick.tables.dependencies import TableOutput

            if table := TableOutput.from_destination(value):
                return validate_output(table, replace=replace, inputs=inputs)
        path = validate_output_suffix(value, *self.suffixes) if self.suffixes else to_path(value)
        if self.model_kind:
            from rollick.storage.model_file import validate_model_output

            return validate_model_output(path, self.model_kind, replace=replace, inputs=inputs)
        validate_output(path, replace=replace, inputs=inputs)


class OutputDirectoryType(click.ParamType):
    """A directory of outputs.

    Args:
        is_new_run: Whether it must not contain a run. Otherwise the command validates each file.
    """

    name = "directory"

    def __init__(self, is_new_run: bool = True):
        self.is_new_run = is_new_run

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        return Path(value).expanduser()


def validate_command_outputs(context: click.Context) -> None:
    """Validate each output of the current command, against the others and against its inputs.

    Every other text parameter counts as an input, so that none has to be declared.

    Raises:
        Error: If an output must not be written.
    """
    values = context.params
    outputs: list[tuple[OutputType, str]] = []
    inputs: list[str] = []
    for parameter in context.command.params:
        if (value := values.get(parameter.name or "")) is None:
            continue
        if isinstance(parameter.type, OutputType):
            outputs.append((parameter.type, value))
        elif isinstance(parameter.type, OutputDirectoryType):
            if parameter.type.is_new_run:
                from rollick.storage.run_directory import validate_unused_directory

                validate_unused_directory(value)
        elif parameter.name != "update":  # a model that is updated in place
            inputs += _list_input_names(value)
    for output_type, value in outputs:
        output_type.validate_value(value, values["replace"], inputs)
    if len({Path(value).expanduser().resolve() for _, value in outputs}) < len(outputs):
        raise Error("Two outputs name the same file. Choose a different path for each.")


def _list_input_names(value: Any) -> Iterator[str]:
    for item in value if isinstance(value, tuple | list) else [value]:
        if isinstance(item, str):
            yield item
            if (path := item.rpartition(":")[0]).endswith(".py"):  # FILE.py:NAME
                yield path
