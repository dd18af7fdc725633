"""How often, and into how much code, a training run compiles."""

import jax
import pytest
from support.compilation import record_compilations
from support.envs import CounterEnv

import rollick


def test_training_compiles_twice_and_does_not_leak_arrays(agent_class):
    unused_width = {"PPO": 24, "A2C": 25, "SAC": 26}[agent_class.__name__]
    compilation_counts, array_counts = [], []

    def record_counts(progress):
        compilation_counts.append(len(compilations))
        array_counts.append(len(jax.live_arrays()))

    with record_compilations() as compilations:
        agent = agent_class(width=unused_width)
        rollick.train(CounterEnv, agent, steps=20_000, on_progress=record_counts)
    assert len(compilations) == compilation_counts[0] == 2  # acting and updating
    assert array_counts[-1] <= array_counts[len(array_counts) // 2] + 40  # one more best policy


def test_program_size_is_independent_of_update_count(agent_class, monkeypatch):
    line_counts = []

    def create_measuring_update(agent, model):
        def measure_program(*arguments):
            program = jax.jit(agent.update, static_argnums=0).lower(model, *arguments)
            line_counts.append(program.as_text().count("\n"))
            raise rollick.Error("measured")

        return measure_program

    monkeypatch.setattr(f"{agent_class.learn.__module__}.compiled_update", create_measuring_update)
    setting_name = "updates_per_step" if agent_class is rollick.SAC else "epochs"
    for count in 2, 1000:
        with pytest.raises(rollick.Error, match="measured"):
            rollick.train(CounterEnv, agent_class(**{setting_name: count}), steps=1)
    assert line_counts[0] == line_counts[1] > 100
