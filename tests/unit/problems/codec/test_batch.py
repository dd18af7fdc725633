"""Output paths."""

from pathlib import Path

import pytest
from support.codec import SMALL_PORTRAIT, encode_uniformly
from support.helpers import read_files

import rollick
from rollick.problems.codec.batch import create_encoding_jobs, encode_files


@pytest.mark.parametrize(
    ("output", "replace", "message"),
    [("link.heic", True, "is an input"), ("old.heic", False, "exists")],
)
def test_existing_file_is_not_overwritten(output, replace, message):
    SMALL_PORTRAIT.save("input.heic")
    Path("link.heic").symlink_to("input.heic")
    Path("old.heic").write_text("an earlier output")
    original_files = read_files(".")
    jobs = create_encoding_jobs("input.heic", output)
    (record,) = encode_files(encode_uniformly, jobs, replace=replace)
    assert message in record["error"]
    assert read_files(".") == original_files


@pytest.mark.parametrize(
    ("source", "output", "message"),
    [("a.png", "b.jpg", r"\.heic or \.hevc"), (".", "out", "inside the input directory")],
)
def test_unsuitable_output_path_raises_error(source, output, message):
    Path("a.png").touch()
    with pytest.raises(rollick.Error, match=message):
        create_encoding_jobs(source, output)
