"""The site that `make docs` builds. The README is its home page, and the README's table of pages
its navigation. The reference is made from the docstrings and the commands."""

import dataclasses
import functools
import importlib
import inspect
import pkgutil
import re
import shutil
import tomllib
from pathlib import Path

import rollick.problems
from rollick import kit
from rollick.settings import Settings

DOCS_DIRECTORY = Path(__file__).parent
GENERATED_DIRECTORY = DOCS_DIRECTORY / "generated"
ROOT_PAGES = "CHANGELOG.md", "CONTRIBUTING.md"
MODULES = [
    "rollick",
    *(f"rollick.{name}" for name in ("compiled", "kit", "tables", "games", "bandits")),
    *(
        module.name
        for module in pkgutil.iter_modules(rollick.problems.__path__, "rollick.problems.")
    ),
]
# A method is public once the manual names it. The others are shared within the package.
MANUAL_TEXT = "".join(
    path.read_text() for path in DOCS_DIRECTORY.glob("*.md") if path.stem != "architecture"
)
DOCUMENTED_NAMES = set(re.findall(r"(?:[.`]|def )([a-z]\w*)", MANUAL_TEXT))
COMMAND_REFERENCE = """
```{eval-rst}
.. click:: rollick.cli.main:main
   :prog: rollick
   :nested: full
```
"""

project = "rollick"
release = tomllib.loads((DOCS_DIRECTORY.parent / "pyproject.toml").read_text())["project"][
    "version"
]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_click"]
napoleon_use_ivar = True
myst_heading_anchors = 4
suppress_warnings = ["misc.highlighting_failure"]  # such a block is still shown
default_role = "literal"  # as backticks are in Markdown
smartquotes = False  # or `--flags` in help texts would get a dash
autodoc_inherit_docstrings = False
autodoc_preserve_defaults = True
add_module_names = False
python_use_unqualified_type_names = True
maximum_signature_line_length = 90
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"rollick {release}"
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_copy_source = False
html_show_copyright = False
html_show_search_summary = False  # it fetches each page, which a browser forbids for local files


def format_toctree(pages, *options):
    return "\n".join(["\n```{toctree}", *options, "", *pages, "```\n"])


def read_root_page(name, link_prefix):
    """A file from the project's root, with its links as they must be from another directory."""
    text = (DOCS_DIRECTORY.parent / name).read_text()
    text = re.sub(r"\]\((?!http|#)", "](../", text).replace("](../docs/", "](")
    for page in ROOT_PAGES:
        text = text.replace(f"](../{page}", f"](generated/{page.lower()}")
    return re.sub(r"\]\((?!http|#)", f"]({link_prefix}", text)


def create_home_page():
    text = read_root_page("README.md", "")
    for caption, rows in re.findall(r"^\| \*\*(.+)\*\* .*\n((?:\| \[.*\n)+)", text, re.MULTILINE):
        pages = re.findall(r"^\| \[(.+?)\]\((.+?)\.md\)", rows, re.MULTILINE)
        entries = (f"{title} <{page}>" for title, page in pages)
        text += format_toctree(entries, ":hidden:", f":caption: {caption}")
    return text


def get_field_names(public_class):
    if dataclasses.is_dataclass(public_class):
        return [field.name for field in dataclasses.fields(public_class) if field.name[0] != "_"]
    return getattr(public_class, "_fields", ())


def generate_member_directives(public_class):
    """Its fields, each described by the comment that ends its line, and then its methods."""
    base_classes = [
        base for base in reversed(public_class.__mro__) if base.__module__.startswith("rollick.")
    ]
    source = "".join(map(inspect.getsource, base_classes))
    comments = dict(re.findall(r"(?m)^    (\w+): .*?  # (?!type:|noqa)(.+)", source))
    for name in get_field_names(public_class) or dict.fromkeys(
        re.findall(r"(?m)^    ([a-z]\w*): ", source)
    ):
        if f"    {name}: " not in (public_class.__doc__ or ""):  # or its Attributes section has it
            yield f"   .. autoattribute:: {name}\n\n      {comments.get(name, '')}"
    if issubclass(public_class, Settings) and public_class is not kit.Agent:
        return  # users only construct these
    for name, value in {
        name: value for base in base_classes for name, value in vars(base).items()
    }.items():
        if name in DOCUMENTED_NAMES and isinstance(value, property | functools.cached_property):
            yield f"   .. autoproperty:: {name}"
        elif (
            name in DOCUMENTED_NAMES
            and name not in get_field_names(public_class)
            and inspect.isroutine(value)
        ):
            yield f"   .. automethod:: {name}"


def generate_module_page(title):
    module = importlib.import_module(title)
    yield f"{title}\n{'=' * len(title)}\n\n.. automodule:: {title}"
    for name in sorted(module.__all__, key=lambda name: (name[0].isupper(), name)):
        value = vars(module)[name] = getattr(module, name)  # some load on first use
        if inspect.isclass(value):
            value.__name__ = name  # or it would be shown only as an alias
            yield f".. autoclass:: {name}"
            yield from generate_member_directives(value)
        else:
            yield f".. auto{'function' if callable(value) else 'data'}:: {name}"


def write_generated_pages(app):
    shutil.rmtree(GENERATED_DIRECTORY, ignore_errors=True)
    GENERATED_DIRECTORY.mkdir()
    for page in ROOT_PAGES:
        (GENERATED_DIRECTORY / page.lower()).write_text(read_root_page(page, "../"))
    for name in MODULES:
        (GENERATED_DIRECTORY / f"{name}.rst").write_text("\n\n".join(generate_module_page(name)))


def extend_page(app, name, source):
    """What only the site can show is added here, so that the pages stay plain Markdown."""
    if name == "index":
        source[0] = create_home_page()
    elif name == "api":
        source[0] = re.sub(r"(?m)^\| `([\w.]+)`", r"| [`\1`](generated/\1.rst)", source[0])
        source[0] += format_toctree((f"generated/{module}" for module in MODULES), ":hidden:")
    elif name == "commands":
        source[0] += COMMAND_REFERENCE


def drop_generated_docstring(app, what, name, value, options, lines):
    """Python gives tuples and their fields docstrings that only repeat their names."""
    if what == "attribute" or (lines and lines[0].startswith(f"{name.split('.')[-1]}(")):
        lines.clear()


def drop_field_signature(app, what, name, value, options, signature, returns):
    return ("", None) if what == "class" and get_field_names(value) else None


def setup(app):
    app.connect("builder-inited", write_generated_pages)
    app.connect("source-read", extend_page)
    app.connect("autodoc-process-docstring", drop_generated_docstring)
    app.connect("autodoc-process-signature", drop_field_signature)
