"""Soft actor-critic (Haarnoja et al., arXiv 1812.05905), for continuous and discrete actions.

Unlike in the paper, entropy appears only in the actor's loss and not in the critics' targets, so
the critics estimate the environment's own returns. Their loss is in `actor_critic.py`.
"""

import dataclasses
import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from rollick.agents import actor_critic
from rollick.agents.actor_critic import OPTIMIZER, ActorCriticState, CriticActions
from rollick.agents.base import Collection, Hyperparameters, Metrics, State
from rollick.agents.common.exploration import OFF_POLICY_COLLECTION
from rollick.agents.common.td_learning import DECAY_UPDATES, TdBatch, TdBatches, UpdateInputs
from rollick.agents.off_policy import OffPolicyAgent, UpdateSchedule, create_update_schedule
from rollick.networks.autoregressive import Conditioning
from rollick.networks.distributions import ActionDistribution
from rollick.networks.layers import Features, Network
from rollick.networks.model import Model, Weights, get_tanh_scale
from rollick.settings import setting
from rollick.spaces.task_spec import TaskSpec
from rollick.types import Array

INITIAL_TEMPERATURE = 0.01
TEMPERATURE_LEARNING_RATE = 0.01
LOG_TEMPERATURE_RANGE = -14, 2
INITIAL_TARGET_ENTROPY, FINAL_TARGET_ENTROPY = -0.5, -1.0  # for each continuous dimension
DISCRETE_TARGET_ENTROPY_FRACTION = 0.4  # of the maximum entropy
# Added to the raw log std on high-dimensional tasks, where it halves the initial std of 0.68.
INITIAL_LOG_STD_SHIFT = -0.6
NOISE_SCALES = 1, 1, 2, 2, 4, 3, 1, 3  # of each parallel environment, on low-dimensional tasks


@dataclasses.dataclass(frozen=True, kw_only=True)
class SAC(OffPolicyAgent):
    """Soft actor-critic, an off-policy agent. It is the default for continuous actions."""

    actor_delay: ClassVar[int] = 2  # critic updates for each actor update
    adapts_horizon = True
    coefficient_settings = ("tau", "target_entropy")

    updates_per_step: float | None = setting(None, 0.001, 1000)  # the update-to-data ratio
    warmup_steps: int | None = setting(None, 0, 10**9, whole=True)  # before the first update
    tau: float = setting(0.02, 0, 1)  # the Polyak rate of the target critics
    target_entropy: float | None = setting(None, -1e6, 1e6)  # of all continuous dimensions together

    @property
    def collection(self) -> Collection:
        return OFF_POLICY_COLLECTION._replace(get_noise_scales=self._get_noise_scales)

    def model(self, tasks: tuple[TaskSpec, ...]) -> Model:
        return actor_critic.create_model(self, tasks, critic_count=2)

    def apply_effort(self, effort: str) -> Self:
        return actor_critic.apply_effort(self, effort)

    def first_weights(self, model: Model, seed: int) -> Weights:
        weights = super().first_weights(model, seed)
        for task, head in zip(model.tasks, weights.actor.heads, strict=True):
            if self._has_scaled_noise(task) and not actor_critic.is_low_dimensional(task):
                head.bias[len(task.is_action_bounded) :] += INITIAL_LOG_STD_SHIFT
        return weights

    def init_learner(self, model: Model, weights: Weights) -> ActorCriticState:
        log_temperature = np.full((len(model.tasks), 2), math.log(INITIAL_TEMPERATURE), np.float32)
        return ActorCriticState.from_weights(weights)._replace(log_temperature=log_temperature)

    def get_update_schedule(self, model: Model, state: State) -> UpdateSchedule:
        warmup_steps = actor_critic.compute_default_warmup(model, state)
        return create_update_schedule(self, model, warmup_steps)

    def compute_coefficients(self, hyperparameters: Hyperparameters) -> Hyperparameters:
        rate = actor_critic.compute_target_update_rate(hyperparameters["tau"], self.actor_delay)
        if self.target_entropy is None:
            return {"target_update_rate": rate}
        return {"target_update_rate": rate, "target_entropy": hyperparameters["target_entropy"]}

    def update(self, model: Model, weights: Weights, learner: Any, data: UpdateInputs) -> Any:
        return actor_critic.run_updates(
            self,
            model,
            weights,
            learner,
            data,
            actor_delay=self.actor_delay,
            compute_next_actions=compute_next_actions,
            update_actor=update_actor,
        )

    def _has_scaled_noise(self, task: TaskSpec) -> bool:
        is_bounded = all(task.is_action_bounded) and not task.discrete_action_sizes
        return self.uses_bootstrapping and is_bounded and not task.goals

    def _get_noise_scales(self, task: TaskSpec) -> tuple[float, ...]:
        """Large noise escapes local optima, but topples a body with many joints."""
        if not self._has_scaled_noise(task):
            return (1,)
        if actor_critic.is_low_dimensional(task):
            return NOISE_SCALES
        # Noise that is repeated then has the same total effect as independent noise.
        return tuple(count**-0.5 for count in OFF_POLICY_COLLECTION.noise_repeat_counts)


