"""The optimizer, against Optax."""

import jax
import numpy as np
import optax
import pytest

from rollick.agents.common.optimizer import Adam, clip_global_norm, update_moving_average

PARAMS = {"weight": np.float32([[1, 2], [3, 4]]), "bias": np.float32([-1])}


@pytest.mark.parametrize(("flat", "max_grad_norm"), [(True, None), (False, None), (True, 4.0)])
def test_adam_matches_optax(flat, max_grad_norm):
    adam = Adam(flat)
    reference = optax.chain(
        optax.clip_by_global_norm(max_grad_norm or 1e9), optax.adam(0.5, b2=0.99)
    )

    @jax.jit
    def run_step(params, state, expected, expected_state):
        """The loss is half the squared norm, so the gradient equals the parameters."""
        updates, expected_state = reference.update(expected, expected_state)
        result = adam.step(params, params, state, 0.5, max_grad_norm)
        return *result, optax.apply_updates(expected, updates), expected_state

    carry = PARAMS, adam.init(PARAMS), PARAMS, reference.init(PARAMS)
    for _ in range(6):
        carry = run_step(*carry)
    for name in PARAMS:
        np.testing.assert_allclose(carry[0][name], carry[2][name], atol=1e-5)


@pytest.mark.parametrize(
    ("tree", "max_norm", "expected"),
    [([3.0, 4.0], 2.5, [1.5, 2]), ([3.0, 4.0], 6.0, [3, 4]), ([0.0, 0.0], 0.0, [0, 0])],
)
def test_clip_global_norm_only_scales_down(tree, max_norm, expected):
    assert jax.jit(clip_global_norm)(tree, max_norm) == expected


def test_moving_average_moves_toward_new_value_at_rate():
    assert update_moving_average([8, 0], [0, 4], 0.25) == [2, 3]
