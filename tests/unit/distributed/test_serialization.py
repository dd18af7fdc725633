"""Workers receive the local modules that their work needs, and no others."""

import importlib
import sys
from pathlib import Path

import gymnasium as gym
import pytest

from rollick.distributed.serialization import serialize_callable
from rollick.envs.source import create_env_factory, make_serializable

SOURCES = {
    "plant/__init__.py": "",
    "plant/env.py": "from . import physics\nclass Env:\n  def step(self): import tables_of_plant",
    "plant/physics.py": "import importlib\nimportlib.import_module('plugin_of_plant')",
    "plant/plots.py": "",
    "tables_of_plant.py": "",
    "plugin_of_plant.py": "",
    "unrelated_settings.py": "",
}
REQUIRED_MODULES = {"plant", "plant.env", "plant.physics", "tables_of_plant", "plugin_of_plant"}


@pytest.fixture(autouse=True)
def loaded_modules(monkeypatch):
    for path, source in SOURCES.items():
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text(source)
    monkeypatch.syspath_prepend(Path.cwd())
    names = [*REQUIRED_MODULES, "plant.plots", "unrelated_settings"]
    for name in names:
        importlib.import_module(name)
    yield
    for name in names:
        del sys.modules[name]


def test_class_is_sent_with_its_transitive_imports():
    assert set(serialize_callable(sys.modules["plant.env"].Env).sources) == REQUIRED_MODULES


def test_local_function_is_sent_with_modules_that_it_imports():
    namespace = {"__name__": "__main__"}
    exec("def create_env():\n    from plant import env\n    return env.Env()", namespace)
    assert set(serialize_callable(namespace["create_env"]).sources) == REQUIRED_MODULES


def test_registered_id_is_sent_with_its_entry_point(monkeypatch):
    spec = gym.envs.registration.EnvSpec("Plant-v0", "plant.env:Env")
    monkeypatch.setitem(gym.registry, spec.id, spec)
    factory = create_env_factory(make_serializable(spec.id))
    assert set(serialize_callable(factory).sources) == REQUIRED_MODULES


def test_installed_env_is_sent_without_modules():
    assert serialize_callable(create_env_factory(make_serializable("CartPole-v1"))).sources == {}
