"""`env_kwargs` for each kind of environment source."""

from pathlib import Path

import cloudpickle
import gymnasium as gym
import pytest
from support.collection import ClockEnv
from support.helpers import mark_extra

from rollick import Error, compiled
from rollick.envs import source as sources
from rollick.envs.factory import open_env

FILE_SOURCE = "from support.collection import ClockEnv\n"


def open_bound_env(source, **env_kwargs):
    Path("clock.py").write_text(FILE_SOURCE)
    return open_env(sources.bind_env_kwargs(source, env_kwargs), 2, lambda _: 2, 1)


@pytest.mark.parametrize(
    ("source", "name", "value"),
    [
        ("Pendulum-v1", "g", 3.0),
        ("clock.py:ClockEnv", "level", 2.0),
        (ClockEnv, "level", 2.0),
        (lambda **kwargs: ClockEnv(**kwargs), "level", 2.0),
        ("compiled/CarOnHill", "mass", 2.0),
        (compiled.CarOnHill, "mass", 2.0),
    ],
)
def test_arguments_reach_instances_in_any_process(source, name, value):
    Path("clock.py").write_text(FILE_SOURCE)
    bound = sources.bind_env_kwargs(source, {name: value})
    assert sources.get_source_name(bound) == sources.get_source_name(source)
    assert sources.get_registered_id(bound) == sources.get_registered_id(source)
    remote_source = cloudpickle.loads(cloudpickle.dumps(sources.make_serializable(bound)))
    remote_factory = cloudpickle.loads(cloudpickle.dumps(sources.create_env_factory(bound)))
    for env in sources.create_env_factory(remote_source)(), remote_factory():
        assert getattr(getattr(env, "unwrapped", env), name) == value


@pytest.mark.parametrize(
    ("source", "accepted"),
    [
        ("Pendulum-v1", "render_mode, g, max_episode_steps"),
        ("clock.py:ClockEnv", "length, level"),
        (ClockEnv, "length, level"),
        (lambda: ClockEnv(), "none"),
        ("compiled/CarOnHill", ".*mass"),
        (compiled.CarOnHill(), ".*mass"),
        mark_extra("gymnax/CartPole-v1", ".*gravity"),
    ],
)
def test_unknown_argument_raises_and_lists_accepted_ones(source, accepted):
    with pytest.raises(Error, match=f"'typo'.*are: {accepted}"), open_bound_env(source, typo=1):
        pass


def test_instance_takes_no_arguments():
    with pytest.raises(Error, match="cannot be applied"):
        sources.bind_env_kwargs(gym.make("Pendulum-v1"), {"g": 1})


def test_instances_do_not_share_list_arguments():
    create_env = sources.bind_env_kwargs(ClockEnv, {"level": [1]})
    assert create_env().level is not create_env().level


@pytest.mark.parametrize(
    ("env_kwargs", "limit", "threshold"),
    [({"max_episode_steps": 50}, 50, None), ({"render_mode": "rgb_array"}, 200, -110)],
)
def test_threshold_applies_only_to_unmodified_task(env_kwargs, limit, threshold):
    with open_bound_env("MountainCar-v0", **env_kwargs) as handle:
        spec = handle.pool.spec
    assert (spec.episode_limit, spec.reward_threshold) == (limit, threshold)


@pytest.mark.extra
def test_gymnax_arguments_and_attributes_are_parameter_fields():
    with open_bound_env("gymnax/CartPole-v1", gravity=3.0, max_steps_in_episode=7) as handle:
        env = handle.pool.env
    assert (env.params.gravity, env.episode_limit) == (3, 7)
    assert env.replace_attributes({"gravity": 4.0}).params.gravity == 4
