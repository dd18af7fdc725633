"""The definition of the actor and critics that every agent trains and every policy runs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from rollick.backend import compile_function
from rollick.networks.actor_output import ActorOutput
from rollick.networks.autoregressive import (
    Conditioning,
    add_conditioners,
    condition_outputs,
    needs_conditioner,
)
from rollick.networks.distributions import ActionDistribution, mask_logits
from rollick.networks.layers import Features, Initializer, Network, TaskLayerSizes
from rollick.networks.normalization import VALUE_TAIL_START, Normalizer
from rollick.networks.trunk import Trunk, TrunkWeights
from rollick.spaces.task_spec import TaskSpec
from rollick.types import Array

# Scales a dueling model's logits to advantages. Values differ far less between actions than between
# states, and at full scale gradient noise would exceed those differences.
ADVANTAGE_SCALE = 0.05
MIN_WIDE_CRITIC_WIDTH = 128

LayerWeights = TypeVar("LayerWeights", Network, TrunkWeights)


class Architecture(NamedTuple):
    """The sizes and activations of an agent's actor and critics.

    With `has_q_critics`, bounded actions are squashed by tanh instead of clipped, so that a critic
    is only evaluated on actions that can occur in its training data.

    With `is_greedy` and a critic, the model is a dueling network (Wang et al., arXiv 1511.06581):
    the critic outputs the state value, and the actor's logits are the advantages.
    """

    depth: int  # The number of hidden layers
    actor_width: int
    actor_activation: str  # "tanh", "relu" or "normed_relu"
    critic_width: int
    critic_activation: str
    critic_count: int
    has_q_critics: bool  # Whether the critics estimate Q(s, a) instead of V(s)
    is_greedy: bool = False  # Whether the actor's logits are action values
    trunk: Trunk = Trunk()  # The layers that the actor and the critics share
    is_autoregressive: bool = False  # Whether discrete dimensions depend on the earlier ones

    @property
    def has_wide_q_critics(self) -> bool:
        return self.has_q_critics and self.critic_width >= MIN_WIDE_CRITIC_WIDTH


class ActorWeights(NamedTuple):
    """The weights that are needed to act in one task."""

    actor: Network
    obs_scaling: Normalizer
    trunk: TrunkWeights


class Weights(NamedTuple):
    """The parameters and normalizers of a `Model`."""

    actor: Network
    critics: tuple[Network, ...]
    obs_scaling: tuple[Normalizer, ...]  # one for each task
    value_scaling: tuple[Normalizer, ...]  # one for each task
    trunk: TrunkWeights = TrunkWeights()

    @property
    def actor_weights(self) -> ActorWeights:
        """Only valid for single-task weights."""
        return ActorWeights(self.actor, self.obs_scaling[0], self.trunk)

    def select_task(self, task_index: int) -> "Weights":
        """Return the weights for `Model.select_task`: one task's layers, and the shared ones."""
        return Weights(
            actor=self.actor.select_task(task_index),
            critics=tuple(critic.select_task(task_index) for critic in self.critics),
            obs_scaling=(self.obs_scaling[task_index],),
            value_scaling=(self.value_scaling[task_index],),
            trunk=self.trunk.select_task(task_index),
        )


def get_tanh_scale(task: TaskSpec) -> np.ndarray:
    """Return `scale` in a Q critic's input `scale * tanh(action / scale)`.

    It has one entry per continuous action dimension: 1 if that is bounded, and 4 otherwise.
    """
    return np.where(np.array(task.is_action_bounded, bool), np.float32(1), np.float32(4))


