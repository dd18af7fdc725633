"""The reactor example, on the third-party simulator pcgym."""

import importlib.util
import runpy

import pytest
from support.helpers import TESTS_DIRECTORY

pytestmark = [
    pytest.mark.extra,
    pytest.mark.skipif(not importlib.util.find_spec("pcgym"), reason="pcgym is not installed"),
    pytest.mark.filterwarnings("ignore::FutureWarning"),  # CasADi's, about pcgym's NumPy calls
]


def test_policy_tracks_better_than_pi_controller_within_temperature_limit():
    example = runpy.run_path(str(TESTS_DIRECTORY.parent / "examples/reactor.py"))
    run = example["train_policy"]()
    comparison = example["compare_with_controller"](run.policy, episodes=30)
    assert run.is_feasible
    for score in comparison.scores.values():
        assert score.metrics["overheating"] <= example["CONSTRAINTS"]["overheating"]
    assert comparison.differences["policy"]["return"].interval[0] > 0
