"""Proximal policy optimization (Schulman et al., arXiv 1707.06347), with A2C as a preset."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rollick.agents.base import (
    Agent,
    Collection,
    Hyperparameters,
    Metrics,
    Rollouts,
    State,
    compute_explained_variance,
    traceable,
)
from rollick.agents.common.advantage import (
    MAX_BLOCK_OBS_ELEMENTS,
    compute_gae,
    compute_rollout_predictions,
    estimate_advantages,
    mask_deterministic_steps,
)
from rollick.agents.common.control_flow import compute_maximum, is_host_zero
from rollick.agents.common.intrinsic_reward import (
    compute_bonus_scale,
    compute_novelty,
    compute_visit_bonus,
    remove_bonus_from_values,
)
from rollick.agents.common.optimizer import Adam, compute_learning_rate
from rollick.agents.common.reward_scaling import (
    RewardScaling,
    compute_reward_offset,
    restore_reward_offset,
    update_advantage_scale,
    update_value_normalizer,
)
from rollick.agents.common.task_groups import TaskGroup, group_tasks
from rollick.agents.common.update import compiled_update
from rollick.networks.distributions import ActionDistribution
from rollick.networks.layers import Network
from rollick.networks.model import Architecture, Model, Weights
from rollick.networks.normalization import Normalizer
from rollick.networks.trunk import TrunkWeights
from rollick.settings import choice, setting
from rollick.spaces.task_spec import TaskSpec
from rollick.types import Array, Transition

OPTIMIZER = Adam(flat=True)
LEARNING_RATE_DECAY_STEPS = 20_000
ENTROPY_DECAY_STEPS = 200_000  # by then the entropy and barrier weights have halved
LOG_RATIO_PENALTY_THRESHOLD = 1.0
MIN_VALUE_SCALING_RATE = 0.05  # of the moving mean and variance of value targets, per iteration
MAX_MICROBATCH_COUNT = 8
MAX_CLIPPED_ADVANTAGE = 4.0  # in standard deviations; beyond it, the clip range grows in proportion
TARGET_KL_TOLERANCE = 1.5  # an update stops at this multiple of `target_kl`, as in SB3
VISIT_BONUS_WEIGHT = 0.7  # in standard deviations of the advantages
# The bound on a rare action's penalty, in the same unit. While it is low, an action that is costly
# in most states is still tried in the others.
INITIAL_OUTLIER_BOUND, FINAL_OUTLIER_BOUND = 0.4, 4.0
EXPLORATION_TERMINATIONS = 512  # by then the visit bonus is zero, and the bound is final

PpoNetworks = tuple[Network, Network, TrunkWeights]  # the actor, the critic and the trunk


class PpoCoefficients(NamedTuple):
    """The scalars of one update."""

    learning_rate: Array
    value_scaling_rate: Array
    clip: Array
    entropy_weight: Array
    barrier_weight: Array
    regularization_decay: Array  # a factor on both weights
    max_grad_norm: Array = 0  # read only if it is set
    target_kl: Array = 0  # likewise


class PpoTaskInputs(NamedTuple):
    """What an update needs of one task."""

    rollout: Transition
    coefficients: (
        Array  # gamma, gamma * gae_lambda, the weight of the visit bonus, the outlier bound
    )
    advantage_peak: Array  # see `update_advantage_scale`


class PpoInputs(NamedTuple):
    """The `data` of `PPO.update`."""

    tasks: tuple[PpoTaskInputs, ...]
    coefficients: Array  # `PpoCoefficients` in one array, since each argument takes time to pass


class PpoBatch(NamedTuple):
    """One task's training data, over [time, env], or over [row] in a minibatch."""

    obs: Array
    mask: Array | None
    recurrent_state: Array | None
    episode_starts: Array | None  # the recurrent state does not follow from the previous step
    action: Array
    log_prob: Array  # under the behavior policy
    advantage: Array  # normalized
    value_target: Array  # normalized
    actor_weight: Array  # a factor on the actor's loss


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPO(Agent):
    """Proximal policy optimization, for any action space. It is the default for discrete ones."""

    learning_rate: float = setting(2e-3, 0, 1)
    rollout_steps: int = setting(1024, 1, 2**20, whole=True)  # over all parallel environments
    epochs: int | None = setting(None, 1, 10_000, whole=True)
    minibatches: int = setting(4, 1, 10_000, whole=True)
    clip: float = setting(0.2, 0, 10)  # epsilon in the clipped surrogate objective
    gae_lambda: float | None = setting(None, 0, 1)
    baseline: str = choice("critic", "average")
    entropy: float = setting(0.01, 0, 100)  # the weight of the entropy bonus
    barrier: float = setting(0.03, 0, 100)  # the weight of log-barrier regularization
    max_grad_norm: float | None = setting(None, 1e-8, 1e8)  # of the actor and critic together
    target_kl: float | None = setting(None, 1e-8, 1e8)  # stops an update early
    activation: str = choice("normed_relu", "relu", "tanh")
    width: int = setting(64, 1, 4096, whole=True)
    depth: int = setting(2, 1, 16, whole=True)
    memory: bool | str = choice(False, True, "gru", "lstm")  # the recurrent cell, GRU or LSTM
    sequence_steps: int = setting(16, 1, 4096, whole=True)  # of truncated backpropagation

    @property
    def collection(self) -> Collection:
        multiple = self.minibatches * self._sequence_length
        return Collection(copies=16, steps=self.rollout_steps, length_multiple=multiple)

    @property
    def _sequence_length(self) -> int:
        """The consecutive steps of one environment that a minibatch keeps together."""
        return self.sequence_steps if self.memory else 1

    def model(self, tasks: tuple[TaskSpec, ...]) -> Model:
        trunk = self.trunk(tasks)
        if self.memory:
            cell = "lstm" if self.memory == "lstm" else "gru"
            trunk = trunk._replace(recurrent_cell=cell, recurrent_width=self.width)
        architecture = Architecture(
            depth=self.depth,
            actor_width=self.width,
            actor_activation=self.activation,
            critic_width=self.width,
            critic_activation=self.activation,
            critic_count=1,
            has_q_critics=False,
            trunk=trunk,
        )
        return Model(tasks, architecture)

    def init(self, model: Model, blank: Rollouts, seed: int) -> State:
        weights = self.first_weights(model, seed)
        optimizer_state = OPTIMIZER.init(_select_networks(weights))
        hyperparameters = self._create_hyperparameters(model)
        state = State.first(model, weights, optimizer_state, seed, hyperparameters=hyperparameters)
        return state._replace(
            reward_scaling=tuple(RewardScaling.create_empty() for _ in model.tasks)
        )

    @traceable
    def learn(self, model: Model, state: State, rollouts: Rollouts) -> tuple[State, Metrics]:
        # The update keeps the behavior policy's normalizer, so that ratios start at exactly 1.
        behavior_weights = state.weights
        state = state.observe(model, rollouts)
        scalings = state.reward_scaling or [RewardScaling.create_empty()] * len(rollouts)
        scalings = tuple(map(RewardScaling.count_terminations, scalings, rollouts))
        state = state._replace(reward_scaling=scalings)
        hyperparameters = state.hyperparameters or self._create_hyperparameters(model)
        inputs = _create_inputs(model, state, hyperparameters, state.penalize_rollouts(rollouts))
        update = compiled_update(self, model)
        weights, optimizer_state, peaks, metrics = update(behavior_weights, state.learner, inputs)
        return state._replace(
            weights=weights._replace(obs_scaling=state.weights.obs_scaling),
            learner=optimizer_state,
            reward_scaling=tuple(
                scaling._replace(advantage_peak=peak)
                for scaling, peak in zip(scalings, peaks, strict=True)
            ),
        ), metrics | state.get_multiplier_metrics()

    def update(self, model: Model, weights: Weights, learner: Any, data: PpoInputs) -> Any:
        coefficients = PpoCoefficients(*data.coefficients)
        groups = group_tasks(model, [task.rollout for task in data.tasks])
        prepare_batch = functools.partial(self._prepare_batch, coefficients.value_scaling_rate)
        batches = []
        results: dict[int, Any] = {}
        for group in groups:
            # In a batch, the task axis follows [time, env], like a feature axis.
            inputs = group.stack_tasks(data.tasks)
            batch, result = group.map_tasks(prepare_batch, weights, inputs, out_axes=(2, 0))
            batches.append(batch)
            results |= group.unstack_tasks(result)
        value_normalizers, peaks, explained_variances = zip(
            *(results[index] for index in range(len(model.tasks))), strict=True
        )
        loss_function = functools.partial(self._compute_total_loss, groups, weights, coefficients)

        def run_step(step: Array, carry: Any) -> Any:
            networks, optimizer_state, _ = carry
            minibatches = jax.tree.map(lambda field: self._select_minibatch(field, step), batches)
            compute_gradient = functools.partial(jax.grad(loss_function, has_aux=True), networks)
            grads, metrics = self._accumulate_gradients(compute_gradient, minibatches)
            rate = coefficients.learning_rate
            if self.target_kl is not None:
                rate *= _is_within_target_kl(metrics, coefficients)
            max_norm = None if self.max_grad_norm is None else coefficients.max_grad_norm
            return *OPTIMIZER.step(networks, grads, optimizer_state, rate, max_norm), metrics

        step_count = self._get_epoch_count(model) * self.minibatches
        metrics: Metrics = dict.fromkeys(("value_loss", "entropy", "divergence"), np.float32(0))
        carry = _select_networks(weights), learner, metrics
        if self.target_kl is None:
            carry = jax.lax.fori_loop(0, step_count, run_step, carry)
        else:
            _, carry = jax.lax.while_loop(
                lambda loop: (
                    (loop[0] < step_count) & _is_within_target_kl(loop[1][2], coefficients)
                ),
                lambda loop: (loop[0] + 1, run_step(*loop)),
                (0, carry),
            )
        networks, optimizer_state, metrics = carry
        metrics["explained_variance"] = jnp.stack(list(explained_variances)).mean()
        weights = _replace_networks(weights, networks)._replace(value_scaling=value_normalizers)
        return weights, optimizer_state, peaks, metrics

    def get_policy_weights(self, model: Model, state: State) -> Weights:
        gammas = (state.hyperparameters or self._create_hyperparameters(model))["gamma"]
        state = state._replace(weights=restore_reward_offset(state, gammas))
        return remove_bonus_from_values(model, state, dict(enumerate(gammas)))

    def resolve_settings(self, model: Model, state: State) -> dict[str, Any]:
        return super().resolve_settings(model, state) | {"epochs": self._get_epoch_count(model)}

    def _get_epoch_count(self, model: Model) -> int:
        return self.epochs or (2 if any(task.images for task in model.tasks) else 6)

    def _create_hyperparameters(self, model: Model) -> Hyperparameters:
        values = {
            "learning_rate": self.learning_rate,
            "clip": self.clip,
            "entropy": self.entropy,
            "barrier": self.barrier,
            "gamma": [self._get_gamma(index, task) for index, task in enumerate(model.tasks)],
        }
        for name in "max_grad_norm", "target_kl":
            if getattr(self, name) is not None:
                values[name] = getattr(self, name)
        if self.baseline == "critic":
            # The gradient for the recurrent state is weak, and a high lambda hides it in variance.
            default_lambda = 0.8 if self.memory else 0.96
            values["gae_lambda"] = default_lambda if self.gae_lambda is None else self.gae_lambda
        return {name: np.array(value, np.float64) for name, value in values.items()}

    def _get_gamma(self, task_index: int, task: TaskSpec) -> float:
        """By default, the horizon is one episode, within 100 to 1,000 steps; 100 with images."""
        if (gamma := self.gamma_for(task_index)) is not None:
            return gamma
        return 0.99 if task.images else 1 - 1 / min(max(task.episode_limit or 0, 100), 1000)

    def _prepare_batch(
        self, value_scaling_rate: Array, model: Model, weights: Weights, inputs: PpoTaskInputs
    ) -> tuple[PpoBatch, tuple[Normalizer, Array, Array]]:
        """Return a task's batch, and its value normalizer, peak and explained variance."""
        rollout, normalizer = inputs.rollout, weights.value_scaling[0]
        gamma, trace_decay, visit_bonus_weight, outlier_bound = inputs.coefficients
        # Values and their targets are relative to `normalizer.mean`.
        if self.baseline == "critic":
            predictions = compute_rollout_predictions(model, weights, rollout)
            value, next_value = (normalizer.std * values for values in predictions[:2])
            predictions = predictions._replace(value=value, next_value=next_value)
            advantage, value_error, correction = estimate_advantages(
                rollout, predictions, normalizer.mean, gamma, trace_decay, outlier_bound
            )
            normalizer = normalizer._replace(mean=normalizer.mean + correction)
            value_target = value + value_error
        else:  # Monte Carlo returns, as in REINFORCE
            value_target = compute_gae(rollout, normalizer.mean, normalizer.mean, gamma, gamma)
        normalizer, value_target, target_variance = update_value_normalizer(
            normalizer, value_target, value_scaling_rate
        )
        if self.baseline == "average":
            advantage = value_target
        residual_variance = jnp.mean(advantage**2)
        std = jnp.sqrt(residual_variance)
        peak, actor_weight = update_advantage_scale(inputs.advantage_peak, std, advantage.size)
        # This keeps rounding errors from training the actor while all rewards are equal.
        min_std = 1e-4 * normalizer.std + 1e-6 * abs(rollout.reward[0, 0]) + 1e-10
        advantage /= std + min_std
        if not model.tasks[0].continuous_obs_size:
            advantage += visit_bonus_weight * compute_visit_bonus(model.tasks[0], rollout)
        has_ended = rollout.terminated | rollout.truncated
        batch = PpoBatch(
            obs=rollout.obs,
            mask=rollout.mask,
            recurrent_state=rollout.recurrent_state,
            episode_starts=jnp.roll(has_ended, 1, 0) if self.memory else None,
            action=rollout.action,
            log_prob=rollout.log_prob,
            advantage=mask_deterministic_steps(rollout, advantage),
            value_target=value_target / normalizer.std,
            actor_weight=jnp.broadcast_to(actor_weight, advantage.shape),
        )
        explained_variance = compute_explained_variance(residual_variance, target_variance)
        return batch, (normalizer, peak, explained_variance)

    def _compute_total_loss(
        self,
        groups: list[TaskGroup],
        weights: Weights,
        coefficients: PpoCoefficients,
        networks: PpoNetworks,
        batches: list[PpoBatch],
    ) -> tuple[Array, Metrics]:
        """Return the sum of the tasks' losses, and the mean of their metrics."""
        weights = _replace_networks(weights, networks)
        compute_task_loss = functools.partial(self._compute_task_loss, coefficients)
        results = [
            group.map_tasks(compute_task_loss, weights, batch, in_axis=1)
            for group, batch in zip(groups, batches, strict=True)
        ]
        loss, metrics = jax.tree.map(lambda *terms: sum(term.sum() for term in terms), *results)
        return loss, {name: total / len(weights.obs_scaling) for name, total in metrics.items()}

    def _compute_task_loss(
        self, coefficients: PpoCoefficients, model: Model, weights: Weights, batch: PpoBatch
    ) -> tuple[Array, Metrics]:
        features = model.see(0, weights.trunk, weights.obs_scaling[0], batch.obs)
        if batch.recurrent_state is not None and batch.episode_starts is not None:
            recurrent_states, episode_starts = (
                field.reshape(self._sequence_length, -1, *field.shape[1:])
                for field in (batch.recurrent_state, batch.episode_starts)
            )
            features = model.unroll_recurrent_cell(
                0, weights.trunk, features, recurrent_states, episode_starts
            )
        policy = model.distribution(0, weights.actor, features, batch.mask)
        (value,) = model.compute_state_values(weights.critics[0], [features])
        return compute_loss(policy, value, batch, coefficients)

    def _select_minibatch(self, field: Array, step: Array) -> Array:
        """Take every n-th sequence in time. It mixes as well as a shuffle, and compiles faster."""
        length, env_count, *trailing_shape = field.shape
        sequence_count = length // (self.minibatches * self._sequence_length)
        field = field.reshape(
            sequence_count, self.minibatches, self._sequence_length, env_count, *trailing_shape
        )
        index = jax.lax.rem(step, self.minibatches)
        minibatch = jax.lax.dynamic_index_in_dim(field, index, 1, keepdims=False)
        row_count = length * env_count // self.minibatches
        return minibatch.swapaxes(0, 1).reshape(row_count, *trailing_shape)

    def _accumulate_gradients(
        self, compute_gradient: Callable[..., Any], batches: list[PpoBatch]
    ) -> Any:
        """Average over microbatches, since mapping large scratch buffers costs more than that."""
        sequence_length = self._sequence_length
        target_count = min(
            max(batches[0].obs.size / MAX_BLOCK_OBS_ELEMENTS, 1), MAX_MICROBATCH_COUNT
        )
        sequence_count = math.gcd(*(len(batch.obs) // sequence_length for batch in batches))
        microbatch_count = math.gcd(sequence_count, 2 ** math.ceil(math.log2(target_count)))
        if microbatch_count == 1:
            return compute_gradient(batches)

        def split_field(field: Array) -> Array:
            field_by_time = field.reshape(sequence_length, microbatch_count, -1, *field.shape[1:])
            return field_by_time.swapaxes(0, 1).reshape(microbatch_count, -1, *field.shape[1:])

        results = jax.lax.map(compute_gradient, jax.tree.map(split_field, batches))
        return jax.tree.map(lambda result: result.mean(0), results)


@dataclasses.dataclass(frozen=True, kw_only=True)
class A2C(PPO):
    """Advantage actor-critic: PPO with one gradient step per rollout, so nothing is clipped."""

    rollout_steps: int = setting(128, 1, 2**20, whole=True)  # over all parallel environments
    epochs: int | None = setting(1, 1, 10_000, whole=True)
    minibatches: int = setting(1, 1, 10_000, whole=True)
    sequence_steps: int = setting(8, 1, 4096, whole=True)  # of truncated backpropagation


def compute_surrogate_objective(log_ratio: Array, advantage: Array, clip: Array) -> Array:
    """Return the clipped surrogate objective (eq. 7), for `log_ratio` and `advantage` of [row]."""
    ratio = jnp.exp(log_ratio.clip(max=10))
    # With one range for all, a rare large reward would move the policy no further than a small one.
    clip = clip * jnp.maximum(abs(advantage) / MAX_CLIPPED_ADVANTAGE, 1)
    clipped_ratio = ratio.clip(1 - clip, 1 + clip)
    return jnp.minimum(ratio * advantage, clipped_ratio * advantage).mean()


def compute_loss(
    policy: ActionDistribution, value: Array, batch: PpoBatch, coefficients: PpoCoefficients
) -> tuple[Array, Metrics]:
    """Return the negated objective of eq. 9, plus log-barrier regularization.

    Args:
        policy: The current policy at `batch.obs`.
        value: The critic's normalized values, as [row].
        batch: A minibatch of one task.
        coefficients: Supplies `clip` and the regularization weights.

    Returns:
        The loss, and metrics. "divergence" estimates the KL divergence from the behavior policy.
    """
    log_ratio = policy.log_prob(batch.action) - batch.log_prob
    objective = compute_surrogate_objective(log_ratio, batch.advantage, coefficients.clip)
    if policy.mean.size:
        # With a small std, one update can move the ratio far outside [1 - clip, 1 + clip],
        # where the clipped objective has zero gradient.
        objective -= jax.nn.relu(abs(log_ratio) - LOG_RATIO_PENALTY_THRESHOLD).mean()
    entropy = policy.compute_entropy().mean()
    objective += coefficients.regularization_decay * (
        coefficients.entropy_weight * entropy
        + coefficients.barrier_weight * policy.compute_log_barrier().mean()
    )
    value_loss = jnp.mean((value - batch.value_target) ** 2)
    metrics = {
        "value_loss": value_loss,
        "entropy": entropy,
        "divergence": jnp.mean(log_ratio**2) / 2,
    }
    return value_loss - batch.actor_weight[0] * objective, metrics


def _is_within_target_kl(metrics: Metrics, coefficients: PpoCoefficients) -> Array:
    return metrics["divergence"] <= TARGET_KL_TOLERANCE * coefficients.target_kl


def _create_inputs(
    model: Model, state: State, hyperparameters: Hyperparameters, rollouts: Rollouts
) -> PpoInputs:
    """Evaluate the schedules, and adjust the rewards."""
    xp = state.termination_counts.__array_namespace__()
    step = state.schedule_step
    # The value normalizer starts as a plain average, unless it is pretrained.
    averaging_rate = (0 if state.pretrained_obs_statistics else 1) / state.iteration_count
    coefficients = PpoCoefficients(
        learning_rate=compute_learning_rate(
            hyperparameters["learning_rate"], step, LEARNING_RATE_DECAY_STEPS
        ),
        value_scaling_rate=compute_maximum(averaging_rate, MIN_VALUE_SCALING_RATE),
        clip=hyperparameters["clip"],
        entropy_weight=hyperparameters["entropy"],
        barrier_weight=hyperparameters["barrier"],
        regularization_decay=1 / (1 + (step / ENTROPY_DECAY_STEPS) ** 2),
        max_grad_norm=hyperparameters.get("max_grad_norm", 0),
        target_kl=hyperparameters.get("target_kl", 0),
    )
    tasks = []
    for index, rollout in enumerate(rollouts):
        rollout = _add_exploration_bonus(state, index, model.tasks[index], rollout)
        gamma = hyperparameters["gamma"][index]
        exploration = compute_maximum(
            1 - state.termination_counts[index] / EXPLORATION_TERMINATIONS, 0
        )
        task_coefficients = [
            gamma,
            gamma * hyperparameters.get("gae_lambda", 1),
            VISIT_BONUS_WEIGHT * exploration * coefficients.regularization_decay,
            exploration * INITIAL_OUTLIER_BOUND + (1 - exploration) * FINAL_OUTLIER_BOUND,
        ]
        tasks.append(
            PpoTaskInputs(
                rollout._replace(reward=rollout.reward - compute_reward_offset(state, index)),
                xp.asarray(task_coefficients, np.float32),
                state.reward_scaling[index].advantage_peak,
            )
        )
    return PpoInputs(tuple(tasks), xp.asarray(coefficients, np.float32))


def _add_exploration_bonus(
    state: State, task_index: int, task: TaskSpec, rollout: Transition
) -> Transition:
    bonus_scale = compute_bonus_scale(state, task_index)
    if is_host_zero(bonus_scale):
        return rollout
    reward_scale = abs(state.reward_statistics[task_index].mean) + 1e-6
    novelty = compute_novelty(task, state.weights.obs_scaling[task_index], rollout.next_obs)
    bonus = (bonus_scale * reward_scale).astype(np.float32) * novelty
    return rollout._replace(reward=rollout.reward + bonus)


def _select_networks(weights: Weights) -> PpoNetworks:
    return weights.actor, weights.critics[0], weights.trunk


def _replace_networks(weights: Weights, networks: PpoNetworks) -> Weights:
    actor, critic, trunk = networks
    return weights._replace(actor=actor, critics=(critic,), trunk=trunk)
