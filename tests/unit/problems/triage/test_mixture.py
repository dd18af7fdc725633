"""The mixture model, against values worked by hand."""

import numpy as np

from rollick.problems.triage.mixture import NaiveBayesMixture
from rollick.problems.triage.questions import AnswerDiscretizer

MIXTURE = NaiveBayesMixture(
    discretizer=AnswerDiscretizer((np.r_[0.5], np.r_[0.5])),
    component_classes=np.arange(2),
    prior=np.float32([0.5, 0.5]),
    answer_probabilities=np.float32([[0.9, 0.1, 0, 0.5, 0.5, 0], [0.3, 0.7, 0, 0.5, 0.5, 0]]),
)


def test_posterior_follows_bayes_rule():
    answers = MIXTURE.discretizer.encode_values(np.array([[0, 1], [np.nan, 1]]))
    posterior = MIXTURE.compute_posterior(answers, np.ones((2, 2), bool))
    np.testing.assert_allclose(posterior, [[0.75, 0.25], [0.5, 0.5]], rtol=1e-6)


def test_expected_gain_matches_hand_computed_values():
    gain = MIXTURE.compute_expected_gain(MIXTURE.prior[None])
    np.testing.assert_allclose(gain.information, [[0.20504, 0]], atol=1e-4)
    np.testing.assert_allclose(gain.accuracy, [[0.3, 0]], atol=1e-6)


def test_sampled_answers_match_marginal_probabilities():
    answers = MIXTURE.sample_answers(4000, np.random.default_rng(0))
    frequencies = np.bincount(answers.ravel(), minlength=6) / 4000
    np.testing.assert_allclose(frequencies, MIXTURE.answer_probabilities.mean(0), atol=0.03)
