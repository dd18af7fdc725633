"""Object detection with DETR (arXiv 2005.12872) as the task, with its boxes as the importance."""

import math
from typing import Any, NamedTuple

import numpy as np
import onnx
from PIL import Image

from rollick.problems.codec.onnx_graph import OnnxGraphEditor, OnnxSession
from rollick.problems.codec.task import (
    ImageSize,
    Task,
    View,
    normalize_pixels,
    rasterize_boxes,
    scale_size,
)

DEFAULT_SHORTER_SIDE = 800
MAX_SIDE_RATIO = 1333 / 800  # limits the longer side, as a multiple of `shorter_side`
BACKBONE_STRIDE = 32
MIN_IMPORTANT_SCORE = 0.3  # detections from this score on receive importance
MIN_MATCHING_SCORE = 0.5  # ... can match a confident detection in the other image
MIN_CONFIDENT_SCORE = 0.7  # ... must have such a match
MIN_IOU = 0.5


class Detections(NamedTuple):
    """The objects detected in one image."""

    labels: np.ndarray  # [object]
    scores: np.ndarray  # [object]
    boxes: np.ndarray  # [object, 4]: left, top, right and bottom, as fractions of the image

    @property
    def areas(self) -> np.ndarray:
        """The area of each box, as a fraction of the image."""
        return (self.boxes[:, 2:] - self.boxes[:, :2]).prod(1)

    def filter_by_score(self, min_score: float) -> "Detections":
        """Return the detections whose score is at least `min_score`."""
        return Detections(*(field[self.scores >= min_score] for field in self))

    def find_matches(self, others: "Detections") -> np.ndarray:
        """Return, for each object, whether `others` has one with its label and IoU >= `MIN_IOU`."""
        top_left = np.maximum(self.boxes[:, None, :2], others.boxes[:, :2])
        bottom_right = np.minimum(self.boxes[:, None, 2:], others.boxes[:, 2:])
        intersections = (bottom_right - top_left).clip(min=0).prod(2)
        unions = self.areas[:, None] + others.areas - intersections
        has_same_label = self.labels[:, None] == others.labels
        return ((intersections >= MIN_IOU * unions) & has_same_label).any(1)


class Detector(Task):
    """A DETR model. Its predictions are `Detections`.

    Args:
        config: The model's `config.json`, in the format of Transformers.
        weights: Its arrays by name.
        shorter_side: Images are resized so that their shorter side has this length.
    """

    def __init__(
        self,
        config: dict[str, Any],
        weights: dict[str, np.ndarray],
        shorter_side: int = DEFAULT_SHORTER_SIDE,
    ):
        self.shorter_side, self.model_width = shorter_side, config["d_model"]
        self.session = OnnxSession(_build_detr(config, weights).SerializeToString())

    def look(self, picture: Image.Image) -> View:
        """Rasterize the detected boxes. Small objects need more detail, and get more weight."""
        detections = self.answer(picture)
        important = detections.filter_by_score(MIN_IMPORTANT_SCORE)
        weights = important.scores / important.areas.clip(min=0.01) ** 0.5
        return View.from_regions(rasterize_boxes(important.boxes, weights), detections)

    def answer(self, picture: Image.Image) -> Detections:
        """Return one detection for each object query."""
        resized = picture.resize(self.seen_size(picture.size), Image.Resampling.BILINEAR)
        column_count, row_count = (math.ceil(side / BACKBONE_STRIDE) for side in resized.size)
        inputs = {
            "pixels": normalize_pixels(resized),
            "positions": _compute_position_encodings(row_count, column_count, self.model_width),
        }
        probabilities, boxes = self.session.run(None, inputs)
        probabilities = probabilities[:, :-1]  # the last class is "no object"
        centers, sizes = np.split(boxes, 2, 1)
        corners = np.c_[centers - sizes / 2, centers + sizes / 2]
        return Detections(probabilities.argmax(1), probabilities.max(1), corners)

    def lead(self, original: Detections, answer: Detections) -> float:
        """Return 1 if all confident detections match, and `accuracy - 1` otherwise."""
        accuracy = self.accuracy(original, answer)
        return 1 if accuracy == 1 else accuracy - 1

    def accuracy(self, original: Detections, answer: Detections) -> float:
        """Return the fraction of confident detections in either image that the other matches."""
        is_matched = np.concatenate(
            [
                first.filter_by_score(MIN_CONFIDENT_SCORE).find_matches(
                    second.filter_by_score(MIN_MATCHING_SCORE)
                )
                for first, second in ((original, answer), (answer, original))
            ]
        )
        return float(is_matched.mean()) if len(is_matched) else 1

    def seen_size(self, size: ImageSize) -> ImageSize:
        """Scale the shorter side to `shorter_side`, within the limit on the longer side."""
        return scale_size(size, self.shorter_side * min(1 / min(size), MAX_SIDE_RATIO / max(size)))


