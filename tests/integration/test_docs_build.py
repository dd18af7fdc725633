"""Sphinx builds the manual as a complete site that loads no external resources."""

import importlib
import pkgutil
import re
import shutil
from pathlib import Path

import click
import pytest
from support.helpers import TESTS_DIRECTORY, run_python

import rollick.problems
from rollick.cli.main import main

PUBLIC_MODULE_NAMES = [
    "rollick",
    *(f"rollick.{name}" for name in ("bandits", "compiled", "games", "kit", "tables")),
    *(info.name for info in pkgutil.iter_modules(rollick.problems.__path__, "rollick.problems.")),
]
EXTERNAL_RESOURCE_PATTERN = re.compile(
    r"""(?:src=|<link [^>]*href=|url\(|@import )["']?(?:https?:)?//[^ ]*"""
)


@pytest.fixture(autouse=True)
def copy_docs_sources(tmp_path):
    for directory_name in "docs", "examples":
        shutil.copytree(TESTS_DIRECTORY.parent / directory_name, tmp_path / directory_name)
    for file_name in "README.md", "CHANGELOG.md", "CONTRIBUTING.md", "LICENSE", "pyproject.toml":
        shutil.copy(TESTS_DIRECTORY.parent / file_name, tmp_path)


def build_site(expected_status=0):
    """Build the copied sources with the options of `make docs`."""
    arguments = "-m", "sphinx", "--quiet", "--fail-on-warning", "docs", "site"
    return run_python(*arguments, status=expected_status)


def generate_command_anchors(anchor, command):
    yield anchor
    if isinstance(command, click.Group):
        for name, subcommand in command.commands.items():
            yield from generate_command_anchors(f"{anchor}-{name}", subcommand)


def read_anchors(page_name):
    return set(re.findall(r' id="(.+?)"', Path(f"site/{page_name}.html").read_text()))


def test_site_documents_public_interface_without_external_resources():
    build_site()
    for module_name in PUBLIC_MODULE_NAMES:
        public_names = importlib.import_module(module_name).__all__
        expected_anchors = {f"{module_name}.{name}" for name in public_names}
        assert expected_anchors <= read_anchors(f"generated/{module_name}")
    assert set(generate_command_anchors("rollick", main)) <= read_anchors("commands")
    for path in *Path("site").rglob("*.html"), *Path("site").rglob("*.css"):
        assert not EXTERNAL_RESOURCE_PATTERN.findall(path.read_text()), path


@pytest.mark.extra
def test_build_fails_on_broken_links_and_orphan_page():
    Path("docs/orphan.md").write_text("# Orphan\n\n[a](missing.md) [b](runs.md#no-such-heading)\n")
    stderr = build_site(expected_status=1).stderr
    for expected_text in "isn't included in any toctree", "missing.md", "no-such-heading":
        assert expected_text in stderr
