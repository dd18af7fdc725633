"""What SAC and TD3 share: the networks, the critics' loss, and delayed actor updates."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from rollick.agents.base import Metrics, State, compute_explained_variance
from rollick.agents.common.control_flow import compute_maximum
from rollick.agents.common.optimizer import Adam, update_moving_average
from rollick.agents.common.td_learning import (
    UPDATES_PER_BLOCK,
    TdBatches,
    UpdateInputs,
    UpdateOutputs,
    compute_td_errors,
    compute_td_loss,
    compute_twin_q_target,
)
from rollick.agents.off_policy import OffPolicyAgent
from rollick.networks.autoregressive import Conditioning, needs_conditioner
from rollick.networks.distributions import encode_one_hot
from rollick.networks.layers import Features, Network
from rollick.networks.model import Architecture, Model, Weights, get_shared_layers
from rollick.networks.normalization import Normalizer
from rollick.spaces.task_spec import TaskSpec
from rollick.types import Array

OPTIMIZER = Adam(flat=False)
ACTOR_LEARNING_RATE_RATIO = 0.5
# Decoupled, as in AdamW. It keeps an actor from saturating tanh, after which it stops improving.
ACTOR_WEIGHT_DECAY = 0.2
CENTERING_RATE = 0.1  # the fraction of the critics' mean output that is removed in each block
HIGH_EFFORT_SETTINGS: dict[str, Any] = {"updates_per_step": 2, "width": 256}

ActorCritic = TypeVar("ActorCritic", bound=OffPolicyAgent)
CriticWeights = tuple[Any, ...]  # the critics, and then the trunk, which only their loss trains
# For each task: the unsquashed continuous actions, and the probabilities of the discrete ones.
CriticActions = list[tuple[Array, Array]]


class ActorCriticState(NamedTuple):
    """The `State.learner` of SAC and TD3."""

    target_critics: CriticWeights
    critic_optimizer_state: Any
    actor_optimizer_state: Any
    log_temperature: Array | None = None  # SAC only: [task, (continuous, discrete)]
    target_actor: Network | None = None  # TD3 only

    @classmethod
    def from_weights(cls, weights: Weights) -> "ActorCriticState":
        """Return the initial state, whose target critics equal the critics."""
        critics = (*weights.critics, weights.trunk)
        return cls(critics, OPTIMIZER.init(critics), OPTIMIZER.init(weights.actor))


class CriticReport(NamedTuple):
    """The auxiliary outputs of the critics' loss."""

    loss_and_variance: Array  # the loss, and that of critics that predict the mean target
    td_errors: list[Array | None]
    mean_outputs: Array  # [task]
    features: list[Features]  # of `obs`; the actor's loss reuses them


# (model, actor, learner, next features, inputs) -> the actions at which targets are evaluated
NextActionFunction = Callable[
    [Model, Network, ActorCriticState, list[Features], UpdateInputs], CriticActions
]
# (model, actor, critic, learner, features, inputs) -> (actor, learner, metrics)
ActorUpdateFunction = Callable[
    [Model, Network, Network, ActorCriticState, list[Features], UpdateInputs],
    tuple[Network, ActorCriticState, Metrics],
]


def is_low_dimensional(task: TaskSpec) -> bool:
    """Return whether `task` has at most 3 continuous actions and 16 observations, and no goals."""
    return len(task.is_action_bounded) <= 3 and task.obs_size <= 16 and not task.goals


def create_model(agent: OffPolicyAgent, tasks: tuple[TaskSpec, ...], critic_count: int) -> Model:
    """Return an actor and `critic_count` Q-critics, sized by the agent's settings or the tasks.

    Raises:
        Error: If the agent has a `scorer`.
    """
    if agent.scorer:
        agent.raise_unsupported("use a scorer. That is for DQN, FQI, PPO and A2C.")
    if all(map(is_low_dimensional, tasks)):
        default_width = 64
    else:
        default_width = 128 if max(len(task.is_action_bounded) for task in tasks) <= 8 else 256
    width = agent.width or default_width
    architecture = Architecture(
        depth=agent.depth or (3 if any(task.goals for task in tasks) else 2),
        actor_width=width,
        actor_activation=agent.activation or "normed_relu",
        critic_width=width,
        critic_activation="tanh" if agent.activation == "tanh" else "normed_relu",
        critic_count=critic_count,
        has_q_critics=True,
        trunk=agent.trunk(tasks),
        is_autoregressive=any(map(needs_conditioner, tasks)),
    )
    return Model(tasks, architecture)


