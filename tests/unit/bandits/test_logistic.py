"""The logistic posterior against numerical integration."""

import numpy as np
import pytest
from scipy.special import expit, logit

from rollick import bandits


@pytest.mark.parametrize("row_count", [12, 5000], ids=["exact likelihood", "mostly Laplace"])
def test_logistic_posterior_matches_grid_integration(row_count):
    """One refresh estimates the standard deviation only to 6%, so the test pools 37 of them.

    Rounding changes which proposals HMC accepts, so each processor draws different samples. The
    tolerances are at least five Monte Carlo standard errors of the pooled estimates.
    """
    rng = np.random.default_rng(0)
    features = rng.normal(size=row_count)
    rewards = 1.0 * (rng.random(row_count) < expit(2 * features - 1))
    model = bandits.Recommender(1, bandits.LogisticThompson(), context=1)
    columns = dict(item=0 * rewards, reward=rewards, x=features)
    model.learn(bandits.read_log(columns, user_columns=["x"]))
    diagnostics, posterior = model.diagnostics(), model.posterior
    assert 0.6 < diagnostics["acceptance_rate"] < 0.95
    assert diagnostics["r_hat"] < 1.05
    stored_samples = posterior.samples[0]
    samples = np.vstack([stored_samples, *(posterior._sample_block(0, rng) for _ in range(36))])

    grid = np.stack(np.meshgrid(*[np.linspace(-6, 6, 41)] * 2), -1).reshape(-1, 2)
    grid = grid * samples.std(0) + samples.mean(0)
    logits = grid[:, :1] + grid[:, 1:] * features
    prior_mean = [logit((rewards.sum() + 0.5) / (row_count + 1)), 0]
    log_likelihoods = (rewards * logits - np.logaddexp(0, logits)).sum(1)
    log_densities = log_likelihoods - ((grid - prior_mean) ** 2).sum(1) / 2
    weights = np.exp(log_densities - log_densities.max())
    expected_mean = np.average(grid, 0, weights)
    expected_std = np.average((grid - expected_mean) ** 2, 0, weights) ** 0.5
    assert (abs(samples.mean(0) - expected_mean) < 0.1 * expected_std).all()
    np.testing.assert_allclose(samples.std(0), expected_std, rtol=0.06)
    assert (abs(stored_samples.mean(0) - expected_mean) < 0.4 * expected_std).all()
    np.testing.assert_allclose(stored_samples.std(0), expected_std, rtol=0.35)
