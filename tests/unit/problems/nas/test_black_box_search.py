"""Searches whose optimum is known."""

import pytest
from support.nas import LETTER_CHOICES, read_logged_trials

import rollick
from rollick.problems import nas


def count_negated_matches(options):
    return -sum(a == b for a, b in zip(options.values(), "abccba", strict=True))


@pytest.fixture(scope="module")
def uninterrupted_result():
    return nas.search(LETTER_CHOICES, count_negated_matches, trials=40, minimise=True)


@pytest.mark.xdist_group("nas_guided")
def test_guided_search_finds_optimum_of_729_in_40_trials(uninterrupted_result):
    assert uninterrupted_result.best == -6


@pytest.mark.xdist_group("nas_guided")
def test_interrupted_search_resumes_exactly(uninterrupted_result):
    calls = []

    def record_call(options):
        calls.append(options)
        return count_negated_matches(options)

    def interrupt_after_17_calls(options):
        if len(calls) == 17:
            raise KeyboardInterrupt
        return record_call(options)

    settings = {"trials": 40, "minimise": True, "out": "run"}
    with pytest.raises(KeyboardInterrupt):
        nas.search(LETTER_CHOICES, interrupt_after_17_calls, **settings)
    with open("run/trials.jsonl", "a") as file:
        file.write('{"choices": {"c0"')  # a partly written line
    assert nas.search(LETTER_CHOICES, record_call, **settings, resume=True) == uninterrupted_result
    assert [trial["choices"] for trial in read_logged_trials("run")] == calls
    assert len(calls) == 40


@pytest.mark.parametrize(
    ("resume", "message"), [(False, "already contains a search"), (True, "sign=-1, not 1")]
)
def test_existing_search_with_other_settings_raises_error(resume, message):
    nas.search(LETTER_CHOICES, len, trials=1, method="random", minimise=True, out="run")
    with pytest.raises(rollick.Error, match=message):
        nas.search(LETTER_CHOICES, len, method="random", out="run", resume=resume)


def test_search_exhausts_small_space_and_logs_failure():
    result = nas.search(
        {"n": [0, 1, 2, 4]}, lambda options: 1 / options["n"], method="random", out="run"
    )
    assert (result.best, result.choices, len(result.scores)) == (1, {"n": 1}, 4)
    assert sum("ZeroDivision" in str(trial["error"]) for trial in read_logged_trials("run")) == 1


def test_search_raises_error_if_first_ten_trials_fail():
    with pytest.raises(rollick.Error, match=r"All 10 trials failed.*KeyError"):
        nas.search(LETTER_CHOICES, lambda options: options["typo"], method="random")
