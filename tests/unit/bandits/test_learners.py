"""The linear learners against their closed-form equations."""

import numpy as np
import pytest
from support.bandits import train_online

from rollick import bandits

LINUCB = bandits.LinUCB(regulariser=2, noise=0.5, delta=0.1, bound=1, epsilon=0)
USER = np.array([0.3, -1])
CONTEXTS = np.r_[1, USER][None]

pytestmark = pytest.mark.parametrize("is_shared", [False, True], ids=["disjoint", "shared"])


def solve_ridge(data):
    """Return the precision, and the mean and covariance of the four items' rewards for USER."""
    inputs = np.array(
        [
            np.kron(np.r_[1, context], data.item_vectors[item])
            for context, item in zip(data.contexts, data.items, strict=True)
        ]
    )
    queries = np.array([np.kron(CONTEXTS[0], vector) for vector in data.item_vectors])
    precision, mean_reward = 2 * np.eye(inputs.shape[1]) + inputs.T @ inputs, data.rewards.mean()
    weights = np.linalg.solve(precision, inputs.T @ (data.rewards - mean_reward))
    covariance = queries @ np.linalg.inv(precision) @ queries.T
    return precision, mean_reward + queries @ weights, covariance


def test_linucb_scores_equal_the_upper_confidence_bound(is_shared):
    model, data = train_online(LINUCB, is_shared)
    precision, means, covariance = solve_ridge(data)
    blocks = [precision] if is_shared else [precision[item::4, item::4] for item in range(4)]
    log_dets = np.array([np.log(np.linalg.det(block / 2)) for block in blocks])
    radius = 0.5 * np.sqrt(log_dets + 2 * np.log(10)) + 2**0.5
    expected = means + radius * np.diag(covariance) ** 0.5
    scores = LINUCB.score_items(model.posterior, CONTEXTS, np.random.default_rng(0), 1)
    np.testing.assert_allclose(scores.ravel(), expected)
    assert model.recommend(USER, 3) == (np.argsort(-expected)[:3].tolist(), [1, 1, 1])


def test_thompson_samples_have_the_posterior_moments(is_shared):
    model, data = train_online(LINUCB, is_shared)
    _, means, covariance = solve_ridge(data)
    rng = np.random.default_rng(0)
    (samples,) = bandits.Thompson(noise=0.5).score_items(model.posterior, CONTEXTS, rng, 40_000)
    np.testing.assert_allclose(samples.mean(0), means, atol=0.01)
    np.testing.assert_allclose(np.cov(samples.T), covariance / 4, atol=0.002)


def test_batch_update_equals_ridge_regression(is_shared):
    model, data = train_online(LINUCB, is_shared)
    model.posterior = LINUCB.create_posterior(model.posterior.feature_map)
    x1, x2 = data.contexts.T
    columns = dict(item=data.items, reward=data.rewards, x1=x1, x2=x2)
    model.learn(bandits.read_log(columns, user_columns=["x*"]))
    (means,) = model.posterior.predict_means(CONTEXTS)
    np.testing.assert_allclose(means, solve_ridge(data)[1], atol=1e-6)
