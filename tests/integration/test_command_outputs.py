"""Walks every parameter of every command, and checks that no output loses data."""

import contextlib
import gc
import os
import signal
import sqlite3
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from support.helpers import read_files

from rollick.cli import command as command_module
from rollick.cli.main import main
from rollick.cli.options import CountType
from rollick.cli.outputs import OutputDirectoryType, OutputType

# An MLflow store is only appended to.
RUN_PARAMETERS = "env_kwargs eval_env eval_env_kwargs metrics select_by constraints name mlflow"
# The text parameters that name nothing to replace. Any other must have an output type.
READ_ONLY_PARAMETERS = {
    "check": "env",
    "train": f"env agent log transfer warm_start settings cluster config {RUN_PARAMETERS}",
    "resume": f"run env settings cluster {RUN_PARAMETERS}",
    "tune": "env agent settings cluster",
    "eval": "policy env named_envs env_kwargs metrics task",
    "ensemble": "policies env",
    "report": "runs env",
    "export": "policy task",
    "serve": "policy task host token",
    "mdp solve": "source state action next_state probability reward cost",
    "mdp evaluate": "policy source state action next_state probability reward cost",
    "self-play": "game warm_start settings",
    "gomoku play": "weights",
    "gomoku train": "warm_start settings",
    "gomoku match": "weights opponent engine",
    "gomoku engine": "weights",
    "bandit fit": "log settings update action reward rewarded propensity visit time "
    "position user users items user_columns item_columns as_text",
    "bandit recommend": "model users items user_ids values",
    "bandit evaluate": "log policy settings action reward rewarded propensity visit time "
    "position user users items user_columns item_columns as_text",
    "bandit simulate": "source label settings action reward rewarded propensity visit time "
    "position user users items user_columns item_columns as_text",
    "grid dispatch": "run loads",
    "grid flow": "case",
    "grid simulate": "faults machines case",
    "grid train": "faults machines agent settings case",
    "codec encode": "source masks boxes agent model mean std",
    "codec train": "directory cluster model mean std",
    "codec bench": "directory judges methods agent model mean std",
    "site plan": "file",
    "site play": "demand agent",
    "triage train": "table label prices ignore",
    "triage ask": "run",
    "triage predict": "run table",
    "refer describe": "scenes scene_name object_id agent",
    "refer resolve": "scenes program scene_name",
    "refer train": "scenes",
    "nas search": "data label ignore table metric choices score cluster method",
}
# What each command needs besides its required parameters, to get as far as its output.
EXTRA_ARGUMENTS = {"nas search": ["data.csv"], "tune": ["--trials", "1"]}
# The file whose presence stops a command that resumes in its output directory.
DIRECTORY_FILES = {"nas search": "network.onnx", "tune": "study.jsonl"}
USER_CONTENT = "the user's own data\n"


def list_commands(group=main, prefix=""):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from list_commands(command, f"{prefix}{name} ")
        else:
            yield f"{prefix}{name}", command


COMMANDS = dict(list_commands())


def list_parameters(parameter_type, suffix=None):
    return [
        pytest.param(name, parameter, id=f"{name} {parameter.opts[-1]}")
        for name, command in COMMANDS.items()
        for parameter in command.params
        if isinstance(parameter.type, parameter_type)
        and (suffix is None or suffix in parameter.type.suffixes)
    ]


for_each_output = pytest.mark.parametrize(("name", "output"), list_parameters(OutputType))
for_each_table = pytest.mark.parametrize(("name", "output"), list_parameters(OutputType, ".csv"))


@pytest.fixture(autouse=True)
def keep_process_state(monkeypatch):
    """A command owns its process. These keep it from changing the one that runs the tests."""
    monkeypatch.setattr(command_module, "_redirect_stdout", lambda: sys.stdout)
    monkeypatch.setattr(command_module, "initialize_jax", lambda: None)
    monkeypatch.setattr(gc, "freeze", lambda: None)
    monkeypatch.setattr(signal, "signal", lambda *arguments: None)
    monkeypatch.setattr(os, "environ", os.environ.copy())


def get_file_name(output, stem):
    default_suffix = ".heic" if output.type.accepts_directory else ".safetensors"
    return stem + next(iter(output.type.suffixes), default_suffix)


