"""Resets, terminations and truncations in the rollouts of JAX environments."""

import jax
import numpy as np
from support.compiled_envs import ConstantRewardEnv
from support.envs import UNIT_BOX

import rollick
from rollick import compiled


def test_rollouts_contain_contiguous_and_distinct_episodes(recording_agent):
    agent, rollouts = recording_agent
    run = rollick.train(compiled.CartPole(episode_limit=15), agent, steps=2100)
    assert run.steps == sum(rollout.reward.size for rollout in rollouts) == 2048

    transitions = jax.tree.map(lambda *fields: np.concatenate(fields), *rollouts)
    obs, next_obs = transitions.obs, transitions.next_obs
    is_final = transitions.terminated | transitions.truncated
    assert np.array_equal(obs[1:][~is_final[:-1]], next_obs[:-1][~is_final[:-1]])

    initial_obs = np.concatenate([obs[0], obs[1:][is_final[:-1]]])
    assert abs(initial_obs).max() <= 0.05
    assert len(np.unique(initial_obs, axis=0)) == len(initial_obs)

    assert np.array_equal(transitions.terminated, abs(next_obs[..., 2]) > np.radians(12))
    episode_lengths = np.diff(np.flatnonzero(is_final[:, 0]), prepend=-1)
    assert np.array_equal(episode_lengths == 15, transitions.truncated[is_final[:, 0], 0])
    assert episode_lengths.max() == 15


def test_evaluation_truncates_episodes_without_episode_limit():
    env = ConstantRewardEnv(action_space=UNIT_BOX, episode_limit=None)
    score = rollick.train(env, steps=1).score
    assert score.capped == len(score.returns)
    assert score.mean == 999
