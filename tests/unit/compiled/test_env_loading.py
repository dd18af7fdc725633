"""How `train` and `evaluate` resolve and compile a JAX environment."""

import dataclasses

import gymnasium as gym

import rollick
from rollick import compiled


def test_registered_gymnasium_id_takes_precedence_over_compiled_env(monkeypatch):
    monkeypatch.setattr(compiled.CartPole, "step", lambda *_: 1 / 0)
    registry_spec = dataclasses.replace(gym.spec("CartPole-v1"), id="compiled/CartPole")
    monkeypatch.setitem(gym.registry, registry_spec.id, registry_spec)
    for env_id in "CartPole-v1", "compiled/CartPole":
        assert rollick.train(env_id, steps=20).steps == 20


def test_env_is_recompiled_after_closure_changes(cartpole_run):
    class ClosureRewardEnv(compiled.CartPole):
        def step(self, *arguments):
            state, obs, _, terminated = super().step(*arguments)
            return state, obs, reward, terminated

    env = ClosureRewardEnv(episode_limit=3)
    for reward in 1.0, 2.0:
        assert rollick.evaluate(cartpole_run.policy, env, 1).mean == 3 * reward