def assert_rejected(name, output, destination, message, *options, source="source.txt"):
    """Run the command on an invalid `source`, so `message` shows that it stopped before reading."""
    Path("source.txt").touch()
    arguments = [*name.split(), *EXTRA_ARGUMENTS.get(name, ()), *options]
    for parameter in COMMANDS[name].params:
        flag = parameter.opts[-1:] if isinstance(parameter, click.Option) else []
        if parameter is output:
            arguments += [*flag, destination]
        elif parameter.required:
            arguments += [*flag, "1" if flag else source]
    files = read_files(".")
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 2 and message in result.stderr, result.output
    assert {path: data for path, data in read_files(".").items() if path.name != ".lock"} == files


def list_input_arguments(name, source):
    """Pass `source` to a command whose input is optional."""
    has_input = any(isinstance(x, click.Argument) and x.required for x in COMMANDS[name].params)
    if name == "nas search":
        return ["--table", source]
    return [] if has_input else [source]


@pytest.mark.parametrize("name", COMMANDS)
def test_each_text_parameter_is_declared_as_output_or_read_only(name):
    value_types = (
        click.types.IntParamType, click.types.FloatParamType, click.types.BoolParamType,
        click.Choice, CountType, OutputType, OutputDirectoryType,
    )  # fmt: skip
    names = {x.name for x in COMMANDS[name].params if not isinstance(x.type, value_types)}
    assert names <= set(READ_ONLY_PARAMETERS.get(name, "").split())


@for_each_output
def test_existing_file_is_rejected_without_replace(name, output):
    Path(destination := get_file_name(output, "old")).write_text(USER_CONTENT)
    assert_rejected(name, output, destination, "exists already")
    assert_rejected(name, output, f"missing/../{destination}", "exists already")


@for_each_output
def test_dangling_symlink_is_rejected_without_replace(name, output):
    Path(destination := get_file_name(output, "link")).symlink_to("nowhere")
    assert_rejected(name, output, destination, "exists already")


@for_each_output
@pytest.mark.parametrize("create_link", [os.symlink, os.link])
def test_link_to_input_is_rejected_with_replace(name, output, create_link):
    Path("source.txt").write_text(USER_CONTENT)
    create_link("source.txt", destination := get_file_name(output, "link"))
    arguments = list_input_arguments(name, "source.txt")
    assert_rejected(name, output, destination, "is an input", "--replace", *arguments)


@for_each_output
def test_path_below_file_is_rejected(name, output):
    destination = get_file_name(output, "source.txt/new")
    assert_rejected(name, output, destination, "not a writable directory")


@for_each_output
def test_run_file_is_rejected_with_replace(name, output):
    Path("run").mkdir()
    for file_name in "run.json", "history.csv", "checkpoint.safetensors":
        Path("run", file_name).write_text(USER_CONTENT)
    for path in Path("run").iterdir():
        is_accepted = path.suffix in (output.type.suffixes or [path.suffix])
        message = "a file of a run" if is_accepted else "Use a file name that ends in"
        assert_rejected(name, output, str(path), message, "--replace")


@for_each_table
def test_existing_table_is_rejected_unless_replaced_and_unread(name, output):
    with contextlib.closing(sqlite3.connect("data.db")) as connection:
        connection.executescript(
            "create table base (x); create view outer_view as select * from base"
        )
    assert_rejected(name, output, "data.db#base", "exists already")
    source = "data.db#outer_view"
    options = "--replace", *list_input_arguments(name, source)
    assert_rejected(name, output, "data.db#base", "is an input", *options, source=source)


@pytest.mark.parametrize(("name", "output"), list_parameters(OutputDirectoryType))
def test_used_output_directory_is_rejected(name, output):
    Path("old").mkdir()
    Path("old", DIRECTORY_FILES.get(name, "policy.safetensors")).write_text(USER_CONTENT)
    assert_rejected(name, output, "old", "old", source="CartPole-v1")


def test_two_outputs_cannot_share_a_path():
    (output,) = (x for x in COMMANDS["codec bench"].params if x.name == "plot")
    assert_rejected("codec bench", output, "a.png", "the same file", "--maps", "./a.png")
