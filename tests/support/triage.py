"""A table whose optimal acquisition policy is known, and an interviewer with known verdicts."""

import numpy as np

from rollick.problems.triage import Interviewer
from rollick.problems.triage.acquisition import TreeAcquisition
from rollick.problems.triage.questions import QuestionSet
from rollick.problems.triage.tree import DecisionTree
from rollick.tables.labeled import FeatureColumn


def create_ward_table(row_count=600, seed=0):
    """`Ward` selects the test that determines `ill`, and has no information about it by itself."""
    rng = np.random.default_rng(seed)
    wards = rng.integers(3, size=row_count)
    tests = rng.normal(size=(3, row_count)).round(2)
    return {
        "Ward": np.array([*"ABC"])[wards],
        **{f"test {index}": values for index, values in enumerate(tests)},
        "ill": np.where(tests[wards, np.arange(row_count)] > 0, "yes", "no"),
    }


def create_threshold_interviewer():
    """Return an interviewer that predicts "yes" for a dose above 5, and "no" otherwise."""
    tree = DecisionTree(
        question_index=np.array([0, -1, -1, -1]),
        threshold=np.array([5.0, 0, 0, 0]),
        first_child=np.array([1, 4, 4, 4]),
        class_probabilities=np.array([[0.5, 0.5], [0.9, 0.1], [0.2, 0.8], [0.6, 0.4]]),
    )
    questions = QuestionSet((FeatureColumn("dose"), FeatureColumn("age")), np.ones(2), 1)
    return Interviewer(TreeAcquisition(questions, tree), FeatureColumn("ill", ("no", "yes")), 1.0)
