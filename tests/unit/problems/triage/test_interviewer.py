from pathlib import Path

import numpy as np
import pytest
from support.triage import create_threshold_interviewer

import rollick

INTERVIEWER = create_threshold_interviewer()


@pytest.mark.parametrize(
    "source", ["cases.csv", {"dose": [9, np.nan, 1, 7], "age": [30, np.nan, 40, 50]}]
)
def test_predict_returns_verdict_for_row_of_empty_cells(source):
    Path("cases.csv").write_text("dose,age\n9,30\n,\n1,40\n7,50\n")
    verdicts = INTERVIEWER.predict(source).verdicts
    probabilities = [verdict.probabilities["yes"] for verdict in verdicts]
    assert probabilities == pytest.approx([0.8, 0.4, 0.1, 0.8])


def test_read_row_keys_returns_untitled_and_extra_columns_as_text():
    Path("cases.csv").write_text("Patient,dose,,ill\n007,9,a,yes\n010,1,b,no\n")
    keys = INTERVIEWER.read_row_keys(INTERVIEWER.read_cases("cases.csv"))
    assert keys == {"Patient": ["007", "010"], "column 3": ["a", "b"]}


def test_predict_rejects_labels_under_near_matching_title():
    with pytest.raises(rollick.Error, match=r"'Ill \(y/n\)' nearly matches the label 'ill'"):
        INTERVIEWER.predict({"dose": [9, 1], "Ill (y/n)": ["yes", "no"]})


def test_predict_accepts_near_matching_title_without_labels():
    assert INTERVIEWER.predict({"dose": [9, 1], "ill since": [2019, 2021]}).accuracy is None


def test_predict_names_unused_columns_when_asked_column_is_absent():
    with pytest.raises(rollick.Error, match=r"no column 'dose'.*Dose \(mg\)"):
        INTERVIEWER.predict({"Dose (mg)": [9, 1], "age": [30, 40]})
