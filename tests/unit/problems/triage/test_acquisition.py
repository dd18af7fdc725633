import functools

import numpy as np
import pytest
from support.triage import create_ward_table

from rollick.problems import triage
from rollick.problems.triage.questions import QuestionSet
from rollick.problems.triage.selection import fit_baselines
from rollick.tables.labeled import read_labeled_data

BUDGETS = [0.3, 2.3, 50]
PRICES = np.array([0.1, 0.2, 2, 0])


@functools.cache
def fit_ward_baselines(budget):
    data, rng = read_labeled_data(create_ward_table(), "ill"), np.random.default_rng(0)
    data.values[rng.random(data.values.shape) < 0.1] = np.nan
    _, baselines = fit_baselines(data, QuestionSet(data.columns, PRICES, budget), rng)
    return data, baselines


@pytest.mark.parametrize("budget", BUDGETS)
def test_baselines_ask_consecutive_questions_within_budget(budget):
    data, baselines = fit_ward_baselines(budget)
    for policy in baselines:
        turns = policy.run_interviews(data.values).turns
        assert turns.any()
        assert ((turns > 0) @ PRICES).max() <= budget + 1e-9
        assert all(sorted(row[row > 0]) == [*range(1, row.max() + 1)] for row in turns)


@pytest.mark.parametrize("budget", BUDGETS)
def test_saved_baselines_reproduce_predictions_from_asked_cells_only(budget):
    data, baselines = fit_ward_baselines(budget)
    for policy in baselines:
        expected = policy.run_interviews(data.values)
        triage.Interviewer(policy, data.label, 1.0).save("interviewer.safetensors")
        asked_values = np.where(expected.turns, data.values, np.nan)
        results = triage.load("interviewer.safetensors").way.run_interviews(asked_values)
        np.testing.assert_allclose(results.probabilities, expected.probabilities, atol=1e-5)


def test_tree_falls_back_to_correlated_question_after_missing_answer():
    values = np.random.default_rng(0).normal(size=200)
    table = {
        "a": values,
        "b": values + 0.3 * np.sin(99 * values),
        "gene": ["AA", "Aa"] * 100,
        "y": np.where(values > 0, "ill", "well"),
    }
    data = read_labeled_data(table, "y")
    questions = QuestionSet(data.columns, np.ones(3), 2)
    _, (_, _, tree_policy) = fit_baselines(data, questions, np.random.default_rng(0))
    verdict = triage.Interviewer(tree_policy, data.label, 1).ask({"a": None, "b": 2.5})
    assert verdict.asked == ["a", "b"]
    assert verdict.probabilities["ill"] > 0.9
