"""Loading a task model by its name or its path."""

import json
import os
import re
from pathlib import Path
from typing import Any

import google.protobuf.message
import numpy as np
import onnx
import safetensors.numpy

from rollick.errors import Error, validate_number
from rollick.files import to_path, validate_input_file, wrap_read_errors
from rollick.problems.codec.classifier import DEFAULT_INPUT_SIDE, Classifier
from rollick.problems.codec.detector import DEFAULT_SHORTER_SIDE, Detector
from rollick.problems.codec.model_files import (
    CONFIG_FILE,
    DEFAULT_MODEL,
    WEIGHTS_FILE,
    ModelLocation,
    fetch_model_file,
    resolve_model_location,
)
from rollick.problems.codec.onnx_graph import ONNX_RUNTIME_ERRORS
from rollick.problems.codec.task import IMAGENET_MEAN, IMAGENET_STD, Task

MAX_MODEL_BYTES, MAX_CONFIG_BYTES = 2**31, 2**24
SUPPORTED_MODELS_HINT = "Use a plain timm ResNet, DETR, or a classifier in an .onnx file."
_ONNX_ERRORS = (
    google.protobuf.message.DecodeError,
    onnx.checker.ValidationError,
    *ONNX_RUNTIME_ERRORS,
)


def open_task(
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    mean: Any = None,
    std: Any = None,
    side: int | None = None,
) -> Task:
    """Load a plain timm ResNet, DETR, or an ONNX classifier.

    Args:
        model: An .onnx file; a directory with `config.json` and `model.safetensors`; "resnet18",
            "resnet50" or "detr"; or another Hugging Face model as "OWNER/NAME@COMMIT". A hub model
            is downloaded once, at a fixed revision.
        mean: For an .onnx file, the value subtracted from pixels in [0, 1]: one number, or one for
            each of red, green and blue. The default is ImageNet's.
        std: For an .onnx file, the divisor applied after `mean`. The default is ImageNet's.
        side: The input side, for a model that accepts any size. The default is 800 for DETR and
            224 for an .onnx file.

    Returns:
        The task, for `Coder` or `train`.

    Raises:
        Error: If the model is missing or unsupported, or an argument does not apply to it.
    """
    is_onnx = to_path(model).suffix.lower() == ".onnx"
    if not is_onnx and (mean is not None or std is not None):
        raise Error(f"mean and std apply only to an .onnx file. Omit them: {model} has its own.")
    if side is not None:
        validate_number("side", side, 32, 2048, integer=True)
    with wrap_read_errors(model, SUPPORTED_MODELS_HINT):
        try:
            if is_onnx:
                return _load_onnx_classifier(to_path(model), mean, std, side)
            return _load_pretrained_model(resolve_model_location(model), side)
        except _ONNX_ERRORS as error:
            raise ValueError(f"{error!s:.300}") from error


def _load_onnx_classifier(path: Path, mean: Any, std: Any, side: int | None) -> Classifier:
    mean = np.ravel(IMAGENET_MEAN if mean is None else mean)
    std = np.ravel(IMAGENET_STD if std is None else std)
    for name, values, minimum in ("mean", mean, 0), ("std", std, 1e-6):
        if len(values) not in (1, 3):
            raise Error(f"{name} must have 1 value, or 3 (red, green, blue), not {len(values)}.")
        for value in values.tolist():
            validate_number(f"{name}, for pixels from 0 to 1,", value, minimum, 1)
    validate_input_file(path, MAX_MODEL_BYTES)
    return Classifier(onnx.load(path), mean, std, side=side or DEFAULT_INPUT_SIDE)


def _load_pretrained_model(location: ModelLocation, side: int | None) -> Task:
    config_path = fetch_model_file(location, CONFIG_FILE)
    validate_input_file(config_path, MAX_CONFIG_BYTES)
    config = json.loads(config_path.read_bytes())
    if re.fullmatch(r"resnet\d+", str(config.get("architecture"))):
        if side:
            raise Error(f"its input size is fixed, so side={side} does not apply. Omit side.")
        return Classifier.from_timm(config, _load_weights(location))
    if config.get("model_type") == "detr" and not config.get("dilation"):
        return Detector(config, _load_weights(location), side or DEFAULT_SHORTER_SIDE)
    raise Error(f"its architecture is not supported. {SUPPORTED_MODELS_HINT}")


def _load_weights(location: ModelLocation) -> dict[str, np.ndarray]:
    path = fetch_model_file(location, WEIGHTS_FILE)
    validate_input_file(path, MAX_MODEL_BYTES)
    weights = safetensors.numpy.load_file(path)
    return {key: array.astype(np.float32, copy=False) for key, array in weights.items()}
