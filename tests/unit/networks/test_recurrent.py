"""The recurrent cells, against Equinox's."""

import equinox as eqx
import jax
import numpy as np
import pytest

from rollick.networks.layers import create_normal_initializer
from rollick.networks.recurrent import RecurrentCell


@pytest.mark.parametrize("cell_type", ["gru", "lstm"])
def test_recurrent_cell_matches_equinox(cell_type):
    rng, width = np.random.default_rng(0), 3
    cell = RecurrentCell.init(create_normal_initializer(rng), cell_type, width)
    x, hidden, cell_state = rng.normal(size=(3, width)).astype(np.float32)
    gate_order = [1, 0, 2] if cell_type == "gru" else [1, 0, 3, 2]
    weights = [
        np.concatenate([np.split(weight, len(gate_order))[index] for index in gate_order])
        for weight in (cell.gates.weight.T, cell.recurrent.T)
    ]
    forget_bias, bias = np.linspace(-2, 4, width), np.zeros((len(gate_order), width))
    bias[:2] = -forget_bias * (cell_type == "lstm"), forget_bias
    reference_class = eqx.nn.GRUCell if cell_type == "gru" else eqx.nn.LSTMCell
    reference = eqx.tree_at(
        lambda module: (module.weight_ih, module.weight_hh, module.bias),
        reference_class(width, width, key=jax.random.key(0)),
        (*weights, bias.ravel()),
    )
    if cell_type == "gru":
        reference = eqx.tree_at(lambda module: module.bias_n, reference, np.zeros(width))
        state, expected = hidden, reference(x, hidden)
    else:
        state = np.r_[hidden, cell_state]
        expected = np.concatenate(reference(x, (hidden, cell_state)))
    np.testing.assert_allclose(cell.step(cell_type, x[None], state[None])[0], expected, atol=1e-6)
