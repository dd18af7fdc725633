"""What all commands have in common: exit statuses, error messages and a fast `--help`."""

import json
from pathlib import Path

import pytest
from support.helpers import TESTS_DIRECTORY, run_command, run_python


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("train Unknown-v0", "Cannot make 'Unknown-v0'"),
        ("train CartPole-v1 --agent unknown", "ppo, a2c, sac"),
        ("train CartPole-v1 --set gama=1", "no setting 'gama'"),
        ("train CartPole-v1 --set gamma", "NAME=VALUE"),
        ("train CartPole-v1 --steps invalid", "not a valid"),
        ("train CartPole-v1 --seeds 0", "seeds must"),
        ("eval missing", "no such file"),
        ("resume missing", "it has no run.json"),
        ("report missing", "no such file"),
        ("export missing policy.safetensors", "ends in .onnx"),
        ("serve missing", "no such file"),
        ("check probes.py:counter", "Its classes are: "),
        ("check Unknown-v0", "Cannot make 'Unknown-v0'"),
    ],
)
def test_usage_error_exits_with_status_2_and_no_traceback(command_line, message):
    Path("probes.py").symlink_to(TESTS_DIRECTORY / "support/envs.py")
    process = run_command(*command_line.split(), "--json", status=2)
    assert message in process.stderr
    assert "Traceback" not in process.stderr
    assert message in json.loads(process.stdout)["error"]
    assert not list(Path().glob("runs/*"))


@pytest.mark.parametrize(
    ("module_name", "command_line", "requirement"),
    [
        ("Box2D", "train LunarLander-v3", "rollick[box2d]"),
        ("tensorboard", "train CartPole-v1 --tensorboard", "rollick[tensorboard]"),
        ("onnx", "export run policy.onnx", "rollick[onnx]"),
        ("fastapi", "serve run", "rollick[serve]"),
        ("matplotlib", "report run", "rollick[report]"),
    ],
)
def test_missing_extra_error_names_install_command(module_name, command_line, requirement):
    script = f"import sys; sys.modules['{module_name}'] = None; import rollick.__main__"
    process = run_python("-c", script, *command_line.split(), status=2)
    assert f'pip install "{requirement}"' in process.stderr


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["eval", "-h"]])
def test_help_is_complete_and_imports_neither_jax_nor_numpy(arguments):
    process = run_python("-X", "importtime", "-m", "rollick", *arguments)
    assert "Usage:" in process.stdout
    command_list = process.stdout.partition("Commands:")[2]
    assert "...\n" not in command_list  # click's marker for a truncated summary
    assert "jax" not in process.stderr
    assert "numpy" not in process.stderr
