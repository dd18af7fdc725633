"""The off-policy estimators and their intervals against known values."""

import numpy as np
import pytest
from support.bandits import FOUR_ROW_FEEDBACK

from rollick import bandits
from rollick.bandits.estimators import LoggedSample


@pytest.mark.parametrize("items", [[0, 0, 1, 2], [1, 1, 2, 3], ["NA", "NA", "007", "7"]], ids=str)
def test_ips_and_snips_match_worked_example_for_any_item_names(items):
    """The importance weights are 2/3, 2/3, 4/3 and 4/3."""
    result = bandits.evaluate(bandits.read_log({"item": items} | FOUR_ROW_FEEDBACK), "uniform")
    assert (result.ips.value, result.snips.value) == pytest.approx((0.5, 0.5))
    assert result.effective_n == pytest.approx(3.6)
    assert result.replay is None
    assert result.verdict == "this log cannot tell"


def test_doubly_robust_matches_worked_example():
    estimate = LoggedSample(np.float32([1, 0, 1]), np.arange(3)).estimate_doubly_robust(
        weights=np.float32([2, 0, 1]),
        target_predictions=np.float32(0.5),
        logged_predictions=np.float32([0.8, 0.3, 0.1]),
    )
    assert estimate.value == pytest.approx(0.5 + (2 * 0.2 + 0.9) / 3)


def test_intervals_have_95_percent_coverage_with_uneven_weights_and_correlated_visits():
    rng, click_rates = np.random.default_rng(0), np.linspace(0.02, 0.2, 8)
    propensities, predictions = (
        np.array([8, 4, 1, 6, 1, 3, 1, 2]) / 26,
        np.float32(click_rates[::-1]),
    )
    is_covered = []
    for _ in range(1500):
        items = rng.choice(8, 1500, p=propensities)
        visit_effects = 2 * np.repeat(rng.integers(2, size=500), 3)
        rewards = np.float32(rng.random(1500) < visit_effects * click_rates[items])
        sample = LoggedSample(rewards, np.arange(1500) // 3)
        weights = np.float32(1 / 8 / propensities[items])
        estimates = (
            sample.estimate_ips(weights),
            sample.estimate_snips(weights),
            sample.estimate_doubly_robust(weights, predictions.mean(), predictions[items]),
        )
        is_covered.append([low <= click_rates.mean() <= high for _, low, high, _ in estimates])
    assert np.mean(is_covered, 0) == pytest.approx([0.95] * 3, abs=0.02)


def test_sample_without_clicks_gets_the_wilson_interval():
    sample = LoggedSample(np.zeros(100, np.float32), np.arange(100))
    estimate = sample.estimate_ips(np.ones(100, np.float32))
    assert estimate[:3] == pytest.approx((0, 0, 0.037), abs=0.001)