class Model(NamedTuple):
    """The static, hashable description of the networks. Its methods are pure functions of weights.

    An action mask is boolean, of shape [batch, discrete dimension, action]. Arguments named
    `task_*` have one batch for each task, and so do the results of the methods that take them.
    """

    tasks: tuple[TaskSpec, ...]
    architecture: Architecture
    is_frozen: bool = False  # Whether gradients are stopped at the layers that tasks share

    @property
    def recurrent_state_size(self) -> int:
        return self.architecture.trunk.recurrent_state_size

    def select_task(self, task_index: int) -> "Model":
        """Return the single-task model of `task_index`."""
        task, trunk = self.tasks[task_index], self.architecture.trunk
        if not task.images:
            trunk = trunk._replace(image_feature_size=0)
        is_autoregressive = self.architecture.is_autoregressive and needs_conditioner(task)
        architecture = self.architecture._replace(trunk=trunk, is_autoregressive=is_autoregressive)
        return Model((task,), architecture, self.is_frozen)

    def init(self, draw: Initializer) -> Weights:
        """Return randomly initialized weights.

        Args:
            draw: The initializer: returns an array, given its shape and standard deviation.
        """
        architecture, trunk = self.architecture, self.architecture.trunk
        actor_sizes, critic_sizes = [], []
        for task in self.tasks:
            continuous_size, discrete_sizes = trunk.get_output_sizes(task)
            output_size = (
                1 if trunk.action_encoder else ActionDistribution.get_parameter_count(task)
            )
            actor_sizes.append(TaskLayerSizes(continuous_size, discrete_sizes, output_size))
            critic_output_size = 1
            if architecture.has_q_critics:
                continuous_size += len(task.is_action_bounded)
                critic_output_size += task.logit_count
            critic_sizes.append(TaskLayerSizes(continuous_size, discrete_sizes, critic_output_size))
        depth = architecture.depth
        # A std of zero assumes nothing about the scale of the rewards.
        value_normalizer = Normalizer.create_constant((), std=0)
        if architecture.has_q_critics or architecture.is_greedy:
            tail_start = np.array(VALUE_TAIL_START, np.float32)
            value_normalizer = value_normalizer._replace(tail_start=tail_start)
        weights = Weights(
            actor=Network.init(draw, actor_sizes, architecture.actor_width, depth, gain=0.01),
            critics=tuple(
                Network.init(draw, critic_sizes, architecture.critic_width, depth, gain=0.1)
                for _ in range(architecture.critic_count)
            ),
            obs_scaling=tuple(map(Normalizer.create_for_observations, self.tasks)),
            value_scaling=(value_normalizer,) * len(self.tasks),
            trunk=trunk.init(draw, self.tasks),
        )
        return self.add_conditioners(weights, draw)

    def add_conditioners(self, weights: Weights, draw: Initializer) -> Weights:
        """Return `weights` with any conditioners that it lacks. Its outputs do not change."""
        if not self.architecture.is_autoregressive:
            return weights
        actor, critics = add_conditioners(draw, self.tasks, weights.actor), weights.critics
        if self.architecture.has_q_critics:
            critics = tuple(add_conditioners(draw, self.tasks, critic) for critic in critics)
        return weights._replace(actor=actor, critics=critics)

    def normalize_observations(
        self, task_index: int, normalizer: Normalizer, obs: Array
    ) -> Features:
        """Normalize and bound the continuous columns of `obs`, of shape [..., obs_size].

        The discrete columns are converted to embedding indices.
        """
        task = self.tasks[task_index]
        continuous_size = task.continuous_obs_size
        embedding_offsets = np.cumsum((0, *task.discrete_obs_sizes), dtype=np.int32)[:-1]
        return Features(
            normalizer.scale_observations(task, obs),
            obs[..., continuous_size:].astype(np.int32) + embedding_offsets,
        )

    def see(self, task: int, trunk: TrunkWeights, scaling: Normalizer, obs: Array) -> Features:
        """Encode observations: normalize them and apply the encoder, but not the recurrent cell.

        Args:
            task: The index of the task.
            trunk: The weights of the shared encoder, `weights.trunk`.
            scaling: The task's observation normalizer, `weights.obs_scaling[task]`.
            obs: Encoded observations of shape [batch, obs_size].

        Returns:
            The input features of the actor and the critics.
        """
        task_spec, trunk = self.tasks[task], self._stop_shared_gradients(trunk)
        if action_encoder := self.architecture.trunk.action_encoder:
            # Not normalized: per-column statistics would break the symmetry between actions.
            continuous = action_encoder(trunk.action_encoder, task_spec, obs.astype(np.float32))
            return Features(continuous, obs[:, :0])
        features = self.normalize_observations(task, scaling, obs)
        return self.architecture.trunk.encode_features(trunk, task, task_spec, features)

    def encode_task_batches(
        self, trunk: TrunkWeights, normalizers: Sequence[Normalizer], task_obs: Sequence[Array]
    ) -> list[Features]:
        """Apply `see` to each task's batch of observations."""
        return [
            self.see(task_index, trunk, normalizers[task_index], obs)
            for task_index, obs in enumerate(task_obs)
        ]

    def unroll_recurrent_cell(
        self,
        task_index: int,
        trunk: TrunkWeights,
        features: Features,
        stored_states: Array,
        episode_starts: Array,
    ) -> Features:
        """Apply `Trunk.unroll_recurrent_cell`, with gradients stopped if the model is frozen."""
        return self.architecture.trunk.unroll_recurrent_cell(
            self._stop_shared_gradients(trunk), task_index, features, stored_states, episode_starts
        )

    def distribution(
        self, task: int, actor: Network, x: Features, mask: Array | None
    ) -> ActionDistribution:
        """Compute the action distribution for one task's batch.

        Args:
            task: The index of the task.
            actor: The actor's weights, `weights.actor`.
            x: The features that `see` returned.
            mask: The action mask, or None.

        Returns:
            A distribution whose `log_prob(action)` has shape [batch].
        """
        return self.select_task(task).compute_distributions(actor.select_task(task), [x], [mask])[0]

    def compute_distributions(
        self,
        actor: Network,
        task_features: Sequence[Features],
        task_masks: Sequence[Array | None],
        task_conditioning: Sequence[Conditioning] = (),
    ) -> list[ActionDistribution]:
        """Return the masked action distribution of each task's batch.

        An autoregressive model conditions each discrete dimension on the earlier actions that
        `task_conditioning` determines, by default on the most likely ones.
        """
        task_outputs = self._condition_outputs(
            actor,
            self._compute_actor_outputs(actor, task_features),
            task_conditioning or [*map(Conditioning, task_masks)],
            are_q_values=False,
        )
        return list(map(ActionDistribution.from_outputs, self.tasks, task_outputs, task_masks))

    def compute_state_values(
        self, critic: Network, task_features: Sequence[Features]
    ) -> list[Array]:
        """Return the normalized V(s), of shape [batch], for each task."""
        if self.architecture.trunk.action_encoder:  # its last entry is the mean over actions
            task_features = [
                features._replace(continuous=features.continuous[:, -1])
                for features in task_features
            ]
        return [outputs[:, 0] for outputs in self._compute_critic_outputs(critic, task_features)]

    def compute_q_values(
        self,
        critic: Network,
        task_features: Sequence[Features],
        task_actions: Sequence[tuple[Array, Array]],
        task_conditioning: Sequence[Conditioning] = (),
    ) -> list[Array]:
        """Return the normalized Q(s, a), of shape [batch], for each task.

        Q is a sum with one term for each discrete dimension. Given probabilities, each term is
        replaced by its expectation.

        Args:
            critic: The weights of a Q critic.
            task_features: The features of each task's batch.
            task_actions: For each task, the unsquashed continuous actions [batch, dimension], and
                one-hot vectors or probabilities [batch, discrete dimension, action].
            task_conditioning: For an autoregressive model, each task's mask and the actions on
                which later dimensions depend: by default, the most likely in `task_actions`.
        """
        task_inputs = []
        for task, features, (continuous_actions, _) in zip(
            self.tasks, task_features, task_actions, strict=True
        ):
            scale = get_tanh_scale(task)
            squashed_actions = scale * jnp.tanh(continuous_actions / scale)
            inputs = jnp.concatenate([features.continuous, squashed_actions], 1)
            task_inputs.append(features._replace(continuous=inputs))
        task_outputs = self._compute_critic_outputs(critic, task_inputs)
        if self.architecture.is_autoregressive:
            task_conditioning = [
                conditioning.set_default_action(*action)
                for conditioning, action in zip(
                    task_conditioning or [Conditioning()] * len(self.tasks),
                    task_actions,
                    strict=True,
                )
            ]
        task_outputs = self._condition_outputs(
            critic, task_outputs, task_conditioning, are_q_values=True
        )
        return [
            outputs[:, 0] + jnp.sum(outputs[:, 1:] * probabilities.reshape(len(outputs), -1), 1)
            for outputs, (_, probabilities) in zip(task_outputs, task_actions, strict=True)
        ]

    def compute_discrete_q_values(
        self,
        actor: Network,
        critics: tuple[Network, ...],
        task_features: Sequence[Features],
        task_conditioning: Sequence[Conditioning],
    ) -> list[Array]:
        """Return a greedy model's normalized values [batch, discrete dimension, action] per task.

        Q(s, a) is the sum over dimensions of the selected action's value. In an autoregressive
        model, that holds for the action that `task_conditioning` determines: its `action`, or else
        the best legal one.
        """

        def split_dimensions(task: TaskSpec, outputs: Array) -> Array:
            dimension_count = len(task.discrete_action_sizes)
            return outputs[:, : task.logit_count].reshape(len(outputs), dimension_count, -1)

        task_outputs = self._compute_actor_outputs(actor, task_features)
        conditioned_outputs = self._condition_outputs(
            actor, task_outputs, task_conditioning, are_q_values=True
        )
        task_logits = list(map(split_dimensions, self.tasks, conditioned_outputs))
        if not critics:
            return task_logits
        # An action encoder's logits are not centered: their mean depends on the number of actions.
        if not self.architecture.trunk.action_encoder:
            task_logits = [
                logits - split_dimensions(task, outputs).mean(2, keepdims=True)
                for task, logits, outputs in zip(self.tasks, task_logits, task_outputs, strict=True)
            ]
        task_state_values = self.compute_state_values(critics[0], task_features)
        return [
            ADVANTAGE_SCALE * logits + state_values[:, None, None] / logits.shape[1]
            for logits, state_values in zip(task_logits, task_state_values, strict=True)
        ]

    # The public methods below require a single-task model, such as `select_task` returns.

    def encode_step(
        self, weights: ActorWeights, obs: Array, recurrent_state: Array | None
    ) -> tuple[Features, Array | None]:
        """Apply `see` and one step of the recurrent cell.

        Returns:
            The features, and the next recurrent state or None for a feedforward model.
        """
        features = self.see(0, weights.trunk, weights.obs_scaling, obs)
        return self.architecture.trunk.step_recurrent_cell(
            self._stop_shared_gradients(weights.trunk), 0, features, recurrent_state
        )

    def act(
        self,
        acting: ActorWeights,
        obs: Array,
        noise: Array,
        mask: Array | None,
        memory: Array | None,
    ) -> Array:
        """Sample actions for a batch of observations.

        Args:
            acting: The actor's weights, `weights.actor_weights`.
            obs: Encoded observations of shape [batch, obs_size].
            noise: Shape [batch, noise_size]. Zeros select the most likely action.
            mask: The action mask, or None.
            memory: The recurrent state, of shape [batch, recurrent_state_size], or None.

        Returns:
            A packed `ActorOutput`.
        """
        features, next_state = self.encode_step(acting, obs, memory)
        (distribution,) = self.compute_distributions(
            acting.actor, [features], [mask], [Conditioning(mask, noise=noise)]
        )
        action = distribution.sample_actions(noise)
        log_prob = distribution.log_prob(action)
        if self.architecture.is_greedy:
            # A greedy model has no probabilities. A negative value flags an exploratory action.
            log_prob = -((action - distribution.sample_actions(0 * noise)) ** 2).sum(1)
        return ActorOutput(self.squash_action(action), action, log_prob, next_state).pack()

    def squash_action(self, action: Array) -> Array:
        """Apply tanh to the bounded dimensions of `action`, if the model has Q critics."""
        if not self.architecture.has_q_critics:
            return action
        task = self.tasks[0]
        is_squashed = task.is_action_bounded + (False,) * len(task.discrete_action_sizes)
        return jnp.where(np.array(is_squashed), jnp.tanh(action), action)

    def compute_value(
        self, weights: Weights, obs: Array, mask: Array | None, recurrent_state: Array | None
    ) -> Array:
        """Return the expected discounted return in reward units, of shape [batch]."""
        features, _ = self.encode_step(weights.actor_weights, obs, recurrent_state)
        critics, conditioning = weights.critics, [Conditioning(mask)]
        if self.architecture.is_greedy:
            (q_values,) = self.compute_discrete_q_values(
                weights.actor, critics, [features], conditioning
            )
            values = [mask_logits(self.tasks[0], q_values, mask).max(2).sum(1)]
        elif self.architecture.has_q_critics:
            distribution = self.distribution(0, weights.actor, features, mask)
            action = distribution.mean, jnp.exp(distribution.log_probs)
            values = [
                self.compute_q_values(critic, [features], [action], conditioning)[0]
                for critic in critics
            ]
        else:
            values = [self.compute_state_values(critic, [features])[0] for critic in critics]
        return weights.value_scaling[0].denormalize_values(sum(values) / len(values))

    def compute_action_values(self, weights: Weights, obs: Array) -> Array:
        """Return Q [batch, action] in reward units, for a greedy model with one dimension."""
        features, _ = self.encode_step(weights.actor_weights, obs, None)
        (q_values,) = self.compute_discrete_q_values(
            weights.actor, weights.critics, [features], [Conditioning()]
        )
        return weights.value_scaling[0].denormalize_values(q_values[:, 0])

    def _compute_actor_outputs(
        self, actor: Network, task_features: Sequence[Features]
    ) -> list[Array]:
        actor, activation = self._stop_shared_gradients(actor), self.architecture.actor_activation
        if not self.architecture.trunk.action_encoder:
            return actor(activation, task_features)
        # The actor scores each action separately, so actions are folded into the batch axis.
        per_action_features = [
            features._replace(
                continuous=features.continuous[:, :-1].reshape(-1, features.continuous.shape[2])
            )
            for features in task_features
        ]
        task_scores = actor(activation, per_action_features)
        task_logits = []
        for task, features, scores in zip(self.tasks, task_features, task_scores, strict=True):
            batch_size, action_count = (
                features.continuous.shape[0],
                features.continuous.shape[1] - 1,
            )
            # The pass action has logit 0, so the others are advantages over it at any grid size.
            padding = (0, 0), (0, task.logit_count - action_count)
            task_logits.append(jnp.pad(scores.reshape(batch_size, action_count), padding))
        return task_logits

    def _condition_outputs(
        self,
        network: Network,
        task_outputs: list[Array],
        task_conditioning: Sequence[Conditioning],
        *,
        are_q_values: bool,
    ) -> list[Array]:
        if not self.architecture.is_autoregressive:
            return task_outputs
        condition = functools.partial(condition_outputs, are_q_values=are_q_values)
        return list(map(condition, network.heads, self.tasks, task_outputs, task_conditioning))

    def _compute_critic_outputs(
        self, critic: Network, task_features: Sequence[Features]
    ) -> list[Array]:
        critic = self._stop_shared_gradients(critic)
        return critic(self.architecture.critic_activation, task_features)

    def _stop_shared_gradients(self, weights: LayerWeights) -> LayerWeights:
        if not self.is_frozen:
            return weights
        return weights._replace(**jax.lax.stop_gradient(get_shared_layers(weights)))


def get_shared_layers(weights: Network | TrunkWeights) -> dict[str, Any]:
    """Return the fields of `weights` that all tasks share, by name."""
    names = "hidden_layers", "traced_encoder", "recurrent_cell", "action_encoder"
    return {name: getattr(weights, name) for name in names if name in weights._fields}


@functools.lru_cache(maxsize=64)
def compile_method(model: Model, method_name: str) -> Callable[..., Array]:
    """Return a compiled method of `model`. It is cached, so each input shape compiles once."""
    return compile_function(getattr(model, method_name), optimize_for_startup=True)
