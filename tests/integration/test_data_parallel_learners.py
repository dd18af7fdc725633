"""Updates that are sharded over several devices."""

import pytest
from support.helpers import mark_extra, run_python

SCRIPT = """
import jax, numpy as np, rollick
from rollick.agents import data_parallel as module

programs, compile_function = [], module.compile_function

def compile_and_record(function):
    def call(*arguments):
        programs.append(programs or jitted.lower(*arguments).compile().as_text())
        return jitted(*arguments)
    jitted = compile_function(function)
    return call

module.compile_function = compile_and_record
four, one = (rollick.train("{env}", rollick.{agent}, steps={steps}).last for learners in (4, 1))
assert "all-reduce" in programs[0]
for a, b in zip(*(jax.tree.leaves(policy.data.weights) for policy in (four, one)), strict=True):
    np.testing.assert_allclose(a, b, atol=1e-4)
"""


@pytest.mark.parametrize(
    ("env", "agent", "steps"),
    [
        ("CartPole-v1", "PPO(learners=learners, epochs=2)", 1100),
        mark_extra("CartPole-v1", "PPO(learners=learners, memory=True, epochs=1)", 1100),
        mark_extra("Pendulum-v1", "SAC(learners=learners, warmup_steps=100)", 200),
    ],
)
def test_four_learners_match_one_learner_on_the_whole_batch(env, agent, steps):
    run_python("-c", SCRIPT.format(env=env, agent=agent, steps=steps))
