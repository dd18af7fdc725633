from support.helpers import TESTS_DIRECTORY

from rollick.problems import triage


def test_released_interviewer_loads_and_predicts():
    interviewer = triage.load(TESTS_DIRECTORY / "fixtures/format-5-interviewer.safetensors")
    verdict = interviewer.ask({"Ward": "C", "test 2": 1.5})
    assert interviewer.method == "agent"
    assert (verdict.label, verdict.asked) == ("yes", ["Ward", "test 2"])
