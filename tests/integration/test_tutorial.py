"""The tutorial's results that take too long to compute in its examples."""

import json
import re
import runpy

import pytest
from starlette.testclient import TestClient
from support.helpers import TESTS_DIRECTORY

import rollick

EXAMPLE_GLOBALS = runpy.run_path(str(TESTS_DIRECTORY.parent / "examples/inventory.py"))
TUTORIAL_TEXT = (TESTS_DIRECTORY.parent / "docs/tutorial.md").read_text()


@pytest.mark.parametrize(
    ("label", "levels_name"),
    [("One (s, S)", "CONSTANT_LEVELS"), ("(s, S) by weekday", "WEEKDAY_LEVELS")],
)
def test_baseline_profit_matches_tutorial(label, levels_name):
    baseline_policy = EXAMPLE_GLOBALS["create_reorder_policy"](EXAMPLE_GLOBALS[levels_name])
    mean_profit = EXAMPLE_GLOBALS["simulate_profits"](baseline_policy, range(500)).mean()
    assert f"{label}: {mean_profit:.1f}." in TUTORIAL_TEXT


@pytest.mark.extra
def test_baseline_levels_match_search_result():
    assert EXAMPLE_GLOBALS["tune_levels"]() == (
        EXAMPLE_GLOBALS["CONSTANT_LEVELS"],
        EXAMPLE_GLOBALS["WEEKDAY_LEVELS"],
    )


@pytest.mark.extra
def test_default_agent_exceeds_baseline_and_serves_tutorial_request():
    policy = rollick.train(EXAMPLE_GLOBALS["Inventory"], steps=300_000).policy
    gain_over_single_rule, gain_over_weekday_rule = EXAMPLE_GLOBALS["compare_with_baselines"](
        policy
    )
    assert gain_over_single_rule > 5
    assert gain_over_weekday_rule > -8

    request_body = json.loads(re.findall(r"--json '(.*?)'", TUTORIAL_TEXT, re.DOTALL)[0])
    token = "test-token"
    client = TestClient(
        rollick.service(policy, token), headers={"Authorization": f"Bearer {token}"}
    )
    order_quantity = client.post("/act", json=request_body).json()["action"]
    assert order_quantity == policy.act(request_body["observation"], request_body["mask"]) > 0
