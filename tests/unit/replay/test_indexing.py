"""N-step sampling in the host and device buffers, against values worked by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.helpers import create_rollout
from support.replay import SCALAR_TASK, create_random_source, fill_buffer, gather_transitions

from rollick.replay.buffer import ReplayConfig, SampleSpec
from rollick.replay.device import DeviceReplayBuffer
from rollick.replay.host import HostReplayBuffer
from rollick.replay.random_source import JaxRandomSource, create_key

with_each_buffer = pytest.mark.parametrize("buffer_class", [HostReplayBuffer, DeviceReplayBuffer])


@with_each_buffer
def test_n_step_return_stops_before_exploratory_action(buffer_class):
    is_exploratory = np.array([[True], [False], [True], [False]])
    rollout = create_rollout([1, 2, 4, 8])._replace(is_exploratory=is_exploratory)
    buffer = fill_buffer([rollout], ReplayConfig(8), buffer_class=buffer_class)
    xp = np if buffer_class is HostReplayBuffer else jnp
    options = dict(n_steps=3, max_n_steps=3, stops_before_exploration=True)
    transitions = gather_transitions(buffer, xp.arange(3), **options)
    assert transitions.reward.tolist() == [2, 2, 8]
    assert transitions.discount.tolist() == [0.25, 0.5, 0.25]


def test_n_step_return_ignores_log_prob():
    rollout = create_rollout([1, 2, 4, 8])
    assert rollout.log_prob.all() and rollout.is_exploratory is None
    buffer = fill_buffer([rollout], ReplayConfig(8))
    transitions = gather_transitions(buffer, np.arange(1), n_steps=3, stops_before_exploration=True)
    assert transitions.reward.tolist() == [3]


@with_each_buffer
def test_n_step_return_stops_at_episode_end_and_at_newest_row(buffer_class):
    rollouts = [
        create_rollout([1, 2, 4, 8], terminated=[5], truncated=[7], first=first_step)
        for first_step in (0, 4, 8)
    ]
    buffer = fill_buffer(rollouts, ReplayConfig(8), buffer_class=buffer_class)
    is_host = buffer_class is HostReplayBuffer
    random_source = create_random_source() if is_host else JaxRandomSource(create_key(0))
    spec = SampleSpec(SCALAR_TASK, (500,), gamma=0.5, n_steps=3, max_n_steps=3)
    steps = jax.device_get(buffer.sample_batch(random_source, spec).transitions)
    actual = zip(steps.obs[:, 0], steps.reward, steps.discount, steps.next_obs[:, 0], strict=True)
    assert set(actual) == {  # the first four steps are overwritten
        (4, 2, 0, 5.5),
        (5, 2, 0, 5.5),
        (6, 8, 0.25, 7.5),
        (7, 8, 0.5, 7.5),
        (8, 3, 0.125, 10.5),
        (9, 6, 0.125, 11.5),
        (10, 8, 0.25, 11.5),
        (11, 8, 0.5, 11.5),
    }


def test_traced_n_steps_masks_terms_under_static_maximum():
    rollouts = [create_rollout([1, 4, 16, 64])]
    buffer = fill_buffer(rollouts, ReplayConfig(8), buffer_class=DeviceReplayBuffer)

    @jax.jit
    def compute_target_terms(n_steps):
        steps = gather_transitions(buffer, jnp.arange(1), n_steps=n_steps, max_n_steps=3)
        return jnp.concatenate([steps.reward, steps.discount])

    actual = [compute_target_terms(n_steps).tolist() for n_steps in (1, 2, 3, 4)]
    assert actual == [[1, 0.5], [3, 0.25], [7, 0.125], [7, 0.125]]
