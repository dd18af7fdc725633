"""Recurrent cells: the GRU (arXiv 1406.1078) and the LSTM (Hochreiter and Schmidhuber, 1997).

A recurrent state is one row: the hidden state, followed for an LSTM by the cell state.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rollick.networks.layers import Initializer, Linear, multiply_matrices
from rollick.types import Array

GATE_COUNTS = {"gru": 3, "lstm": 4}
STATE_SIZE_FACTORS = {"gru": 1, "lstm": 2}


class RecurrentCell(NamedTuple):
    """The weights of a cell. Its methods take `kind`, which is "gru" or "lstm"."""

    gates: Linear  # input to gates
    recurrent: Array  # hidden state to gates: [width, gate_count * width]

    @classmethod
    def init(cls, initializer: Initializer, kind: str, width: int) -> "RecurrentCell":
        """Return a random cell whose input and hidden state both have size `width`."""
        output_size, std = GATE_COUNTS[kind] * width, width**-0.5
        return cls(
            gates=Linear.init(initializer, width, output_size, std),
            recurrent=initializer((width, output_size), std),
        )

    def step(self, kind: str, inputs: Array, state: Array) -> Array:
        """Return the next `state` [batch, state_size], given `inputs` [batch, width]."""
        return self._update_state(kind, self.gates(inputs), state)

    def unroll_sequences(
        self, kind: str, inputs: Array, stored_states: Array, episode_starts: Array
    ) -> Array:
        """Run the cell over sequences, starting from `stored_states[0]`.

        Args:
            kind: "gru" or "lstm".
            inputs: Shape [time * sequence, width], time-major.
            stored_states: The state before each step during collection: [time, sequence, state].
            episode_starts: Shape [time, sequence]. Where true, the stored state replaces the carry.

        Returns:
            The state after each step, of shape [time, sequence, state].
        """

        def run_step(state: Array, step_inputs: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            input_gates, stored_state, is_start = step_inputs
            state = jnp.where(is_start[:, None], stored_state, state)
            state = self._update_state(kind, input_gates, state)
            return state, state

        input_gates = self.gates(inputs.reshape(episode_starts.size, -1))
        sequences = input_gates.reshape(*episode_starts.shape, -1), stored_states, episode_starts
        return jax.lax.scan(run_step, stored_states[0], sequences)[1]

    def _update_state(self, kind: str, input_gates: Array, state: Array) -> Array:
        # Gives the units initial time constants from one step to dozens of steps.
        forget_bias = np.linspace(-2, 4, len(self.recurrent), dtype=np.float32)
        if kind == "gru":
            input_update, input_reset, input_candidate = jnp.split(input_gates, 3, 1)
            state_gates = multiply_matrices(state, self.recurrent)
            state_update, state_reset, state_candidate = jnp.split(state_gates, 3, 1)
            reset_gate = jax.nn.sigmoid(input_reset + state_reset)
            candidate = jnp.tanh(input_candidate + reset_gate * state_candidate)
            update_gate = jax.nn.sigmoid(input_update + state_update + forget_bias)
            return candidate + update_gate * (state - candidate)
        hidden_state, cell_state = jnp.split(state, 2, 1)
        gates = input_gates + multiply_matrices(hidden_state, self.recurrent)
        forget_logit, input_logit, output_logit, candidate = jnp.split(gates, 4, 1)
        cell_state = jax.nn.sigmoid(forget_logit + forget_bias) * cell_state
        cell_state += jax.nn.sigmoid(input_logit - forget_bias) * jnp.tanh(candidate)
        hidden_state = jax.nn.sigmoid(output_logit) * jnp.tanh(cell_state)
        return jnp.concatenate([hidden_state, cell_state], 1)
