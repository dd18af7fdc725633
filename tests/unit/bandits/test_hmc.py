"""The HMC sampler against a distribution with known moments."""

import jax
import numpy as np

from rollick.bandits import hmc


def test_hmc_recovers_the_moments_of_a_correlated_gaussian():
    rng, dimension, chain_count, sample_count = np.random.default_rng(0), 10, 64, 300
    mean, scales = rng.normal(size=dimension), np.linspace(0.5, 2, dimension)
    correlation = 0.8 ** abs(np.subtract.outer(range(dimension), range(dimension)))
    covariance = correlation * np.outer(scales, scales)
    precision = np.linalg.inv(covariance)

    def compute_log_density(position):
        return -(position - mean) @ precision @ (position - mean) / 2

    @jax.jit
    def run_sampler(key, positions):
        return hmc.sample_chains(compute_log_density, positions, key, 150, sample_count, 16)

    result = run_sampler(jax.random.key(0), 3 * rng.normal(size=(chain_count, dimension)))
    assert 0.7 < result.acceptance_rate < 0.9
    assert result.r_hat < 1.05
    centered = np.array(result.samples) - mean
    covariance_errors = np.einsum("cdi,cdj->cij", centered, centered) / sample_count - covariance
    for chain_errors in centered.mean(1), covariance_errors:
        standard_error = chain_errors.std(0) / chain_count**0.5
        assert (abs(chain_errors.mean(0)) < 4 * standard_error).all()
