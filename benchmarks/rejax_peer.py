"""Rejax on Gymnax's environments, with the tuned settings of keraJLi/rejax (`configs/gymnax`)."""

import copy
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import rejax
from evaluator import TrialEvaluator

PPO = dict(
    agent_kwargs=dict(activation="tanh"), num_envs=5, num_steps=100, num_epochs=5,
    num_minibatches=5, learning_rate=7.5e-4, max_grad_norm=0.5, eval_freq=1000,
)  # fmt: skip
SAC = dict(
    agent_kwargs=dict(activation="tanh"), num_envs=5, buffer_size=10_000, fill_buffer=1000,
    batch_size=256, learning_rate=1e-3, num_epochs=2, eval_freq=500, polyak=0.95,
)  # fmt: skip
DQN = dict(
    agent="DuelingQNetwork", agent_kwargs=dict(activation="swish"), num_envs=10, buffer_size=10_000,
    fill_buffer=1000, batch_size=100, max_grad_norm=10, learning_rate=1e-3, num_epochs=5,
    total_timesteps=100_000, eval_freq=500, exploration_fraction=0.5,
)  # fmt: skip
# Rejax's configs leave `polyak` at 0.99 here: the target network barely changes, and DQN fails.
HARD_TARGET_UPDATE = dict(target_update_freq=200, polyak=0.0)
SETTINGS: dict[tuple[str, str], dict[str, Any]] = {
    ("CartPole-v1", "PPO"): PPO,
    ("Acrobot-v1", "PPO"): PPO | dict(normalize_observations=True),
    ("Pendulum-v1", "PPO"): dict(
        agent_kwargs=dict(activation="swish"), num_envs=100, num_steps=100, num_epochs=10,
        num_minibatches=10, learning_rate=1e-3, max_grad_norm=10, eval_freq=2000, gamma=0.995,
        ent_coef=0.0, normalize_observations=True,
    ),
    ("CartPole-v1", "SAC"): SAC | dict(target_entropy_ratio=0.7),
    ("Acrobot-v1", "SAC"): SAC | dict(target_entropy_ratio=0.1),
    ("Pendulum-v1", "SAC"): dict(
        agent_kwargs=dict(activation="swish"), num_envs=1, buffer_size=10_000, fill_buffer=256,
        batch_size=256, learning_rate=0.01, num_epochs=1, eval_freq=100, polyak=0.98,
        normalize_observations=True,
    ),
    ("CartPole-v1", "DQN"): DQN | dict(buffer_size=50_000, fill_buffer=5000, polyak=0.98),
    ("Acrobot-v1", "DQN"): DQN | HARD_TARGET_UPDATE,
    ("MountainCar-v0", "DQN"): DQN | dict(
        agent_kwargs=dict(activation="tanh"), num_envs=5, learning_rate=5e-3,
        gamma=1.0, **HARD_TARGET_UPDATE,
    ),
}  # fmt: skip


def create_agent(algorithm: str, env_id: str) -> tuple[Any, Any, int]:
    """Return the agent, a function that trains between two evaluations, and its step count."""
    settings = copy.deepcopy(SETTINGS[env_id, algorithm])
    agent = getattr(rejax, algorithm).create(env=env_id, **settings)
    steps_per_iteration = agent.num_envs * getattr(agent, "num_steps", 1)
    iteration_count = math.ceil(agent.eval_freq / steps_per_iteration)

    def run_chunk(state):
        return jax.lax.fori_loop(
            0, iteration_count, lambda _, state: agent.train_iteration(state), state
        )

    return agent, run_chunk, iteration_count * steps_per_iteration


def create_initial_state(agent: Any, key: jax.Array) -> Any:
    """Return the training state without weak types, which would make the second chunk recompile."""
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), agent.init_state(key))


def select_deterministic_action(agent: Any, state: Any, obs: jax.Array) -> jax.Array:
    if agent.normalize_observations:
        obs = agent.normalize_obs(state.obs_rms_state, obs)
    if isinstance(agent, rejax.DQN):
        return agent.agent.apply(state.q_ts.params, obs).argmax(1)
    action = agent.actor.apply(state.actor_ts.params, obs, method="_action_dist").mode()
    if isinstance(agent, rejax.SAC) and not agent.discrete:
        return agent.actor.action_loc + agent.actor.action_scale * jnp.tanh(action)
    return action


def train_agent(algorithm: str, env_id: str, seed: int, evaluator: TrialEvaluator) -> None:
    """Train with the entry of `SETTINGS` until `evaluator` ends the trial."""
    agent, run_chunk, chunk_steps = create_agent(algorithm, env_id)
    state = jax.jit(lambda: create_initial_state(agent, jax.random.PRNGKey(seed)))()
    run_chunk = jax.jit(run_chunk)
    select_actions = jax.jit(lambda state, obs: select_deterministic_action(agent, state, obs))

    def create_action_function():
        return lambda obs, _: np.asarray(select_actions(state, obs))

    for total_steps in itertools.count(chunk_steps, chunk_steps):
        state = jax.block_until_ready(run_chunk(state))
        if evaluator.is_evaluation_due():
            evaluator.evaluate_policy(create_action_function, total_steps)
