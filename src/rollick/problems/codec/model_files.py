"""Locating a pretrained model: in a local directory, or at a fixed revision on Hugging Face."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from rollick.errors import Error
from rollick.files import to_path

CONFIG_FILE, WEIGHTS_FILE = "config.json", "model.safetensors"
DEFAULT_MODEL = "timm/resnet18.a1_in1k"
PINNED_REVISIONS = {
    DEFAULT_MODEL: "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
}
MODEL_ALIASES = {
    "resnet18": DEFAULT_MODEL,
    "resnet50": "timm/resnet50.a1_in1k",
    "detr": "facebook/detr-resnet-50",
    "detr-resnet-50": "facebook/detr-resnet-50",
}
# A bare OWNER/NAME could be a mistyped relative path, which must not be sent to the hub.
_HUB_REFERENCE = re.compile(r"(\w[\w.-]*/\w[\w.-]*)@([0-9a-f]{40})")


class HubModel(NamedTuple):
    """One commit of a Hugging Face repository."""

    repository: str
    revision: str


ModelLocation = Path | HubModel


def resolve_model_location(model: str | os.PathLike[str]) -> ModelLocation:
    """Decide where a model is, without using the network.

    Args:
        model: A directory; a key of `MODEL_ALIASES` or `PINNED_REVISIONS`; or OWNER/NAME@COMMIT.
            A directory that contains a model takes precedence, and a `Path` is always local.

    Raises:
        Error: If `model` is none of these.
    """
    path = to_path(model)
    if isinstance(model, str) and not os.path.exists(path / CONFIG_FILE):
        repository = MODEL_ALIASES.get(model, model)
        if repository in PINNED_REVISIONS:
            return HubModel(repository, PINNED_REVISIONS[repository])
        if match := _HUB_REFERENCE.fullmatch(model):
            return HubModel(*match.groups())
    if os.path.isdir(path):
        return path
    cause = "it is not a directory" if os.path.exists(path) else "there is no such directory"
    raise Error(
        f"{cause}. Pass a directory with {CONFIG_FILE} and {WEIGHTS_FILE}; an .onnx file; "
        "resnet18, resnet50 or detr; or another Hugging Face model as OWNER/NAME@COMMIT, with the "
        "40-character hash of one of its commits."
    )


def fetch_model_file(location: ModelLocation, filename: str) -> Path:
    """Return the local path of one of a model's files. A hub file is downloaded once.

    Raises:
        Error: If the download fails.
    """
    if isinstance(location, Path):
        return location / filename
    from huggingface_hub import hf_hub_download

    try:
        # With a commit hash as the revision, a cached file needs no request.
        return Path(hf_hub_download(location.repository, filename, revision=location.revision))
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise Error(f"{filename} could not be downloaded from Hugging Face: {cause}") from error