def compute_actor_loss(
    actor: Network,
    model: Model,
    critic: Network,
    temperature: Array,
    features: list[Features],
    batches: TdBatches,
) -> tuple[Array, Array]:
    """Return `-Q(s, a) - temperature * entropy` for reparameterized actions (eq. 9).

    The expectation over a discrete dimension is exact, given the replayed actions of the earlier
    dimensions. Discrete actions also get a log-barrier bonus.

    Args:
        actor: The weights to differentiate.
        model: The networks' definition.
        critic: The weights of the first critic.
        temperature: [task, (continuous, discrete)].
        features: For each task, the encoded `obs`.
        batches: For each task, the action masks and the noise.

    Returns:
        The loss, summed over tasks, and the mean entropies as [task, (continuous, discrete)].
    """
    masks = [batch.steps.mask for batch in batches]
    conditioning = [Conditioning(batch.steps.mask, batch.steps.action) for batch in batches]
    policies = model.compute_distributions(actor, features, masks, conditioning)
    actions = list(map(_sample_actions, policies, batches))
    q_values = model.compute_q_values(critic, features, actions, conditioning)
    objective = sum(values.mean() for values in q_values)
    task_entropies = []
    for index, (policy, (continuous, _)) in enumerate(zip(policies, actions, strict=True)):
        objective += temperature[index, 1] * policy.compute_log_barrier().mean()
        log_slopes = compute_log_tanh_slope(continuous / get_tanh_scale(model.tasks[index]))
        continuous_entropy = policy.compute_continuous_entropy() + log_slopes.sum(1)  # eq. 26
        task_entropies.append([continuous_entropy.mean(), policy.compute_discrete_entropy().mean()])
    entropy = jnp.array(task_entropies)
    return -objective - jnp.sum(temperature * entropy), entropy


def compute_log_tanh_slope(x: Array) -> Array:
    """Return `log(1 - tanh(x)**2)` elementwise, in a form that does not underflow."""
    return 2 * (math.log(2) - x - jax.nn.softplus(-2 * x))


def compute_target_entropy(
    tasks: tuple[TaskSpec, ...], masks: list[Array | None], update_count: Array
) -> Array:
    """Return the target entropies, as [task, (continuous, discrete)].

    Args:
        tasks: Supply the action dimensions.
        masks: For each task, the legal actions as [row, dimension, action], or None.
        update_count: The continuous target moves halfway to its final value in `DECAY_UPDATES`.
    """
    decay = 1 + update_count / DECAY_UPDATES
    per_dimension = FINAL_TARGET_ENTROPY + (INITIAL_TARGET_ENTROPY - FINAL_TARGET_ENTROPY) / decay
    dimension_counts = np.array([len(task.is_action_bounded) for task in tasks], np.float32)
    max_entropies = []
    for task, mask in zip(tasks, masks, strict=True):
        legal_counts = np.array([task.discrete_action_sizes]) if mask is None else mask.sum(2)
        max_entropies.append(jnp.log(legal_counts.astype(np.float32)).sum(1).mean())
    discrete_targets = DISCRETE_TARGET_ENTROPY_FRACTION * jnp.array(max_entropies)
    return jnp.stack([per_dimension * dimension_counts, discrete_targets], 1)


def update_log_temperature(log_temperature: Array, entropy: Array, target_entropy: Array) -> Array:
    """Take one step on the temperature's loss (eq. 18), in log space, with a clipped gradient."""
    step = TEMPERATURE_LEARNING_RATE * (target_entropy - entropy).clip(-1, 1)
    return (log_temperature + step).clip(*LOG_TEMPERATURE_RANGE)


def compute_next_actions(
    model: Model,
    actor: Network,
    learner: ActorCriticState,
    features: list[Features],
    inputs: UpdateInputs,
) -> CriticActions:
    """Return the policy's mean action at the encoded `next_obs`: a `NextActionFunction`.

    A sampled action would charge every later step for exploration noise, which can make
    termination look best.
    """
    masks = [batch.steps.next_mask for batch in inputs.batches]
    policies = model.compute_distributions(actor, features, masks)
    return [(policy.mean, jnp.exp(policy.log_probs)) for policy in policies]


def update_actor(
    model: Model,
    actor: Network,
    critic: Network,
    learner: ActorCriticState,
    features: list[Features],
    inputs: UpdateInputs,
) -> tuple[Network, ActorCriticState, Metrics]:
    """Take one step on the actor and on the temperature. This is an `ActorUpdateFunction`."""
    log_temperature: Array = learner.log_temperature
    grads, entropy = jax.grad(compute_actor_loss, has_aux=True)(
        actor, model, critic, jnp.exp(log_temperature), features, inputs.batches
    )
    actor, optimizer_state = OPTIMIZER.step(
        actor,
        grads,
        learner.actor_optimizer_state,
        inputs.learning_rate,
        inputs.coefficients.get("max_grad_norm"),
    )
    masks = [batch.steps.mask for batch in inputs.batches]
    target_entropy = compute_target_entropy(model.tasks, masks, inputs.update_count)
    if "target_entropy" in inputs.coefficients:
        target_entropy = target_entropy.at[:, 0].set(inputs.coefficients["target_entropy"])
    learner = learner._replace(
        actor_optimizer_state=optimizer_state,
        log_temperature=update_log_temperature(log_temperature, entropy, target_entropy),
    )
    return actor, learner, {"entropy": entropy.sum()}


def _sample_actions(policy: ActionDistribution, batch: TdBatch) -> tuple[Array, Array]:
    return policy.sample_continuous(batch.noise), jnp.exp(policy.log_probs)
