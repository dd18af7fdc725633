from pathlib import Path

import pytest

import rollick
from rollick.cli.config import merge_config_file
from rollick.cli.train import train


def merge_options(text, *arguments, path="run.toml"):
    Path(path).write_text(text)
    with train.make_context("train", list(arguments)) as context:
        options = {k: v for k, v in context.params.items() if k not in ("config", "as_json")}
        return merge_config_file(path, options)


def test_command_line_takes_precedence_entry_by_entry():
    text = 'env = "a"\nseed = 3\nsteps = 1e3\nprocesses = 2\nsettings = {gamma = 0.5, clip = 0.1}'
    options = merge_options(text, "b", "--seed=0", "--set=clip=0.3", "--workers=1")
    assert (options["env"], options["seed"], options["steps"]) == (("b",), 0, 1000)
    assert (options["processes"], options["settings"]) == (None, {"gamma": 0.5, "clip": 0.3})


def test_automatic_value_applies_only_once_it_is_edited():
    text = "envs = 8\nsettings = {gamma = 0.5, epochs = 6}\n"
    text += "automatic = {envs = 8, gamma = 0.99, epochs = 6}"
    options = merge_options(text)
    assert (options["envs"], options["settings"]) == (None, {"gamma": 0.5})


def test_input_beside_the_file_is_preferred():
    Path("project").mkdir()
    Path("project/env.py").touch()
    options = merge_options('env = ["env.py:Env", "other.py:Env"]', path="project/run.toml")
    assert options["env"] == ("project/env.py:Env", "other.py:Env")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stpes = 1", "Did you mean 'steps'"),
        ("gamma = 0.9", r"under \[settings\]"),
        ("seed = 1.5", "seed: '1.5' is not a valid integer"),
        ("seed = true", "seed: 'True' is not a valid integer"),
        ("steps = [1]", r"steps cannot be \[1\]"),
        ("agent = 1", "agent cannot be 1"),
        ("settings = 1", "settings cannot be 1"),
        ("automatic = 1", "Cannot load run.toml"),
        ("steps = ", "Cannot load run.toml"),
        ('unsaved = ["env"]', "'env' as unsaved"),
        ('unsaved = ["env_kwargs.prices"]', "'env_kwargs.prices' as unsaved"),
    ],
)
def test_invalid_file_raises_error(text, message):
    with pytest.raises(rollick.Error, match=message):
        merge_options(text)
