"""The losses of PPO and A2C, against values worked by hand."""

import math

import jax
import numpy as np
import pytest

import rollick
from rollick.agents import ppo
from rollick.networks.distributions import ActionDistribution
from rollick.spaces.task_spec import TaskSpec
from rollick.types import Transition

COEFFICIENTS = ppo.PpoCoefficients(
    learning_rate=None,
    value_scaling_rate=None,
    clip=0.2,
    entropy_weight=0.1,
    barrier_weight=0.3,
    regularization_decay=0.5,
)


def create_batch(**fields):
    arrays = {name: np.float32(value) for name, value in ({"actor_weight": [1]} | fields).items()}
    return ppo.PpoBatch(**dict.fromkeys(ppo.PpoBatch._fields) | arrays)


def test_surrogate_objective_clips_only_favorable_ratio_changes():
    log_ratio, advantage = np.log(np.float32([1.5, 1.5, 0.5, 0.5])), np.float32([1, -1, 2, -2])
    objective, gradient = jax.jit(jax.value_and_grad(ppo.compute_surrogate_objective))(
        log_ratio, advantage, 0.2
    )
    assert objective == pytest.approx((1.2 - 1.5 + 1 - 1.6) / 4)
    assert gradient == pytest.approx([0, -1.5 / 4, 1 / 4, 0])


def test_a2c_gradient_at_ratio_one_is_policy_gradient():
    advantage = np.float32([3, -1])
    gradient = jax.jit(jax.grad(ppo.compute_surrogate_objective))(np.zeros(2), advantage, 0.2)
    assert gradient.tolist() == [1.5, -0.5]  # that of mean(log_prob * advantage)


def test_discrete_loss_sums_policy_value_entropy_and_barrier_terms():
    empty = np.zeros((2, 0), np.float32)
    policy = ActionDistribution(empty, empty, np.log(np.float32([[[0.75, 0.25]]] * 2)))
    batch = create_batch(
        action=[[0], [1]], log_prob=np.log([0.5, 0.5]), advantage=[1, 2], value_target=[1, 0]
    )
    loss, metrics = jax.jit(ppo.compute_loss)(policy, np.float32([0, 2]), batch, COEFFICIENTS)
    objective = (1.2 * 1 + 0.5 * 2) / 2  # the ratios are 1.5 and 0.5
    entropy = -0.75 * math.log(0.75) - 0.25 * math.log(0.25)
    log_barrier = (math.log(0.75) + math.log(0.25)) / 2
    assert loss == pytest.approx(2.5 - objective - 0.5 * (0.1 * entropy + 0.3 * log_barrier))
    divergence = (math.log(1.5) ** 2 + math.log(0.5) ** 2) / 4
    expected_metrics = {"value_loss": 2.5, "entropy": entropy, "divergence": divergence}
    assert jax.device_get(metrics) == pytest.approx(expected_metrics)


def test_continuous_loss_penalizes_log_ratio_above_threshold():
    zeros = np.zeros((2, 1), np.float32)
    policy = ActionDistribution(zeros, zeros, np.zeros((2, 0, 1), np.float32))
    log_density = -0.5 * math.log(2 * math.pi)  # of the standard normal at 0
    batch = create_batch(
        action=zeros,
        log_prob=[log_density - 0.5, log_density + 3],
        advantage=[0, 0],
        value_target=[0, 0],
    )
    loss, _ = jax.jit(ppo.compute_loss)(policy, zeros[:, 0], batch, COEFFICIENTS)
    assert loss == pytest.approx((0 + (3 - 1)) / 2 - 0.5 * 0.1 * (0.5 - log_density))


def test_clip_range_grows_with_outlying_advantage():
    # An advantage of 8 is twice MAX_CLIPPED_ADVANTAGE, so the ratio is clipped at 1.4.
    log_ratio, advantage = np.log(np.float32([2])), np.float32([8])
    objective = jax.jit(ppo.compute_surrogate_objective)(log_ratio, advantage, 0.2)
    assert objective == pytest.approx(1.4 * 8)


def create_random_rollout(seed):
    """Return one-step episodes of a uniform policy over two actions, whose reward is the action."""
    rng, shape = np.random.default_rng(seed), (8, 4)
    obs, action = rng.standard_normal((*shape, 1), np.float32), rng.integers(2, size=(*shape, 1))
    log_prob, terminated = np.full(shape, math.log(0.5), np.float32), np.ones(shape, bool)
    action, task_index = np.float32(action), np.zeros(shape, np.int16)
    reward = (seed + 1) * action[..., 0]
    return Transition(obs, action, log_prob, reward, obs, terminated, ~terminated, task_index)


def learn_once(agent, task_count=1, **hyperparameters):
    """Return the states before and after one iteration."""
    model = agent.model((TaskSpec(1, (), (), (2,)),) * task_count)
    state = agent.init(model, (), 0).replace_hyperparameters(**hyperparameters)
    rollouts = tuple(map(create_random_rollout, range(task_count)))
    return state, jax.device_get(agent.learn(model, state, rollouts)[0])


LIMITED_PPO = rollick.PPO(
    max_grad_norm=100, target_kl=100, activation="tanh", minibatches=1, epochs=20, width=8, depth=1
)


def test_target_kl_stops_update_without_applying_step():
    assert learn_once(LIMITED_PPO)[1].learner.step_count == 20
    initial, state = learn_once(LIMITED_PPO, target_kl=1e-3, learning_rate=0.1)
    assert state.learner.step_count == 2
    # Adam's first step moves each weight by the learning rate, and the second must not follow.
    change = state.weights.actor.heads[0].bias - initial.weights.actor.heads[0].bias
    assert change == pytest.approx([-0.1, 0.1], abs=1e-4)


def test_max_grad_norm_bounds_gradient():
    _, state = learn_once(LIMITED_PPO, max_grad_norm=1e-3, learning_rate=0)
    # The gradient is constant, so Adam's first moment is that times 1 - 0.9 ** 20.
    assert np.linalg.norm(state.learner.first_moment) == pytest.approx(1e-3 * (1 - 0.9**20), 1e-3)


def test_unset_limits_are_not_hyperparameters():
    with pytest.raises(rollick.Error, match="'target_kl' cannot change"):
        learn_once(rollick.PPO(), target_kl=0.1)


def test_activation_applies_to_actor_and_critic():
    architecture = LIMITED_PPO.model((TaskSpec(1, (), (), (2,)),)).architecture
    assert architecture.actor_activation == architecture.critic_activation == "tanh"


@pytest.mark.extra
def test_grouped_tasks_learn_as_separate_tasks_do(monkeypatch):
    def separate_tasks(model, rollouts):
        return [ppo.TaskGroup(model.select_task(index), (index,)) for index in range(3)]

    _, grouped = learn_once(rollick.A2C(width=8, gamma=0.5), task_count=3)
    monkeypatch.setattr(ppo, "group_tasks", separate_tasks)
    # A new gamma forces a recompilation, and has no other effect on one-step episodes.
    _, separate = learn_once(rollick.A2C(width=8, gamma=0.6), task_count=3)
    np.testing.assert_allclose(
        grouped.learner.first_moment, separate.learner.first_moment, atol=1e-6
    )
    np.testing.assert_allclose(
        *(jax.tree.leaves(state.weights.value_scaling) for state in (grouped, separate)), rtol=1e-5
    )
