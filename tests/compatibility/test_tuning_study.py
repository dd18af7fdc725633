"""A study that version 0.6.0 stored still resumes, and is validated when it is loaded."""

import shutil
from pathlib import Path

import pytest
from support.helpers import TESTS_DIRECTORY

import rollick
from rollick.tuning import study
from rollick.tuning.trial import TrialResult


@pytest.fixture
def study_path(monkeypatch):
    """A copy of the stored study. Any further trial scores 0 without training."""
    shutil.copytree(TESTS_DIRECTORY / "fixtures/study-1", "study")
    monkeypatch.setattr(study, "run_trial", lambda *_: TrialResult(0, []))
    return Path("study/study.jsonl")


def resume_study(study_path):
    agent = rollick.A2C(width=8)
    return rollick.tune("CartPole-v1", agent, seconds=600, trials=3.0, out=study_path.parent)


def test_released_study_resumes_with_stored_trials(study_path):
    result = resume_study(study_path)
    assert (result.steps, result.trials["complete"]) == (300, 3)
    assert (result.winner["learning_rate"], result.winner["entropy"]) == (0.00022, 0.012)


@pytest.mark.parametrize(
    ("original_text", "replacement_text"),
    [
        ('"seconds":null', '"seconds":null,"out":"other_directory"'),
        ('"steps":300', '"steps":null'),
        ('"directions":[2]', '"directions":[1]'),
        ('"intermediate_value":13.6', '"intermediate_value":{}'),
        ('"gae_lambda":', '"learners":'),
    ],
)
def test_study_with_invalid_field_raises_error(study_path, original_text, replacement_text):
    study_path.write_text(study_path.read_text().replace(original_text, replacement_text))
    with pytest.raises(rollick.Error, match="Cannot load study"):
        resume_study(study_path)
