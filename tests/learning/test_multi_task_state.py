"""The agent protocol, called directly with two masked tasks."""

import jax
import numpy as np
import pytest

from rollick.networks.actor_output import ActorOutput
from rollick.spaces.task_spec import TaskSpec
from rollick.types import Transition


@pytest.mark.extra
def test_one_state_learns_two_masked_tasks(agent_class):
    """Action 0 is never legal. The best legal action differs by task."""
    agent, rng = agent_class(gamma=0), np.random.default_rng(0)
    model = agent.model((TaskSpec(1, (), (), (3,)), TaskSpec(2, (), (), (4,))))
    shape = agent.collection.get_rollout_length(8), 8
    row_count = shape[0] * shape[1]

    def collect_rollout(task_index, weights):
        task = model.tasks[task_index]
        obs = rng.normal(size=(row_count, task.obs_size)).astype(np.float32)
        mask = np.broadcast_to(np.arange(task.logit_count) > 0, (row_count, 1, task.logit_count))
        noise = task.draw_action_noise(rng, row_count)
        actor_weights = weights.select_task(task_index).actor_weights
        packed = model.select_task(task_index).act(actor_weights, obs, noise, mask, None)
        output = ActorOutput.unpack(np.asarray(packed), task.action_size)
        rollout = Transition(
            obs=obs,
            action=output.action,
            log_prob=output.log_prob,
            reward=np.float32(output.env_action[:, 0] == 1 + 2 * task_index),
            next_obs=obs,
            terminated=np.ones(row_count, bool),
            truncated=np.zeros(row_count, bool),
            task_index=np.full(row_count, task_index),
            mask=mask,
            next_mask=mask,
        )
        return jax.tree.map(lambda field: field.reshape(*shape, *field.shape[1:]), rollout)

    zero_weights = model.init(lambda shape, _: np.zeros(shape, np.float32))
    examples = collect_rollout(0, zero_weights), collect_rollout(1, zero_weights)
    state = agent.init(model, examples, seed=0)
    for _ in range(30):
        rollouts = collect_rollout(0, state.weights), collect_rollout(1, state.weights)
        assert all(rollout.action.min() >= 1 for rollout in rollouts)
        state, _ = agent.learn(model, state, rollouts)
    assert all(rollout.reward.mean() > 0.7 for rollout in rollouts)
    array_types = np.ndarray | np.generic | jax.Array
    assert all(isinstance(leaf, array_types) for leaf in jax.tree.leaves(state))
