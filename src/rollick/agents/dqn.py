"""Deep Q-learning (Mnih et al., Nature 518), with epsilon-greedy exploration.

FQI uses this module's networks and loss too. Q-values have the shape [row, dimension, action]; the
Q-value of a multi-dimensional action is the sum of one term for each dimension, which is
conditioned on the actions of the earlier dimensions.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rollick.agents.base import Collection, State, compute_explained_variance
from rollick.agents.common.exploration import OFF_POLICY_COLLECTION, UNIFORM_ACTION_NOISE_SCALE
from rollick.agents.common.optimizer import Adam, update_moving_average
from rollick.agents.common.td_learning import (
    TdBatches,
    UpdateInputs,
    UpdateOutputs,
    compute_td_errors,
    compute_td_loss,
)
from rollick.agents.off_policy import OffPolicyAgent, UpdateSchedule, create_update_schedule
from rollick.networks.autoregressive import Conditioning, needs_conditioner
from rollick.networks.distributions import encode_one_hot, mask_logits
from rollick.networks.encoders.action import ACTION_ENCODER_WIDTH
from rollick.networks.model import Architecture, Model, Weights
from rollick.networks.normalization import Normalizer
from rollick.replay.buffer import NStepTransition
from rollick.settings import choice, setting
from rollick.spaces.task_spec import TaskSpec
from rollick.types import Array

OPTIMIZER = Adam(flat=False)
DEFAULT_WARMUP_STEPS = 256
GAP_SCALE = 0.04  # times `tail_start**2`: the action gap beyond which loss weights decay

QNetworks = dict[str, Any]  # the fields of `Weights` that are trained


class QLearningState(NamedTuple):
    """The `State.learner` of DQN and FQI."""

    target_networks: QNetworks
    optimizer_state: Any

    @classmethod
    def from_weights(cls, weights: Weights) -> "QLearningState":
        """Return the initial state, whose target networks equal the online ones."""
        networks = _select_networks(weights)
        return cls(networks, OPTIMIZER.init(networks))


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQN(OffPolicyAgent):
    """Deep Q-learning, an off-policy agent for discrete actions."""

    coefficient_settings = ("tau",)
    exploration_settings = ("epsilon",)

    priorities: float = setting(0.5, 0, 1)  # the exponent of prioritized replay
    updates_per_step: float | None = setting(None, 0.001, 1000)  # the update-to-data ratio
    warmup_steps: int | None = setting(None, 0, 10**9, whole=True)  # before the first update
    tau: float = setting(0.05, 0, 1)  # the Polyak rate of the target network
    double: bool = choice(True, False)  # double Q-learning
    dueling: bool = choice(True, False)  # separate networks for state values and advantages
    epsilon: float = setting(0.02, 0, 1)  # the final probability of a random action
    exploring_steps: int = setting(4000, 1, 10**9, whole=True)  # until epsilon has decayed halfway

    @property
    def collection(self) -> Collection:
        return OFF_POLICY_COLLECTION._replace(draw_noise_scale=self._draw_noise_scale)

    def model(self, tasks: tuple[TaskSpec, ...]) -> Model:
        return create_model(self, tasks, self.dueling)

    def init_learner(self, model: Model, weights: Weights) -> QLearningState:
        return QLearningState.from_weights(weights)

    def get_update_schedule(self, model: Model, state: State) -> UpdateSchedule:
        return create_update_schedule(self, model, DEFAULT_WARMUP_STEPS)

    def update(self, model: Model, weights: Weights, learner: Any, data: UpdateInputs) -> Any:
        tau = data.coefficients["tau"]
        return run_updates(self, model, weights, learner, data, is_double=self.double, tau=tau)

    def _draw_noise_scale(self, step_count: int, rng: np.random.Generator, row_count: int) -> Array:
        epsilon = self.epsilon + (1 - self.epsilon) / (1 + step_count / self.exploring_steps)
        return UNIFORM_ACTION_NOISE_SCALE * (rng.random((row_count, 1)) < epsilon)


def select_q_values(task: TaskSpec, q_values: Array, action: Array) -> Array:
    """Return Q(s, a) as [row], for `action` of shape [row, dimension]."""
    return jnp.sum(q_values * encode_one_hot(task, action), (1, 2))


def select_best_actions(task: TaskSpec, q_values: Array, mask: Array | None) -> Array:
    """Return the legal action with the highest value in each dimension, as [row, dimension]."""
    return mask_logits(task, q_values, mask).argmax(2)


def compute_action_gaps(task: TaskSpec, steps: NStepTransition, q_values: Array) -> Array:
    """Return `max_a Q(obs, a) - Q(obs, action)` as [row], over the legal actions `a`."""
    best_values = mask_logits(task, q_values, steps.mask).max(2).sum(1)
    return best_values - select_q_values(task, q_values, steps.action)


def compute_gap_weights(
    task: TaskSpec, steps: NStepTransition, q_values: Array, normalizer: Normalizer
) -> Array:
    """Return loss weights [row], which are 1 except for actions far worse than the best.

    Fitting a huge penalty precisely would use the capacity that ranks the other actions. A weight
    does not depend on the target, so the loss is still least at the mean of the targets. Unless
    rewards are heavy-tailed, `tail_start` is too large for any gap to matter.
    """
    assert normalizer.tail_start is not None
    gaps = compute_action_gaps(task, steps, jax.lax.stop_gradient(q_values))
    return jnp.exp(-jax.nn.relu(gaps / (GAP_SCALE * normalizer.tail_start**2) - 1))


def compute_q_learning_target(
    task: TaskSpec,
    steps: NStepTransition,
    target_q_values: Array,
    online_q_values: Array | None,
    normalizer: Normalizer,
) -> Array:
    """Return `reward + discount * Q(next_obs, a)` as [row], where `a` is the best legal action.

    Args:
        task: Supplies the observation and action dimensions.
        steps: Supplies `reward`, `discount` and `next_mask`.
        target_q_values: The target network's values at `next_obs`.
        online_q_values: The online network's values at `next_obs`, or None for plain Q-learning.
            They select the action (double Q-learning, arXiv 1509.06461). With continuous
            observations, its value is the minimum of the two networks' (as in TD3, arXiv
            1802.09477), which limits the overestimates that come from generalization. Discrete
            observations have their own embeddings, so there the minimum would only add bias.
        normalizer: Supplies the logarithmic tail of the values.
    """
    selection_q_values = target_q_values if online_q_values is None else online_q_values
    best_action = select_best_actions(task, selection_q_values, steps.next_mask)
    next_values = select_q_values(task, target_q_values, best_action)
    if online_q_values is not None and task.continuous_obs_size:
        next_values = jnp.minimum(next_values, select_q_values(task, online_q_values, best_action))
    return steps.reward + steps.discount * normalizer.expand_tails(next_values)


def run_updates(
    agent: OffPolicyAgent,
    model: Model,
    weights: Weights,
    learner: QLearningState,
    inputs: UpdateInputs,
    *,
    is_double: bool,
    tau: Array | None,
    compute_penalty: Callable[[TaskSpec, NStepTransition, Array], Array] | None = None,
) -> UpdateOutputs:
    """Run one block of gradient steps on the mean squared TD error, summed over tasks.

    Args:
        agent: Supplies the static settings.
        model: The networks' definition.
        weights: The current weights.
        learner: The target networks and the optimizer state.
        inputs: The block's batches and learning rate.
        is_double: Whether to use double Q-learning.
        tau: The rate of a Polyak update after each step. With None, the target networks are fixed
            during the block, and then replaced.
        compute_penalty: Maps (task, transitions, Q-values at `obs`) to an extra loss term.
    """

    def compute_q_values(
        networks: QNetworks, obs: list[Array], conditioning: list[Conditioning]
    ) -> list[Array]:
        features = model.encode_task_batches(networks["trunk"], weights.obs_scaling, obs)
        actor, critics = networks["actor"], networks["critics"]
        return model.compute_discrete_q_values(actor, critics, features, conditioning)

    def compute_targets(networks: QNetworks, target_networks: QNetworks, batches: TdBatches) -> Any:
        steps = [batch.steps for batch in batches]
        if not agent.uses_bootstrapping:
            return [task_steps.reward for task_steps in steps]
        next_obs = [task_steps.next_obs for task_steps in steps]
        conditioning = [Conditioning(task_steps.next_mask) for task_steps in steps]
        online_q: list[Array | None] = [None] * len(steps)
        if is_double:
            online_q = compute_q_values(networks, next_obs, conditioning)
            conditioning = [
                Conditioning(mask, select_best_actions(task, q_values, mask))
                for task, q_values, (mask, *_) in zip(
                    model.tasks, online_q, conditioning, strict=True
                )
            ]
        target_q = compute_q_values(target_networks, next_obs, conditioning)
        return list(
            map(
                compute_q_learning_target,
                model.tasks,
                steps,
                target_q,
                online_q,
                weights.value_scaling,
            )
        )

    def compute_loss(networks: QNetworks, batches: TdBatches, targets: list[Array]) -> Any:
        conditioning = [Conditioning(batch.steps.mask, batch.steps.action) for batch in batches]
        obs = [batch.steps.obs for batch in batches]
        all_q_values = compute_q_values(networks, obs, conditioning)
        td_loss = target_variance = penalty = jnp.float32(0)
        priorities = []
        for task, batch, q_values, target, normalizer in zip(
            model.tasks, batches, all_q_values, targets, weights.value_scaling, strict=True
        ):
            outputs = select_q_values(task, q_values, batch.steps.action)
            td_errors = compute_td_errors(normalizer, outputs, target)
            loss_weights = compute_gap_weights(task, batch.steps, q_values, normalizer)
            priorities.append(loss_weights * abs(td_errors) if agent.priorities else None)
            if batch.importance_weights is not None:
                loss_weights *= batch.importance_weights
            td_loss += compute_td_loss(td_errors, loss_weights)
            target_variance += target.var()
            if compute_penalty:
                penalty += compute_penalty(task, batch.steps, q_values)
        return td_loss + penalty, (jnp.stack([td_loss, target_variance]), priorities)

    def run_step(carry: Any, batches: TdBatches) -> Any:
        networks, (target_networks, optimizer_state) = carry
        targets = compute_targets(networks, target_networks, batches)
        grads, report = jax.grad(compute_loss, has_aux=True)(networks, batches, targets)
        networks, optimizer_state = OPTIMIZER.step(
            networks,
            grads,
            optimizer_state,
            inputs.learning_rate,
            inputs.coefficients.get("max_grad_norm"),
        )
        if tau is not None:
            target_networks = update_moving_average(networks, target_networks, tau)
        return (networks, QLearningState(target_networks, optimizer_state)), report

    (networks, learner), (losses_and_variances, td_errors) = jax.lax.scan(
        run_step, (_select_networks(weights), learner), inputs.batches
    )
    if tau is None:
        learner = learner._replace(target_networks=networks)
    loss, variance = losses_and_variances.mean(0)
    metrics = {"value_loss": loss, "explained_variance": compute_explained_variance(loss, variance)}
    return UpdateOutputs(networks, learner, metrics, td_errors)


def create_model(agent: OffPolicyAgent, tasks: tuple[TaskSpec, ...], is_dueling: bool) -> Model:
    """Return a Q-network, sized by the agent's settings or the tasks.

    Raises:
        Error: If a task has continuous actions.
    """
    if any(task.is_action_bounded for task in tasks):
        agent.raise_unsupported("learn continuous actions. Use SAC, TD3 or PPO.")
    if agent.scorer:
        default_width = ACTION_ENCODER_WIDTH
    else:
        default_width = 64 if all(task.obs_size <= 16 for task in tasks) else 128
    width = agent.width or default_width
    architecture = Architecture(
        depth=agent.depth or (3 if len(tasks) > 1 else 2),
        actor_width=width,
        actor_activation=agent.activation or "normed_relu",
        critic_width=width,
        critic_activation=agent.activation or "normed_relu",
        critic_count=int(is_dueling),
        has_q_critics=False,
        is_greedy=True,
        trunk=agent.trunk(tasks),
        is_autoregressive=any(map(needs_conditioner, tasks)),
    )
    return Model(tasks, architecture)


def _select_networks(weights: Weights) -> QNetworks:
    return {"actor": weights.actor, "critics": weights.critics, "trunk": weights.trunk}
