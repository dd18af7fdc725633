import math
import tomllib
from pathlib import Path

from rollick.storage.config_file import write_config_file


def test_written_file_parses_to_the_same_values():
    text = 'a "b" \\ \n[x]\x7f\x00é😀'
    values = {"name": text, "limit": -math.inf, "table": {text: [1, 1e-9, True, {"a.b": {}}]}}
    write_config_file(Path("run.toml"), values | {"unset": None})
    assert tomllib.loads(Path("run.toml").read_text("utf-8")) == values


def test_users_own_file_is_not_replaced():
    Path("run.toml").write_text("steps = 1\n")
    write_config_file(Path("run.toml"), {"steps": 2})
    assert Path("run.toml").read_text() == "steps = 1\n"
