"""`resume` treats a run directory as untrusted input."""

import contextlib
import random
import shutil
from pathlib import Path

import pytest
from support.helpers import edit_json, run_command
from support.mutations import mutate_file

import rollick
from rollick.storage import tensor_file

pytestmark = pytest.mark.xdist_group("run_directory_validation")


@pytest.fixture(scope="module")
def template_run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template") / "run"
    rollick.train("Pendulum-v1", rollick.SAC(width=8), steps=500, out=directory)
    return directory


@pytest.fixture(autouse=True)
def copy_run_directory(template_run_directory, tmp_path):
    shutil.copytree(template_run_directory, tmp_path / "run")


def test_stored_config_cannot_import_code(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    Path("untrusted.py").write_text("open('import_marker', 'w')")
    for env_name in "untrusted.py:Env", "untrusted:Env-v0":
        edit_json("run/run.json", env=env_name, env_id=env_name)
        with pytest.raises(rollick.Error, match="Name the environment again"):
            rollick.resume("run")
        rollick.write_report("run", "page.html")
    edit_json("run/run.json", agent="untrusted.Agent", env_id="Pendulum-v1")
    assert "agent 'untrusted.Agent' is not" in run_command("resume", "run", status=2).stderr
    assert not Path("import_marker").exists()


def test_resume_does_not_write_through_file_symlinks():
    Path("external_file").write_text("user data")
    for file_name in "history.csv", "policy.safetensors":
        Path("run", file_name).unlink()
        Path("run", file_name).symlink_to("../external_file")
    rollick.resume("run", steps=700)
    assert Path("external_file").read_text() == "user data"


def test_resume_rejects_replay_block_outside_run_directory():
    Path("external_file").write_text("user data")
    path = Path("run/checkpoint.safetensors")
    header, arrays = tensor_file.read_tensor_file(path, latest_version=4, max_bytes=2**30)
    header["replay"][0]["blocks"] = ["../../external_file"]
    del header["sha256"]
    tensor_file.write_tensor_file(path, header, arrays)
    with pytest.raises(rollick.Error, match="not the name of a block"):
        rollick.resume("run")


def test_resume_rejects_symlinked_replay_directory():
    Path("run/replay").rename("external_directory")
    Path("run/replay").symlink_to("../external_directory")
    with pytest.raises(rollick.Error, match="is a link"):
        rollick.resume("run")


@pytest.mark.parametrize(
    "pattern", ["checkpoint.safetensors", "replay/*", "run.json", "record.json"]
)
def test_resume_error_names_corrupted_file(pattern):
    (path,) = Path("run").glob(pattern)
    contents = path.read_bytes()
    truncated_contents = contents[: len(contents) // 2]
    bit_flipped_contents = contents[:-2] + bytes([contents[-2] ^ 1]) + contents[-1:]
    for corrupted_contents in b"", truncated_contents, bit_flipped_contents:
        path.write_bytes(corrupted_contents)
        with pytest.raises(rollick.Error, match=f"Cannot load.*{path.name}"):
            rollick.resume("run")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(format_version=5), "Upgrade rollick"),
        (dict(copies=10**9), "copies must"),
        (dict(seed="1"), "seed cannot be"),
        (dict(settings={"width": 10**9}), "width must"),
        (dict(limits={"hours": 1}), "damaged"),
    ],
)
def test_resume_rejects_invalid_stored_config(changes, message):
    edit_json("run/run.json", **changes)
    with pytest.raises(rollick.Error, match=message):
        rollick.resume("run")


@pytest.mark.parametrize("file_name", ["run.json", "record.json"])
@pytest.mark.extra
def test_mutated_json_file_resumes_or_raises_error(file_name):
    rng, trial_count, success_count = random.Random(0), 15, 0
    for _ in range(trial_count):
        shutil.copytree("run", "mutated", dirs_exist_ok=True)
        mutate_file(Path("run", file_name), Path("mutated", file_name), rng)
        with contextlib.suppress(rollick.Error):
            success_count += rollick.resume("mutated", steps=500).steps == 500
    assert 0 < success_count < trial_count
