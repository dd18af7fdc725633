"""Helpers for testing replay buffers."""

import numpy as np

from rollick.networks.normalization import Normalizer
from rollick.replay.buffer import SampleSpec
from rollick.replay.host import HostReplayBuffer
from rollick.replay.random_source import NumpyRandomSource
from rollick.spaces.task_spec import TaskSpec

SCALAR_TASK = TaskSpec(1, (), (True,), ())


class FixedIdSource:
    """A random source whose uniform sample is the given transition IDs."""

    def __init__(self, transition_ids):
        self.transition_ids = transition_ids

    def draw_integers(self, low, high, shape):
        return self.transition_ids


def create_random_source():
    return NumpyRandomSource(np.random.default_rng(0))


def fill_buffer(
    rollouts, config, task=SCALAR_TASK, goal_functions=None, buffer_class=HostReplayBuffer
):
    """Add each rollout twice from the same state, as an interrupted iteration does."""
    buffer = buffer_class.create_empty(task, rollouts[0], config)
    normalizer = Normalizer.create_constant((task.continuous_obs_size,), 1)
    for rollout in rollouts:
        buffer.add_rollout(task, rollout, normalizer, goal_functions)
        buffer = buffer.add_rollout(task, rollout, normalizer, goal_functions)
    return buffer


def gather_transitions(buffer, transition_ids, task=SCALAR_TASK, gamma=0.5, **options):
    spec = SampleSpec(task, transition_ids.shape, gamma, **options)
    return buffer.sample_batch(FixedIdSource(transition_ids), spec).transitions
