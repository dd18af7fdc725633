"""Hamiltonian Monte Carlo on BlackJAX, with parallel chains that adapt one shared step size."""

from collections.abc import Callable
from typing import Any, NamedTuple

import blackjax
import jax
import jax.numpy as jnp
from blackjax.adaptation.step_size import dual_averaging_adaptation
from blackjax.diagnostics import potential_scale_reduction

from rollick.types import Array

TARGET_ACCEPTANCE_RATE = 0.8
INITIAL_STEP_SIZE = 0.1


class HmcResult(NamedTuple):
    """Posterior samples and their convergence diagnostics."""

    samples: Array  # [chain, sample, dimension]
    acceptance_rate: Array
    r_hat: Array  # the maximum split R-hat over all dimensions


def sample_chains(
    log_density: Callable[[Array], Array],
    initial_positions: Array,
    key: Array,
    warmup_steps: int,
    sample_count: int,
    leapfrog_steps: int,
) -> HmcResult:
    """Run HMC with dual averaging of the step size (Hoffman and Gelman, 2014).

    The mass matrix is the identity, so chains mix fastest on a density near a standard normal.

    Args:
        log_density: Unnormalized log density of a position of shape [dimension].
        initial_positions: Shape [chain, dimension].
        key: JAX random key.
        warmup_steps: Number of adaptation steps, whose samples are discarded.
        sample_count: Samples per chain. Must be even, for split R-hat.
        leapfrog_steps: Integration steps per proposal.

    Returns:
        The samples after warmup, with diagnostics.
    """
    chain_count, dimension = initial_positions.shape
    kernel = blackjax.hmc.build_kernel()
    init_adaptation, update_adaptation, get_final_step_size = dual_averaging_adaptation(
        TARGET_ACCEPTANCE_RATE
    )

    def step_chain(key: Array, state: Any, step_size: Array) -> Any:
        return kernel(key, state, log_density, step_size, jnp.ones(dimension), leapfrog_steps)

    def step_chains(carry: Any, inputs: tuple[Array, Array]) -> Any:
        (states, adaptation), (key, is_warmup) = carry, inputs
        keys = jax.random.split(key, chain_count + 1)
        step_size = jnp.where(
            is_warmup, jnp.exp(adaptation.log_step_size), get_final_step_size(adaptation)
        )
        # With a fixed step size, a trajectory can be periodic and return to its start.
        jitter = jax.random.uniform(keys[0], (chain_count,), minval=0.3, maxval=1.3)
        states, info = jax.vmap(step_chain)(keys[1:], states, step_size * jitter)
        acceptance_rate = info.acceptance_rate.mean()
        adaptation = jax.tree.map(
            lambda new, old: jnp.where(is_warmup, new, old),
            update_adaptation(adaptation, acceptance_rate),
            adaptation,
        )
        return (states, adaptation), (states.position, acceptance_rate)

    states = jax.vmap(lambda position: blackjax.hmc.init(position, log_density))(initial_positions)
    step_count = warmup_steps + sample_count
    inputs = jax.random.split(key, step_count), jnp.arange(step_count) < warmup_steps
    _, (positions, acceptance_rates) = jax.lax.scan(
        step_chains, (states, init_adaptation(INITIAL_STEP_SIZE)), inputs
    )
    samples = positions[warmup_steps:].swapaxes(0, 1)
    half_chains = samples.reshape(2 * chain_count, sample_count // 2, dimension)
    r_hat = potential_scale_reduction(half_chains).max()
    return HmcResult(samples, acceptance_rates[warmup_steps:].mean(), r_hat)
