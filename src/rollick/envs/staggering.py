"""Moves instances with long episodes out of phase, so that a rollout covers the whole episode.

Instances that start together stay at the same step of their episodes. If an episode is much longer
than a rollout, the agent sees one short stretch at a time, and reaches the end only after as many
episodes' worth of steps as there are instances.
"""

import math

import numpy as np

MIN_LONG_EPISODE_STEPS = 1024
MIN_IN_PHASE_FRACTION = 7 / 8
MAX_START_INTERVAL = 2048  # in time steps
MAX_GROUP_COUNT = 16  # the instances of a group start together
GOLDEN_FRACTION = (math.sqrt(5) - 1) / 2


def may_have_long_episodes(episode_limit: int | None) -> bool:
    """Return whether the declared limit, if any, allows episodes that need staggering."""
    return episode_limit is None or episode_limit > MIN_LONG_EPISODE_STEPS


def are_in_phase(episode_steps: np.ndarray) -> bool:
    """Return whether nearly all instances are at the same step of a long episode."""
    latest_step = episode_steps.max()
    if len(episode_steps) == 1 or latest_step <= MIN_LONG_EPISODE_STEPS:
        return False
    return bool((episode_steps == latest_step).mean() >= MIN_IN_PHASE_FRACTION)


def get_group_size(env_count: int) -> int:
    """Return the number of instances that start together."""
    return math.ceil(env_count / MAX_GROUP_COUNT)


def compute_start_interval(max_episode_length: int, episode_limit: int | None) -> int:
    """Return the time steps between the starts of two groups.

    It is the episode length divided by an integer plus the golden fraction, so that the phases of
    any number of groups are evenly spread.

    Args:
        max_episode_length: Of the episodes that have ended, or 0.
        episode_limit: The declared limit, if any.
    """
    length = max_episode_length if max_episode_length > MIN_LONG_EPISODE_STEPS else episode_limit
    if not length:
        return MAX_START_INTERVAL
    divisor = max(1, math.ceil(length / MAX_START_INTERVAL - GOLDEN_FRACTION)) + GOLDEN_FRACTION
    return round(length / divisor)


def compute_first_episode_limits(env_count: int, episode_limit: int | None) -> np.ndarray | None:
    """For instances that must all step together: the step at which each abandons its first episode.

    Returns:
        uint32 [env]. It is 0, which no step equals, for the first instance. None if episodes
        cannot be long.
    """
    if not may_have_long_episodes(episode_limit):
        return None
    if episode_limit:
        limits = np.linspace(MIN_LONG_EPISODE_STEPS, episode_limit, env_count, endpoint=False)
    else:  # a geometric series has entries below any episode length
        limits = np.geomspace(
            MIN_LONG_EPISODE_STEPS, MAX_GROUP_COUNT * MAX_START_INTERVAL, env_count, endpoint=False
        )
    limits[0] = 0
    return limits.astype(np.uint32)
