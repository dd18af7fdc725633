"""The documentation's examples run, its links resolve, and it covers every agent setting."""

import dataclasses
import re
import shlex
from pathlib import Path

import pytest
from support.helpers import TESTS_DIRECTORY, run_python

import rollick
from rollick.training.agent_selection import AGENTS

PROJECT_DIRECTORY = TESTS_DIRECTORY.parent
PAGES = [PROJECT_DIRECTORY / "README.md", *sorted(PROJECT_DIRECTORY.glob("docs/*.md"))]
CODE_BLOCK_PATTERN = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES_WITH_EXAMPLES = [page for page in PAGES if CODE_BLOCK_PATTERN.search(page.read_text())]


@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=lambda page: page.name)
def test_page_examples_run_in_order(page, monkeypatch, tmp_path):
    """A Python block that begins with `# name.py` is written to that file instead of executed."""
    monkeypatch.syspath_prepend(tmp_path)
    Path("examples").symlink_to(PROJECT_DIRECTORY / "examples")
    namespace = {"__name__": "example"}
    for language, code in CODE_BLOCK_PATTERN.findall(page.read_text()):
        if language == "sh":
            for command_line in re.findall(r"^rollick .*", code, re.MULTILINE):
                run_python("-m", *shlex.split(command_line, comments=True))
        elif file_name_match := re.match(r"# (\w+\.py)\n", code):
            Path(file_name_match[1]).write_text(code)
        else:
            exec(code, namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_link_targets_exist(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("agent_type", AGENTS.values())
def test_every_agent_setting_is_documented(agent_type):
    page_text = (PROJECT_DIRECTORY / "docs/agents.md").read_text()
    for field in dataclasses.fields(agent_type):
        assert f"`{field.name}`" in page_text


def test_every_public_name_resolves_to_callable():
    assert all(callable(getattr(rollick, name)) for name in dir(rollick))
