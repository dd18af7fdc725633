"""Sample images and small models for the tests of `rollick.problems.codec`."""

import functools

import matplotlib.cbook
import numpy as np
import onnx
from PIL import Image

from rollick.problems import codec
from rollick.problems.codec.onnx_graph import OnnxGraphEditor

PORTRAIT = Image.open(matplotlib.cbook.get_sample_data("grace_hopper.jpg")).convert("RGB")
SMALL_PORTRAIT = PORTRAIT.resize((192, 256))


@functools.cache
def load_default_task():
    return codec.open_task()


def encode_uniformly(source, **options):
    """Encode at the lowest QP, without a model and without resizing."""
    options["regions"] = np.ones((1, 1))
    return codec.Coder(None, "uniform").encode(source, 100, **options)


def compute_pixel_errors(image, expected):
    """Return the mean absolute error over the channels, [row, column]."""
    return abs(np.asarray(image, float) - np.asarray(expected)).mean(2)


def create_channel_classifier(path, last_operator="Softmax"):
    """Save and load an ONNX classifier whose classes are the color channels."""
    builder = OnnxGraphEditor({})
    pooled = builder.add_node("GlobalAveragePool", builder.add_node("Relu", "x"))
    head = 50 * np.eye(3, 1 if last_operator == "Sigmoid" else 3, dtype=np.float32)
    logits = builder.add_node("MatMul", builder.add_node("Flatten", pooled), head)
    onnx.save(builder.build_model({"x": [*"nchw"]}, builder.add_node(last_operator, logits)), path)
    return codec.open_task(path, mean=0.5, std=0.5, side=40)
