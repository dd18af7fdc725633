"""Loading task models."""

import shutil
from pathlib import Path

import huggingface_hub
import pytest
from support.codec import PORTRAIT, load_default_task
from support.helpers import mark_extra

import rollick
from rollick.problems import codec
from rollick.problems.codec.model_files import (
    HubModel,
    fetch_model_file,
    resolve_model_location,
)


def test_corrupt_onnx_file_raises_error():
    Path("bad.onnx").write_text("no model")
    with pytest.raises(rollick.Error, match=r"Cannot load bad\.onnx"):
        codec.open_task("bad.onnx")


@pytest.mark.parametrize(
    "model",
    [
        "modles/resnet",
        "resnet81",
        "./private",
        "models/resnet@v2",
        "model.onxx",
        "model.safetensors",
        Path("detr"),
    ],
)
def test_mistyped_path_raises_local_error(model, monkeypatch):
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda *_, **__: pytest.fail("The hub was contacted.")
    )
    Path("model.safetensors").touch()
    with pytest.raises(rollick.Error, match=r"(no such|not a) directory"):
        codec.open_task(model)


@pytest.mark.parametrize("name", ["resnet18", mark_extra("resnet50"), mark_extra("detr")])
def test_built_in_model_is_fetched_at_pinned_commit(name):
    location = resolve_model_location(name)
    assert len(location.revision) == 40
    assert fetch_model_file(location, "config.json").parent.name == location.revision


def test_hub_reference_selects_its_commit():
    commit = "0123456789" * 4
    assert resolve_model_location(f"timm/resnet34@{commit}") == HubModel("timm/resnet34", commit)


def test_local_model_takes_precedence_over_built_in_name():
    Path("detr").mkdir()
    for filename in "config.json", "model.safetensors":
        shutil.copy(fetch_model_file(resolve_model_location("resnet18"), filename), "detr")
    assert (codec.open_task("detr").answer(PORTRAIT) == load_default_task().answer(PORTRAIT)).all()


def test_directory_without_model_does_not_hide_built_in_name():
    Path("resnet18").mkdir()
    assert isinstance(resolve_model_location("resnet18"), HubModel)