def apply_effort(agent: ActorCritic, effort: str) -> ActorCritic:
    """Return `agent` with `HIGH_EFFORT_SETTINGS` for those that it leaves to their defaults."""
    if effort != "high":
        return agent
    unset = {
        name: value for name, value in HIGH_EFFORT_SETTINGS.items() if getattr(agent, name) is None
    }
    return dataclasses.replace(agent, **unset)


def compute_default_warmup(model: Model, state: State) -> Array:
    """Return the default `warmup_steps`.

    It grows with the task's dimensions, because a locomotion policy that learns from its first few
    steps converges to a poor gait. Until a task has terminated, it also covers one episode in each
    environment, or a sparse reward could be missed permanently.
    """
    warmup_steps = min(50 * max(task.obs_size * task.action_size for task in model.tasks), 5000)
    if all(task.goals for task in model.tasks):  # hindsight makes every step informative
        return min(warmup_steps, 500)
    for index, task in enumerate(model.tasks):
        episode_steps = min(state.replay[index].env_count * (task.episode_limit or 0), 8000)
        has_never_terminated = state.termination_counts[index] == 0
        warmup_steps = compute_maximum(warmup_steps, episode_steps * has_never_terminated)
    return warmup_steps


def compute_target_update_rate(tau: Array, actor_delay: int) -> Array:
    """Return the rate of one Polyak update that replaces `actor_delay` updates at rate `tau`."""
    return 1 - (1 - tau) ** actor_delay


def compute_critic_loss(
    model: Model,
    critics: list[Network],
    features: list[Features],
    batches: TdBatches,
    targets: list[Array],
    normalizers: Sequence[Normalizer],
) -> tuple[Array, list[Array], Array]:
    """Return the mean squared TD error, summed over critics and tasks.

    Args:
        model: The networks' definition.
        critics: The weights of each critic.
        features: For each task, the encoded `obs`.
        batches: For each task, the actions taken and their importance weights.
        targets: For each task, the TD targets, as [row].
        normalizers: For each task, the value normalizer.

    Returns:
        The loss; and the first critic's TD errors as [task][row], and mean outputs as [task].
    """
    actions = [
        (
            batch.steps.action[:, : len(task.is_action_bounded)],
            encode_one_hot(task, batch.steps.action),
        )
        for task, batch in zip(model.tasks, batches, strict=True)
    ]
    conditioning = [Conditioning(batch.steps.mask) for batch in batches]
    q_values = [model.compute_q_values(each, features, actions, conditioning) for each in critics]
    loss, first_td_errors = jnp.float32(0), []
    for task_index, (batch, target) in enumerate(zip(batches, targets, strict=True)):
        td_errors = [
            compute_td_errors(normalizers[task_index], values[task_index], target)
            for values in q_values
        ]
        loss += sum(compute_td_loss(errors, batch.importance_weights) for errors in td_errors)
        first_td_errors.append(td_errors[0])
    return loss, first_td_errors, jnp.stack([values.mean() for values in q_values[0]])


