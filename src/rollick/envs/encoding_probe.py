"""Detects an `ObservationEncoding` from an environment's first observations.

Most environments are not called at all. One with a 64-bit or an image-shaped Box is reset twice,
and takes a few random steps only if those observations may have an offset.
"""

import contextlib
import copy

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from rollick.envs.pools.base import EnvPool
from rollick.envs.pools.gymnasium_vector import GymnasiumVectorPool
from rollick.envs.pools.serial import SerialEnvPool
from rollick.envs.protocol import AnyEnv
from rollick.envs.spec import EnvSpec
from rollick.errors import Error
from rollick.spaces.detection import detect_encoding, may_have_offsets, needs_samples
from rollick.spaces.encoding import ObservationEncoding

EPISODE_COUNT = 4
STEPS_PER_EPISODE = 16
MAX_INSTANCE_COUNT = 4  # of a vector environment, whose observations are kept


def probe_obs_encoding(env: AnyEnv, spec: EnvSpec) -> ObservationEncoding:
    """Return the encoding for the observations of `env`. It does not depend on a run's seed.

    Args:
        env: A single, vector or JAX environment. Of a JAX environment, only the space is read.
        spec: Its spec, with any encoding.

    Raises:
        Error: If a vector environment fails. Other failures are left for the run to report.
    """
    codec = spec.obs_codec
    samples = [np.zeros((0, codec.size))]
    if isinstance(env, gym.Env | VectorEnv) and needs_samples(codec):
        exact_codec = copy.copy(codec)
        exact_codec.dtype = np.longdouble  # on most platforms, it represents every int64
        spec = spec._replace(obs_codec=exact_codec)
        if isinstance(env, VectorEnv):  # after a failure, it may be impossible to reset again
            _collect_samples(GymnasiumVectorPool(env, spec), env.num_envs, samples)
        else:
            with contextlib.suppress(Error):
                _collect_samples(SerialEnvPool(lambda: env, spec, {0: env}), 1, samples)
    return detect_encoding(codec, np.concatenate(samples))


def _collect_samples(pool: EnvPool, env_count: int, samples: list[np.ndarray]) -> None:
    """Append batches of unencoded rows to `samples`, so that a failure keeps the earlier ones."""
    indices, rng = range(min(env_count, MAX_INSTANCE_COUNT)), np.random.default_rng(0)
    # A vector environment halves its seed, and adds the index of each instance.
    seeds = [[2 * MAX_INSTANCE_COUNT * episode] * len(indices) for episode in range(EPISODE_COUNT)]
    samples += (pool.reset_envs(indices, episode_seeds).rows for episode_seeds in seeds[:2])
    if not may_have_offsets(pool.spec.obs_codec, np.concatenate(samples)):
        return
    for episode_seeds in seeds:
        obs = pool.reset_envs(indices, episode_seeds)
        for _ in range(STEPS_PER_EPISODE):
            actions = pool.spec.draw_random_actions(rng, obs)
            if not pool.spec.are_actions_legal(obs, actions):
                break
            step = pool.step_envs(indices, actions)
            obs = step.next_obs
            samples.append(obs.rows)
            if (step.terminated | step.truncated).any():
                break
