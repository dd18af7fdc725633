"""The optional layers that the actor and the critics share.

These are either image encoders or a user's traced encoder, followed by a recurrent cell; or an
action encoder, which outputs features for each discrete action.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from rollick.networks.encoders.action import ActionEncoder
from rollick.networks.encoders.image import ImageEncoder
from rollick.networks.encoders.traced import TracedEncoder, compute_output_size
from rollick.networks.layers import Features, Initializer, InputLayer, Linear, apply_normed_relu
from rollick.networks.recurrent import STATE_SIZE_FACTORS, RecurrentCell
from rollick.spaces.images import get_non_image_slices
from rollick.spaces.task_spec import TaskSpec
from rollick.types import Array

# Larger than the default: a cell cannot learn to retain discrete values that look alike to it.
RECURRENT_EMBEDDING_SCALE = 1.0


class TrunkWeights(NamedTuple):
    """The weights of a `Trunk`. Unused fields are empty."""

    image_encoders: tuple[tuple[ImageEncoder, ...], ...] = ()  # for each image of each task
    traced_encoder: tuple[Array, ...] = ()
    recurrent_inputs: tuple[InputLayer, ...] = ()  # the cell's input layer for each task
    recurrent_cell: RecurrentCell | None = None
    action_encoder: tuple[Linear, ...] = ()

    def select_task(self, task_index: int) -> "TrunkWeights":
        """Return the single-task weights of `task_index`."""
        task_slice = slice(task_index, task_index + 1)
        has_images = self.image_encoders and self.image_encoders[task_index]
        return self._replace(
            image_encoders=self.image_encoders[task_slice] if has_images else (),
            recurrent_inputs=self.recurrent_inputs[task_slice],
        )


class Trunk(NamedTuple):
    """The static description of the shared layers. The default is the identity."""

    image_feature_size: int = 0  # the output size of each image encoder
    traced_encoder: TracedEncoder | None = None
    recurrent_cell: str | None = None  # "gru" or "lstm"
    recurrent_width: int = 0
    action_encoder: ActionEncoder | None = None

    @property
    def recurrent_state_size(self) -> int:
        if not self.recurrent_cell:
            return 0
        return STATE_SIZE_FACTORS[self.recurrent_cell] * self.recurrent_width

    def get_output_sizes(self, task: TaskSpec) -> tuple[int, tuple[int, ...]]:
        """Return the number of continuous output features, and the size of each discrete one."""
        continuous_size, discrete_sizes = self._get_encoder_output_sizes(task)
        return continuous_size + self.recurrent_width, discrete_sizes

    def init(self, initializer: Initializer, tasks: tuple[TaskSpec, ...]) -> TrunkWeights:
        """Return random weights. A traced encoder's are zeros, which the caller replaces."""
        weights = TrunkWeights()
        if self.action_encoder:
            weights = TrunkWeights(action_encoder=self.action_encoder.init(initializer, tasks))
        if self.traced_encoder:
            shapes = self.traced_encoder.weight_shapes
            weights = TrunkWeights(traced_encoder=tuple(initializer(shape, 0) for shape in shapes))
        elif self.image_feature_size:
            image_encoders = tuple(
                tuple(
                    ImageEncoder.init(initializer, image, self.image_feature_size)
                    for image in task.images
                )
                for task in tasks
            )
            weights = TrunkWeights(image_encoders=image_encoders)
        if not self.recurrent_cell:
            return weights
        width = self.recurrent_width
        input_layers = tuple(
            InputLayer.init(
                initializer, *self._get_encoder_output_sizes(task), width, RECURRENT_EMBEDDING_SCALE
            )
            for task in tasks
        )
        return weights._replace(
            recurrent_inputs=input_layers,
            recurrent_cell=RecurrentCell.init(initializer, self.recurrent_cell, width),
        )

    def encode_features(
        self, weights: TrunkWeights, task_index: int, task: TaskSpec, features: Features
    ) -> Features:
        """Apply the traced encoder or the image encoders to normalized observations."""
        continuous, embedding_indices = features
        if self.traced_encoder:
            all_indices = np.arange(sum(task.discrete_obs_sizes), dtype=np.int32)
            one_hot = (embedding_indices[:, :, None] == all_indices).astype(np.float32).sum(1)
            inputs = jnp.concatenate([continuous, one_hot], 1)
            outputs = self.traced_encoder(weights.traced_encoder, inputs)
            return Features(outputs, embedding_indices[:, :0])
        if not task.images:
            return features
        image_features = [
            encoder(image, continuous[:, image.columns])
            for encoder, image in zip(weights.image_encoders[task_index], task.images, strict=True)
        ]
        other_features = [
            continuous[:, columns]
            for columns in get_non_image_slices(task.images, task.continuous_obs_size)
        ]
        return features._replace(continuous=jnp.concatenate([*other_features, *image_features], 1))

    def step_recurrent_cell(
        self, weights: TrunkWeights, task_index: int, features: Features, state: Array | None
    ) -> tuple[Features, Array | None]:
        """Run one step of the cell from `state`, of shape [batch, recurrent_state_size].

        Returns:
            `features` with the hidden state appended, and the next recurrent state. Without a cell,
            `features` and None.
        """
        if not (self.recurrent_cell and weights.recurrent_cell):
            return features, None
        inputs = _compute_cell_inputs(weights, task_index, features)
        state = weights.recurrent_cell.step(self.recurrent_cell, inputs, state)
        return self._append_hidden_state(features, state), state

    def unroll_recurrent_cell(
        self,
        weights: TrunkWeights,
        task_index: int,
        features: Features,
        stored_states: Array,
        episode_starts: Array,
    ) -> Features:
        """Run the cell over sequences, and append each step's hidden state to `features`.

        Args:
            weights: The trunk's weights.
            task_index: Selects the cell's input layer.
            features: Time-major, with a leading axis of size time * sequence.
            stored_states: The state before each step during collection: [time, sequence, state].
            episode_starts: Shape [time, sequence]. Where true, the stored state is used.
        """
        assert self.recurrent_cell and weights.recurrent_cell
        inputs = _compute_cell_inputs(weights, task_index, features)
        states = weights.recurrent_cell.unroll_sequences(
            self.recurrent_cell, inputs, stored_states, episode_starts
        )
        return self._append_hidden_state(features, states.reshape(episode_starts.size, -1))

    def _get_encoder_output_sizes(self, task: TaskSpec) -> tuple[int, tuple[int, ...]]:
        if self.action_encoder:
            return self.action_encoder.width, task.discrete_obs_sizes
        if self.traced_encoder:
            return compute_output_size(self.traced_encoder), ()
        continuous_size = task.non_image_obs_size + self.image_feature_size * len(task.images)
        return continuous_size, task.discrete_obs_sizes

    def _append_hidden_state(self, features: Features, state: Array) -> Features:
        hidden_state = state[:, : self.recurrent_width]
        return features._replace(continuous=jnp.concatenate([features.continuous, hidden_state], 1))


def _compute_cell_inputs(weights: TrunkWeights, task_index: int, features: Features) -> Array:
    input_layer = weights.recurrent_inputs[task_index]
    return apply_normed_relu(input_layer(features.continuous, features.embedding_indices))
