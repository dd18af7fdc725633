import dataclasses
import os
from pathlib import Path

import jax
import pytest

import rollick

# Downloaded models stay in the user's cache, although the tests set XDG_CACHE_HOME.
os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))


@pytest.fixture(params=["PPO", pytest.param("A2C", marks=pytest.mark.extra), "SAC"])
def agent_class(request):
    return getattr(rollick, request.param)


@pytest.fixture
def train_agent(agent_class):
    """A function that trains `agent_class` for long enough to solve a probe environment."""

    def train_with_defaults(env, effort=1, *, gamma=None, **options):
        steps = effort * (4000 if agent_class is rollick.SAC else 25_000)
        return rollick.train(env, agent_class(gamma=gamma), steps=steps, **options)

    return train_with_defaults


@pytest.fixture
def recording_agent(agent_class):
    """An agent, and the list of the rollouts that it learns from."""
    recorded_rollouts = []

    @dataclasses.dataclass(frozen=True)
    class RecordingAgent(agent_class):
        def precompile_update(self, model, example_rollouts):
            pass

        def learn(self, model, state, rollouts):
            recorded_rollouts.append(jax.tree.map(lambda field: field.copy(), rollouts[0]))
            return agent_class().learn(model, state, rollouts)

    return RecordingAgent(), recorded_rollouts


@pytest.fixture(scope="session")
def cartpole_run():
    return rollick.train("CartPole-v1")


@pytest.fixture(scope="session", autouse=True)
def cache_home(tmp_path_factory, worker_id):
    """Many tests compile the same functions, so all workers and their commands share a cache."""
    base_directory = tmp_path_factory.getbasetemp()
    directory = (base_directory if worker_id == "master" else base_directory.parent) / "cache"
    (directory / "rollick").mkdir(0o700, parents=True, exist_ok=True)
    jax.config.update("jax_compilation_cache_dir", str(directory / "rollick"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    return directory


@pytest.fixture(autouse=True)
def isolate_directories(tmp_path, cache_home, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_home))