def _compute_position_encodings(row_count: int, column_count: int, width: int) -> np.ndarray:
    """Return sinusoidal encodings, [cell, width]: of each cell's row, then of its column."""
    frequencies = math.tau / 10_000 ** (np.arange(width // 2) // 2 / (width // 4))
    phases = np.arange(width // 2) % 2 * math.pi / 2
    grid_shape = row_count, column_count
    positions = (np.indices(grid_shape).reshape(2, -1).T + 1) / grid_shape
    encodings = np.sin(positions[..., None] * frequencies + phases)
    return encodings.reshape(-1, width).astype(np.float32)


def _build_detr(config: dict[str, Any], weights: dict[str, np.ndarray]) -> onnx.ModelProto:
    builder = OnnxGraphEditor(weights)
    add_node, add_linear = builder.add_node, builder.add_linear
    width, head_count = config["d_model"], config["encoder_attention_heads"]

    def add_layer_norm(x: str, name: str) -> str:
        return add_node("LayerNormalization", x, *builder.get_weight_and_bias(name))

    def add_head_projection(x: str, name: str, axis_order: list[int]) -> str:
        heads = add_node("Reshape", add_linear(x, name), np.array([0, head_count, -1]))
        return add_node("Transpose", heads, perm=axis_order)

    def add_attention(x: str, name: str, query: str, key: str, value: str) -> str:
        query = add_head_projection(query, f"{name}.q_proj", [1, 0, 2])
        key = add_head_projection(key, f"{name}.k_proj", [1, 2, 0])
        value = add_head_projection(value, f"{name}.v_proj", [1, 0, 2])
        query = add_node("Mul", query, np.array((width / head_count) ** -0.5, np.float32))
        heads = add_node("MatMul", add_node("Softmax", add_node("MatMul", query, key)), value)
        merged = add_node("Flatten", add_node("Transpose", heads, perm=[1, 0, 2]))
        residual = add_linear(merged, f"{name}.out_proj")
        return add_layer_norm(add_node("Add", x, residual), f"{name}_layer_norm")

    def add_feed_forward(x: str, name: str) -> str:
        residual = add_linear(add_node("Relu", add_linear(x, f"{name}.fc1")), f"{name}.fc2")
        return add_layer_norm(add_node("Add", x, residual), f"{name}.final_layer_norm")

    tokens = builder.add_resnet("pixels", "model.backbone.conv_encoder.model.")
    tokens = add_node("Conv", tokens, *builder.get_weight_and_bias("model.input_projection"))
    tokens = add_node("Transpose", add_node("Reshape", tokens, np.array([width, -1])))
    for layer_index in range(config["encoder_layers"]):
        name = f"model.encoder.layers.{layer_index}"
        positioned = add_node("Add", tokens, "positions")
        tokens = add_attention(tokens, f"{name}.self_attn", positioned, positioned, tokens)
        tokens = add_feed_forward(tokens, name)

    queries = weights["model.query_position_embeddings.weight"]
    keys = add_node("Add", tokens, "positions")
    x = add_node("Identity", np.zeros_like(queries))
    for layer_index in range(config["decoder_layers"]):
        name = f"model.decoder.layers.{layer_index}"
        positioned = add_node("Add", x, queries)
        x = add_attention(x, f"{name}.self_attn", positioned, positioned, x)
        x = add_attention(x, f"{name}.encoder_attn", add_node("Add", x, queries), keys, tokens)
        x = add_feed_forward(x, name)

    boxes = x = add_layer_norm(x, "model.decoder.layernorm")
    for layer_index, activation in enumerate(("Relu", "Relu", "Sigmoid")):
        boxes = add_node(activation, add_linear(boxes, f"bbox_predictor.layers.{layer_index}"))
    probabilities = add_node("Softmax", add_linear(x, "class_labels_classifier"))
    input_shapes = {"pixels": [1, 3, None, None], "positions": [None, width]}
    return builder.build_model(input_shapes, probabilities, boxes)