def run_updates(
    agent: OffPolicyAgent,
    model: Model,
    weights: Weights,
    learner: ActorCriticState,
    inputs: UpdateInputs,
    *,
    actor_delay: int,
    compute_next_actions: NextActionFunction,
    update_actor: ActorUpdateFunction,
) -> UpdateOutputs:
    """Run one block of updates.

    Each cycle takes `actor_delay` critic steps, updates the target critics, and takes one actor
    step against the first critic, on the cycle's last batch.

    Args:
        agent: Supplies the static settings.
        model: The networks' definition.
        weights: The current weights.
        learner: The target networks and optimizer states.
        inputs: The block's batches, and the coefficient "target_update_rate".
        actor_delay: Critic steps for each actor step. It divides `UPDATES_PER_BLOCK`.
        compute_next_actions: The algorithm's target policy. It gets the batches of one step.
        update_actor: The algorithm's actor step. It gets the batches of one step.
    """

    def compute_targets(actor: Network, learner: ActorCriticState, batches: TdBatches) -> Any:
        if not agent.uses_bootstrapping:
            return [batch.steps.reward for batch in batches]
        *critics, trunk = learner.target_critics
        next_obs = [batch.steps.next_obs for batch in batches]
        features = model.encode_task_batches(trunk, weights.obs_scaling, next_obs)
        step_inputs = inputs._replace(batches=batches)
        actions = compute_next_actions(model, actor, learner, features, step_inputs)
        conditioning = [Conditioning(batch.steps.next_mask) for batch in batches]
        next_q = [model.compute_q_values(each, features, actions, conditioning) for each in critics]
        return [
            compute_twin_q_target(
                batch.steps.reward,
                batch.steps.discount,
                weights.value_scaling[task_index].expand_tails(next_q[0][task_index]),
                weights.value_scaling[task_index].expand_tails(next_q[-1][task_index]),
                inputs.pessimism_weights[task_index],
            )
            for task_index, batch in enumerate(batches)
        ]

    def compute_loss(critic_weights: CriticWeights, batches: TdBatches, targets: Any) -> Any:
        *critics, trunk = critic_weights
        obs = [batch.steps.obs for batch in batches]
        features = model.encode_task_batches(trunk, weights.obs_scaling, obs)
        loss, td_errors, mean_outputs = compute_critic_loss(
            model, critics, features, batches, targets, weights.value_scaling
        )
        variance = sum(len(critics) * target.var() for target in targets)
        priorities = [abs(errors) if agent.priorities else None for errors in td_errors]
        return loss, CriticReport(jnp.stack([loss, variance]), priorities, mean_outputs, features)

    def run_cycle(carry: Any, cycle_batches: TdBatches) -> Any:
        actor, critic_weights, learner = carry

        def update_critics(carry: Any, batches: TdBatches) -> Any:
            critic_weights, optimizer_state = carry
            targets = compute_targets(actor, learner, batches)
            grads, report = jax.grad(compute_loss, has_aux=True)(critic_weights, batches, targets)
            carry = OPTIMIZER.step(
                critic_weights,
                grads,
                optimizer_state,
                inputs.learning_rate,
                inputs.coefficients.get("max_grad_norm"),
            )
            return carry, report

        (critic_weights, optimizer_state), reports = jax.lax.scan(
            update_critics, (critic_weights, learner.critic_optimizer_state), cycle_batches
        )
        learner = learner._replace(
            target_critics=update_moving_average(
                critic_weights, learner.target_critics, inputs.coefficients["target_update_rate"]
            ),
            critic_optimizer_state=optimizer_state,
        )
        features, batches = _select_last((reports.features, cycle_batches))
        actor, learner, metrics = update_actor(
            model,
            actor,
            critic_weights[0],
            learner,
            features,
            inputs._replace(
                batches=batches, learning_rate=ACTOR_LEARNING_RATE_RATIO * inputs.learning_rate
            ),
        )
        loss, variance = reports.loss_and_variance[-1]
        metrics["value_loss"] = loss
        metrics["explained_variance"] = compute_explained_variance(loss, variance)
        return (actor, critic_weights, learner), (metrics, reports.td_errors, reports.mean_outputs)

    cycle_batches = jax.tree.map(
        lambda field: field.reshape(len(field) // actor_delay, actor_delay, *field.shape[1:]),
        inputs.batches,
    )
    carry = weights.actor, (*weights.critics, weights.trunk), learner
    carry, (metrics, td_errors, mean_outputs) = jax.lax.scan(run_cycle, carry, cycle_batches)
    actor, critic_weights, learner = carry
    retention = (1 - ACTOR_WEIGHT_DECAY * inputs.learning_rate) ** (
        UPDATES_PER_BLOCK // actor_delay
    )
    actor = _decay_weights(actor, retention, model.is_frozen)
    # The normalizer takes over the values' common level, which leaves them unchanged. A network
    # that has to output a large level amplifies its own noise, and loses the small differences.
    shifts = CENTERING_RATE * mean_outputs.mean((0, 1))
    *critics, trunk = _shift_outputs(critic_weights, shifts)
    learner = learner._replace(target_critics=_shift_outputs(learner.target_critics, shifts))
    return UpdateOutputs(
        networks={"actor": actor, "critics": tuple(critics), "trunk": trunk},
        learner=learner,
        metrics=_select_last(metrics),
        td_errors=jax.tree.map(lambda errors: errors.reshape(UPDATES_PER_BLOCK, -1), td_errors),
        value_shifts=shifts,
    )


def _decay_weights(network: Network, retention: Array, is_frozen: bool) -> Network:
    decayed = jax.tree.map(lambda weight: retention * weight, network)
    return decayed._replace(**get_shared_layers(network)) if is_frozen else decayed


def _shift_outputs(critic_weights: CriticWeights, shifts: Array) -> CriticWeights:
    """Subtract `shifts` [task] from the first output, which is a term of every Q-value."""

    def shift_head(head: Any, shift: Array) -> Any:
        return head._replace(bias=head.bias - shift * (np.arange(len(head.bias)) == 0))

    *critics, trunk = critic_weights
    critics = [each._replace(heads=tuple(map(shift_head, each.heads, shifts))) for each in critics]
    return *critics, trunk


def _select_last(tree: Any) -> Any:
    return jax.tree.map(lambda field: field[-1], tree)
