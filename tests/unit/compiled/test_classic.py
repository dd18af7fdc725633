"""The JAX classic-control environments match Gymnasium's."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rollick import compiled

COMPILED_ENVS = {
    "CartPole-v1": compiled.CartPole(),
    "Acrobot-v1": compiled.Acrobot(),
    "MountainCar-v0": compiled.MountainCar(),
    "Pendulum-v1": compiled.Pendulum(),
}

pytestmark = pytest.mark.parametrize("env_id", COMPILED_ENVS)


def sample_accelerating_action(action_space, obs, rng):
    """Mostly push along the velocity, to reach the position limits, speed limits and goals."""
    force = np.sign(obs[-1]) if rng.random() < 0.9 else rng.uniform(-1, 1)
    if isinstance(action_space, gym.spaces.Discrete):
        return round((force + 1) * (action_space.n - 1) / 2)
    return np.float32([2 * force])


def test_spaces_and_limits_match_gymnasium(env_id):
    env, reference_env = COMPILED_ENVS[env_id], gym.make(env_id)
    assert env.episode_limit == reference_env.spec.max_episode_steps
    assert env.reward_threshold == reference_env.spec.reward_threshold
    assert env.observation_space == reference_env.observation_space
    assert env.action_space == reference_env.action_space


def test_trajectories_match_gymnasium(env_id):
    step_env, reference_env = jax.jit(COMPILED_ENVS[env_id].step), gym.make(env_id).unwrapped
    rng, termination_count = np.random.default_rng(0), 0
    for seed in range(10):
        expected_obs, _ = reference_env.reset(seed=seed)
        for step_index in range(200):
            if step_index % 10 == 0:  # chaotic dynamics amplify float32 rounding errors
                state = jnp.array(reference_env.state, np.float32)
                if env_id == "Pendulum-v1":
                    state = state.at[0].set(np.arctan2(expected_obs[1], expected_obs[0]))
            action = sample_accelerating_action(reference_env.action_space, expected_obs, rng)
            expected_obs, expected_reward, expected_terminated, *_ = reference_env.step(action)
            state, obs, reward, terminated = step_env(state, action, None)
            np.testing.assert_allclose(obs, expected_obs, atol=2e-3 * abs(expected_obs).max())
            assert reward == pytest.approx(expected_reward, abs=1e-3)
            assert terminated == expected_terminated
            if terminated:
                termination_count += 1
                break
    assert termination_count >= 3 or env_id == "Pendulum-v1"


def test_initial_state_ranges_match_gymnasium(env_id):
    reference_env, expected_states = gym.make(env_id).unwrapped, []
    for seed in range(1000):
        reference_env.reset(seed=seed)
        expected_states.append(reference_env.state)
    states, _ = jax.vmap(COMPILED_ENVS[env_id].reset)(jax.random.split(jax.random.key(0), 1000))
    for reduce in np.min, np.max:
        assert reduce(states, 0) == pytest.approx(reduce(expected_states, 0), rel=0.02)
