"""The Python functions that write files follow the same rule as the commands."""

import os
import re
import shutil
from pathlib import Path

import pytest
from support.helpers import read_files

import rollick
from rollick import bandits
from rollick.files import validate_output
from rollick.problems import nas
from rollick.problems.grid.dispatcher import DISPATCHER_FILE
from rollick.problems.nas.trial_log import TRIALS_FILE
from rollick.problems.nas.weight_sharing import SUPERNET_FILE
from rollick.problems.triage.interviewer import INTERVIEWER_FILE
from rollick.storage import run_directory

pytestmark = pytest.mark.xdist_group("python_outputs")

USER_CONTENT = b"the user's own data\n"


@pytest.fixture(scope="module")
def saved_run(tmp_path_factory):
    return rollick.train("CartPole-v1", steps=2000, out=tmp_path_factory.mktemp("outputs") / "run")


@pytest.fixture
def policy(saved_run):
    """The policy of a run that is copied to the directory `run`."""
    shutil.copytree(saved_run.out, "run")
    return saved_run.policy


WRITERS = {
    "old.safetensors": lambda policy, path, **options: policy.save(path, **options),
    "old.onnx": rollick.export,
    "old.html": lambda _, path, **options: rollick.write_report(
        "run", path, video=False, **options
    ),
    "old.webm": lambda policy, path, **options: rollick.write_video(
        policy, "CartPole-v1", path, max_steps=2, **options
    ),
    "old.svg": lambda _, path, **options: nas.plot_trials(
        nas.search({"x": [0, 1]}, lambda choices: choices["x"], trials=2, method="random"),
        path,
        **options,
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_symlink_is_replaced_only_on_request_and_its_target_never(policy, name):
    Path("target").write_bytes(USER_CONTENT)
    Path(name).symlink_to("target")
    with pytest.raises(rollick.Error, match="exists already"):
        WRITERS[name](policy, name)
    assert Path(name).is_symlink()
    WRITERS[name](policy, name, replace=True)
    assert Path(name).read_bytes() != USER_CONTENT == Path("target").read_bytes()


def test_save_replaces_empty_file_and_its_own_kind(policy):
    Path("saved").touch()
    for path in "saved", "saved", "run/policy.safetensors":
        policy.save(path)
        assert rollick.load(path)


def test_save_rejects_another_kind_of_model(policy):
    recommender = bandits.fit(bandits.read_log({"item": ["a", "b"] * 9, "reward": [0, 1] * 9}))
    recommender.save("recommender")
    files = read_files(".")
    with pytest.raises(rollick.Error, match="exists already"):
        policy.save("recommender")
    with pytest.raises(rollick.Error, match="a file of a run"):
        recommender.save("run/policy.safetensors", replace=True)
    with pytest.raises(rollick.Error, match="a file of a run"):
        policy.save("run/checkpoint.safetensors", replace=True)
    assert read_files(".") == files


def test_every_file_of_a_run_is_protected(policy):
    names = [value for key, value in vars(run_directory).items() if key.endswith("_FILE")]
    names += [DISPATCHER_FILE, INTERVIEWER_FILE, TRIALS_FILE, SUPERNET_FILE]
    names += ["task-1/history.csv", "replay/0a1b.safetensors"]
    Path("link").symlink_to("run")
    for name in set(names) - {run_directory.LOCK_FILE}:
        Path("run", name).parent.mkdir(exist_ok=True)
        Path("run", name).touch()
        with pytest.raises(rollick.Error, match="a file of a run"):
            validate_output(Path("link", name), replace=True)


def test_special_file_is_never_replaced():
    os.mkfifo("pipe")
    with pytest.raises(rollick.Error, match="special file"):
        validate_output(Path("pipe"), replace=True)


def test_export_repeats_only_for_the_same_policy(policy):
    rollick.export("run", "model.onnx")
    rollick.export(policy, "model.onnx")
    with pytest.raises(rollick.Error, match="exists already"):
        rollick.export(rollick.ensemble([policy, policy]), "model.onnx")


def test_report_is_regenerated_only_for_the_same_runs(policy):
    rollick.write_report("run", "run/report.html", video=False)
    shutil.copytree("run", "copy")
    rollick.write_report("copy", "copy/report.html", video=False)
    for runs in "copy", ["run", "copy"]:
        with pytest.raises(rollick.Error, match="exists already"):
            rollick.write_report(runs, "run/report.html", video=False)

    page = Path("run/report.html")  # as 0.7.0 wrote it, with no digest
    page.write_bytes(re.sub(rb'<meta name="rollick-runs".*', b"", page.read_bytes()))
    rollick.write_report("run", page, video=False)
    page.write_bytes(USER_CONTENT)
    with pytest.raises(rollick.Error, match="exists already"):
        rollick.write_report("run", page, video=False)
