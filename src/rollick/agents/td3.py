"""Twin delayed DDPG (Fujimoto et al., arXiv 1802.09477), with DDPG (1509.02971) as a preset.

The critics' loss is in `actor_critic.py`.
"""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from rollick.agents import actor_critic
from rollick.agents.actor_critic import OPTIMIZER, ActorCriticState, CriticActions
from rollick.agents.base import Collection, Hyperparameters, Metrics, State
from rollick.agents.common.exploration import OFF_POLICY_COLLECTION
from rollick.agents.common.optimizer import update_moving_average
from rollick.agents.common.td_learning import UpdateInputs
from rollick.agents.off_policy import OffPolicyAgent, UpdateSchedule, create_update_schedule
from rollick.networks.layers import Features, Network
from rollick.networks.model import Model, Weights, get_tanh_scale
from rollick.settings import choice, setting
from rollick.spaces.task_spec import TaskSpec
from rollick.types import Array

SMOOTHING_CLIP = 2.5  # in standard deviations
TANH_SATURATION_LIMIT = 2.0  # beyond it, the gradient of tanh is too small for an actor to recover
SATURATION_PENALTY_WEIGHT = 0.01
NOISE_DECAY_STEPS = 2000  # by then, exploration noise has decayed halfway from 1 to `noise`
UNTRAINED_POLICY_STD = 0.68  # of an `ActionDistribution` whose std output is never trained


@dataclasses.dataclass(frozen=True, kw_only=True)
class TD3(OffPolicyAgent):
    """An off-policy agent with a deterministic actor and twin critics, for continuous actions."""

    adapts_horizon = True
    coefficient_settings = ("tau", "smoothing")
    exploration_settings = ("noise",)

    updates_per_step: float | None = setting(None, 0.001, 1000)  # the update-to-data ratio
    warmup_steps: int | None = setting(None, 0, 10**9, whole=True)  # before the first update
    tau: float = setting(0.02, 0, 1)  # the Polyak rate of the target networks
    noise: float = setting(0.3, 0, 10)  # the final standard deviation of exploration noise
    smoothing: float = setting(0.2, 0, 10)  # the standard deviation of target policy smoothing
    critics: int = choice(2, 1)
    delay: int = choice(2, 1, 4, 8)  # critic updates for each actor update

    @property
    def collection(self) -> Collection:
        return OFF_POLICY_COLLECTION._replace(draw_noise_scale=self._compute_noise_scale)

    def model(self, tasks: tuple[TaskSpec, ...]) -> Model:
        if any(task.discrete_action_sizes for task in tasks):
            self.raise_unsupported("learn discrete actions. Use DQN, PPO or SAC.")
        return actor_critic.create_model(self, tasks, critic_count=self.critics)

    def apply_effort(self, effort: str) -> Self:
        return actor_critic.apply_effort(self, effort)

    def init_learner(self, model: Model, weights: Weights) -> ActorCriticState:
        return ActorCriticState.from_weights(weights)._replace(target_actor=weights.actor)

    def get_update_schedule(self, model: Model, state: State) -> UpdateSchedule:
        warmup_steps = actor_critic.compute_default_warmup(model, state)
        return create_update_schedule(self, model, warmup_steps)

    def compute_coefficients(self, hyperparameters: Hyperparameters) -> Hyperparameters:
        rate = actor_critic.compute_target_update_rate(hyperparameters["tau"], self.delay)
        return {"target_update_rate": rate, "smoothing": hyperparameters["smoothing"]}

    def update(self, model: Model, weights: Weights, learner: Any, data: UpdateInputs) -> Any:
        return actor_critic.run_updates(
            self,
            model,
            weights,
            learner,
            data,
            actor_delay=self.delay,
            compute_next_actions=compute_next_actions,
            update_actor=update_actor,
        )

    def _compute_noise_scale(
        self, step_count: int, rng: np.random.Generator, row_count: int
    ) -> float:
        std = self.noise + max(0, 1 - self.noise) / (1 + step_count / NOISE_DECAY_STEPS)
        return std / UNTRAINED_POLICY_STD


@dataclasses.dataclass(frozen=True, kw_only=True)
class DDPG(TD3):
    """TD3 with one critic, no actor delay and no target policy smoothing."""

    smoothing: float = setting(0, 0, 10)  # the standard deviation of target policy smoothing
    critics: int = choice(1, 2)
    delay: int = choice(1, 2, 4, 8)  # critic updates for each actor update


def compute_actor_loss(
    actor: Network, model: Model, critic: Network, features: list[Features]
) -> Array:
    """Return `-Q(s, actor(s))`, plus a penalty on saturating tanh, summed over tasks.

    Args:
        actor: The weights to differentiate.
        model: The networks' definition.
        critic: The weights of the first critic.
        features: For each task, the encoded `obs`.
    """
    policies = model.compute_distributions(actor, features, [None] * len(features))
    actions = [(policy.mean, policy.log_probs) for policy in policies]
    loss = -sum(values.mean() for values in model.compute_q_values(critic, features, actions))
    for task, policy in zip(model.tasks, policies, strict=True):
        excess = jax.nn.relu(abs(policy.mean / get_tanh_scale(task)) - TANH_SATURATION_LIMIT)
        loss += SATURATION_PENALTY_WEIGHT * jnp.mean(excess**2)
    return loss


def compute_next_actions(
    model: Model,
    actor: Network,
    learner: ActorCriticState,
    features: list[Features],
    inputs: UpdateInputs,
) -> CriticActions:
    """Return the target actor's actions plus clipped noise (eq. 14): a `NextActionFunction`."""
    assert learner.target_actor
    policies = model.compute_distributions(learner.target_actor, features, [None] * len(features))
    noises = [batch.noise.clip(-SMOOTHING_CLIP, SMOOTHING_CLIP) for batch in inputs.batches]
    return [
        (policy.mean + inputs.coefficients["smoothing"] * noise, policy.log_probs)
        for policy, noise in zip(policies, noises, strict=True)
    ]


def update_actor(
    model: Model,
    actor: Network,
    critic: Network,
    learner: ActorCriticState,
    features: list[Features],
    inputs: UpdateInputs,
) -> tuple[Network, ActorCriticState, Metrics]:
    """Take one step on the actor, and update its target. This is an `ActorUpdateFunction`."""
    grads = jax.grad(compute_actor_loss)(actor, model, critic, features)
    actor, optimizer_state = OPTIMIZER.step(
        actor,
        grads,
        learner.actor_optimizer_state,
        inputs.learning_rate,
        inputs.coefficients.get("max_grad_norm"),
    )
    target_actor = update_moving_average(
        actor, learner.target_actor, inputs.coefficients["target_update_rate"]
    )
    learner = learner._replace(actor_optimizer_state=optimizer_state, target_actor=target_actor)
    return actor, learner, {}
