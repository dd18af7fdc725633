"""The package works when it is installed outside the checkout."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support.helpers import TESTS_DIRECTORY, run_python

PACKAGE_DATA_PATHS = [
    "py.typed",
    "problems/gomoku/weights/15x15.safetensors",
    "problems/grid/data/case39.m",
    *(f"problems/{problem}/data/agent.safetensors" for problem in ("codec", "siting", "refer")),
]


def copy_project(project_directory):
    shutil.copytree(
        TESTS_DIRECTORY.parent / "src",
        project_directory / "src",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    for file_name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(TESTS_DIRECTORY.parent / file_name, project_directory)


def build_wheel(project_directory):
    """Return the path of a wheel built from the project."""
    run_python("-m", "build", "--no-isolation", "--outdir", "dist", project_directory)
    (wheel_path,) = Path("dist").glob("*.whl")
    return wheel_path


def create_git_repository(project_directory):
    """Commit the project to a new repository, and return its URL for pip."""
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for arguments in ["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "All"]:
        subprocess.run(["git", *arguments], cwd=project_directory, check=True, capture_output=True)
    return f"git+{project_directory.as_uri()}"


@pytest.mark.parametrize(
    "create_requirement", [build_wheel, create_git_repository], ids=["wheel", "git"]
)
def test_installed_package_contains_data_files_and_trains(create_requirement, tmp_path):
    project_directory, install_directory = tmp_path / "project", tmp_path / "site"
    copy_project(project_directory)
    pip_options = "--no-deps", "--no-build-isolation", "--target", install_directory
    run_python("-m", "pip", "install", *pip_options, create_requirement(project_directory))

    environ = os.environ | {"PYTHONPATH": str(install_directory)}
    module_path = run_python("-c", "import rollick; print(rollick.__file__)", env=environ).stdout
    assert module_path.startswith(str(install_directory))
    for relative_path in PACKAGE_DATA_PATHS:
        assert (install_directory / "rollick" / relative_path).exists()
    script_path = install_directory / "bin/rollick"
    process = run_python(script_path, "train", "CartPole-v1", "--json", env=environ)
    assert json.loads(process.stdout)["reason"] == "target"
