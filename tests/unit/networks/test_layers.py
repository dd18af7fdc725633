"""The layers' custom gradients, against analytic and automatic ones."""

import jax
import jax.numpy as jnp
import numpy as np

from rollick.networks.layers import ACTIVATIONS, Linear


def test_linear_gradient_matches_analytic_gradient():
    rng = np.random.default_rng(0)
    x, weight, bias = (rng.normal(size=shape).astype(np.float32) for shape in ((5, 3), (3, 4), 4))
    actual = jax.grad(lambda x, weight: jnp.sin(Linear(weight, bias)(x)).sum(), (0, 1))(x, weight)
    output_gradient = np.cos(x @ weight + bias)
    np.testing.assert_allclose(actual[0], output_gradient @ weight.T, atol=1e-5)
    np.testing.assert_allclose(actual[1], x.T @ output_gradient, atol=1e-5)


def test_normed_relu_gradient_matches_automatic_gradient():
    x, cotangent = np.random.default_rng(0).normal(size=(2, 3, 5, 8)).astype(np.float32)
    x[0] *= 1e-3  # where the epsilon under the square root matters

    def apply_reference(x):
        return jax.nn.relu(x / jnp.sqrt(jnp.mean(x**2, -1, keepdims=True) + 1e-5))

    def compute_value_and_gradient(activation):
        return jax.jit(jax.value_and_grad(lambda x: (cotangent * activation(x)).sum()))(x)

    actual, expected = map(
        compute_value_and_gradient, (ACTIVATIONS["normed_relu"], apply_reference)
    )
    np.testing.assert_allclose(actual[0], expected[0], rtol=1e-5)
    np.testing.assert_allclose(actual[1], expected[1], rtol=1e-4, atol=1e-4)
