"""`compiled.Gymnax` adapts Gymnax environments."""

import numpy as np
import pytest

import rollick
from rollick import compiled


@pytest.fixture
def gymnax_cartpole():
    """The environment and its parameters. The import is slow, so collection does not do it."""
    import gymnax

    return gymnax.make("CartPole-v1")


def test_gymnax_adapter_distinguishes_truncation_from_termination(gymnax_cartpole):
    env, params = gymnax_cartpole
    adapter = compiled.to_gymnasium(compiled.Gymnax(env, params.replace(max_steps_in_episode=9)))
    episodes = [(seed, [1] * 9) for seed in range(10)] + [(0, [0, 1] * 5)]
    final_flags = set()
    for seed, actions in episodes:
        adapter.reset(seed=seed)
        for step_count, action in enumerate(actions, 1):
            obs, _, terminated, truncated, _ = adapter.step(action)
            assert terminated == (abs(obs[2]) > np.radians(12))
            assert truncated == (step_count == 9)
            if terminated or truncated:
                final_flags.add((terminated, truncated))
                break
    assert final_flags >= {(True, True), (False, True)}


def test_training_on_gymnax_id_reaches_target():
    assert rollick.train("gymnax/CartPole-v1", target=100, steps=50_000).reason == "target"


def test_gymnax_adapter_rejects_wrapper(gymnax_cartpole):
    from gymnax.wrappers.purerl import FlattenObservationWrapper

    env, params = gymnax_cartpole
    with pytest.raises(rollick.Error, match="Wrappers cannot be applied"):
        compiled.Gymnax(FlattenObservationWrapper(env), params)


def test_train_rejects_gymnax_env_without_adapter(gymnax_cartpole):
    with pytest.raises(rollick.Error, match=r"compiled\.Gymnax"):
        rollick.train(gymnax_cartpole)


def test_train_rejects_unknown_gymnax_id():
    with pytest.raises(rollick.Error, match="Gymnax has no 'Unknown'"):
        rollick.train("gymnax/Unknown")
