"""Image classification as the task, with a class activation map as the importance."""

import re
from fractions import Fraction
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from PIL import Image

from rollick.errors import Error
from rollick.problems.codec.onnx_graph import OnnxGraphEditor, OnnxSession
from rollick.problems.codec.task import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    ImageSize,
    Task,
    View,
    normalize_pixels,
)

DEFAULT_INPUT_SIDE = 224
MAX_INPUT_SIDE = 4096
IMPORTANCE_MAP_SIDE = 56
OCCLUSION_GRID_SIDE = 5
# Operators that may surround the linear head without changing its class activation map.
_PASS_THROUGH_OPERATORS = (
    "Softmax", "LogSoftmax", "Sigmoid", "Add", "Flatten", "Reshape", "Squeeze", "Identity",
    "Dropout",
)  # fmt: skip
_POOLING_OPERATORS = "GlobalAveragePool", "ReduceMean"


class Classifier(Task):
    """An ONNX image classifier. Its predictions are log-probabilities, [class].

    The importance is Grad-CAM (arXiv 1610.02391) if the model ends in global average pooling and
    one linear layer, and occlusion sensitivity (arXiv 1311.2901) otherwise.

    Args:
        model: Takes a batch of one float32 image. It is modified in place.
        mean: Subtracted from pixels in [0, 1]; a scalar or one value for each channel.
        std: Divides the pixels after `mean` is subtracted.
        crop_fraction: The model's input is a center crop of this fraction of the shorter side.
            If None, the whole image is stretched to the input size.
        side: The input side, for a model that accepts any size.

    Raises:
        Error: If the model's inputs or outputs are not those of an image classifier.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        mean: Any = IMAGENET_MEAN,
        std: Any = IMAGENET_STD,
        crop_fraction: float | None = None,
        side: int = DEFAULT_INPUT_SIDE,
    ):
        self.mean, self.std, self.crop_fraction = mean, std, crop_fraction
        _select_score_output(model.graph)
        ends_in_sigmoid = any(
            node.op_type == "Sigmoid" and model.graph.output[0].name in node.output
            for node in model.graph.node
        )
        head = _find_linear_head(model.graph)
        if head:
            feature_map_name, head_weights = head
            model.graph.output.append(onnx.ValueInfoProto(name=feature_map_name))
        self.session = OnnxSession(model.SerializeToString())
        self._read_input_spec(side)

        # Shapes may be symbolic, so a black image is run to find them.
        scores, *feature_maps = self._run_model(
            self._preprocess_image(Image.new("RGB", self.input_size))
        )
        if np.squeeze(scores).ndim > 1:
            raise Error(f"its output has shape {scores.shape}, not one score for each class.")
        sums_to_one = scores.size > 1 and scores.min() >= 0 and abs(scores.sum() - 1) < 1e-3
        self.outputs_probabilities = ends_in_sigmoid or sums_to_one

        self.head_weights: np.ndarray | None = None  # [class, feature], if Grad-CAM applies
        if head and feature_maps[0].ndim == 4:
            class_count, feature_count = len(head_weights), head_weights.shape[-1]
            if class_count == scores.size and feature_count in feature_maps[0].shape[1::2]:
                is_binary = scores.size == 1
                self.head_weights = (
                    np.vstack([-head_weights, head_weights]) if is_binary else head_weights
                )

    @classmethod
    def from_timm(cls, config: dict[str, Any], weights: dict[str, np.ndarray]) -> "Classifier":
        """Create a classifier from the `config.json` and the weights of a plain timm ResNet."""
        builder, preprocessing = OnnxGraphEditor(weights), config["pretrained_cfg"]
        pooled = builder.add_node("GlobalAveragePool", builder.add_resnet("pixels"))
        logits = builder.add_linear(builder.add_node("Flatten", pooled), "fc")
        model = builder.build_model({"pixels": [1, *preprocessing["input_size"]]}, logits)
        return cls(model, preprocessing["mean"], preprocessing["std"], preprocessing["crop_pct"])

    def look(self, picture: Image.Image) -> View:
        """Compute the importance for the top class."""
        pixels = self._preprocess_image(picture)
        scores, *feature_maps = self._run_model(pixels)
        log_probs = self._to_log_probs(scores)
        second_class, top_class = np.argsort(log_probs)[-2:]
        if self.head_weights is None:
            saliency = log_probs[top_class] - self._predict_occluded(pixels)[..., top_class]
        else:
            # After global average pooling, Grad-CAM's channel weights are the head's weights.
            feature_map = feature_maps[0][0]
            channel_axis = 0 if len(feature_map) == self.head_weights.shape[1] else 2
            saliency = np.tensordot(self.head_weights[top_class], feature_map, (0, channel_axis))
        return View(
            importance=self._pad_to_image(saliency, picture.size),
            certainty=log_probs[top_class] - log_probs[second_class],
            answer=log_probs,
        )

    def answer(self, picture: Image.Image) -> np.ndarray:
        """Return the log-probability of each class."""
        return self._predict_log_probs(self._preprocess_image(picture))

    def lead(self, original: np.ndarray, answer: np.ndarray) -> float:
        """Return the margin of the original top class over the best other class."""
        top_class = original.argmax()
        return float(answer[top_class] - np.delete(answer, top_class).max())

    def accuracy(self, original: np.ndarray, answer: np.ndarray) -> float:
        """Return 1 if the top class is unchanged, and 0 otherwise."""
        return float(original.argmax() == answer.argmax())

    def loss(self, original: np.ndarray, answer: np.ndarray) -> float:
        """Return the total variation distance between the two class distributions."""
        return float(abs(np.exp(original) - np.exp(answer)).sum() / 2)

    def seen_size(self, size: ImageSize) -> ImageSize:
        """Round as timm does, since a shift of half a pixel can change the prediction."""
        factor = max(
            Fraction(int(input_side / (self.crop_fraction or 1)), image_side)
            for input_side, image_side in zip(self.input_size, size, strict=True)
        )
        return int(size[0] * factor), int(size[1] * factor)

    def _read_input_spec(self, default_side: int) -> None:
        inputs = self.session.get_inputs()
        spec = inputs[0]
        shape = [size if isinstance(size, int) and size > 0 else None for size in spec.shape]
        is_image_batch = spec.type == "tensor(float)" and len(shape) == 4
        if len(inputs) > 1 or not is_image_batch or shape[0] not in (1, None):
            raise Error(
                "a classifier must have one input, a float32 batch of one image, but it has "
                f"{len(inputs)}, and the first is {spec.type} with shape {spec.shape}."
            )
        self.input_name = spec.name
        self.is_channels_last = shape[1] not in (1, 3) and shape[3] in (1, 3)
        if self.is_channels_last:
            _, height, width, channel_count = shape
        else:
            _, channel_count, height, width = shape
        self.input_size = width or default_side, height or default_side
        self.is_grayscale = channel_count == 1
        if channel_count not in (None, 1, 3) or max(self.input_size) > MAX_INPUT_SIDE:
            raise Error(
                f"its input has shape {spec.shape}, which is not an image with 1 or 3 channels "
                f"and sides of at most {MAX_INPUT_SIDE:,}."
            )

    def _preprocess_image(self, image: Image.Image) -> np.ndarray:
        """Resize, crop and normalize to [1, channel, row, column]."""
        width, height = self.input_size
        resized_size = self.seen_size(image.size) if self.crop_fraction else self.input_size
        left, top = round((resized_size[0] - width) / 2), round((resized_size[1] - height) / 2)
        # Resize only the crop: resizing all of a very elongated image could take gigabytes.
        corners = np.array([left, top, left + width, top + height])
        source_box = corners * np.tile(image.size, 2) / np.tile(resized_size, 2)
        crop = image.resize(self.input_size, Image.Resampling.BICUBIC, tuple(source_box))
        if self.is_grayscale:
            return normalize_pixels(crop.convert("L"), np.mean(self.mean), np.mean(self.std))
        return normalize_pixels(crop, self.mean, self.std)

    def _run_model(self, pixels: np.ndarray) -> list[np.ndarray]:
        """Return the scores, followed by the last feature map if the model has a linear head."""
        batch = np.moveaxis(pixels, 1, 3) if self.is_channels_last else pixels
        return self.session.run(None, {self.input_name: batch})

    def _to_log_probs(self, scores: np.ndarray) -> np.ndarray:
        scores = scores.ravel().astype(float)
        if len(scores) == 1:  # a binary classifier: prepend the score of the negative class
            scores = np.r_[1 - scores if self.outputs_probabilities else 0, scores]
        logits = np.log(scores.clip(min=1e-30)) if self.outputs_probabilities else scores
        return logits - np.logaddexp.reduce(logits)

    def _predict_log_probs(self, pixels: np.ndarray) -> np.ndarray:
        return self._to_log_probs(self._run_model(pixels)[0])

    def _predict_occluded(self, pixels: np.ndarray) -> np.ndarray:
        """Return log-probabilities, [row, column, class], with each cell set to the mean color."""
        row_edges, column_edges = (
            np.linspace(0, side, OCCLUSION_GRID_SIDE + 1, dtype=int) for side in pixels.shape[2:]
        )
        mean_color = pixels.mean((2, 3), keepdims=True)
        log_probs = []
        for row, column in np.ndindex(OCCLUSION_GRID_SIDE, OCCLUSION_GRID_SIDE):
            top, bottom = row_edges[row : row + 2]
            left, right = column_edges[column : column + 2]
            occluded = pixels.copy()
            occluded[..., top:bottom, left:right] = mean_color
            log_probs.append(self._predict_log_probs(occluded))
        return np.reshape(log_probs, (OCCLUSION_GRID_SIDE, OCCLUSION_GRID_SIDE, -1))

    def _pad_to_image(self, saliency: np.ndarray, size: ImageSize) -> np.ndarray:
        """Extend a map of the center crop to the whole image, with zeros outside the crop."""
        fractions = (
            np.divide(self.input_size, self.seen_size(size)) if self.crop_fraction else (1, 1)
        )
        x_margin, y_margin = (
            int((1 - fraction) / 2 * IMPORTANCE_MAP_SIDE) for fraction in fractions
        )
        width, height = (max(1, IMPORTANCE_MAP_SIDE - 2 * side) for side in (x_margin, y_margin))
        crop_map = Image.fromarray(saliency.clip(min=0).astype(np.float32))
        crop_map = crop_map.resize((width, height), Image.Resampling.BILINEAR)
        return np.pad(np.asarray(crop_map), ((y_margin, y_margin), (x_margin, x_margin)))


def _select_score_output(graph: onnx.GraphProto) -> None:
    """Remove every output of `graph` except the class scores."""
    float_outputs = [
        output
        for output in graph.output
        if output.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    ]
    score_outputs = [
        output for output in float_outputs if re.search("(?i)logit|prob|score", output.name)
    ]
    if len(float_outputs) != 1 and not score_outputs:
        raise Error(
            f"it has {len(float_outputs)} float32 outputs, so the class scores are unknown. "
            "Output them in float32, with the name logits."
        )
    serialized_output = (score_outputs or float_outputs)[0].SerializeToString()
    del graph.output[:]
    graph.output.add().ParseFromString(serialized_output)


def _find_linear_head(graph: onnx.GraphProto) -> tuple[str, np.ndarray] | None:
    """Match pooling followed by one linear layer: return its input's name and [class, feature]."""
    producers = {name: node for node in graph.node for name in node.output}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    tensor_name, weights = graph.output[0].name, None
    for _ in graph.node:  # bounds the traversal, in case the graph has a cycle
        if (node := producers.get(tensor_name)) is None:
            break
        if node.op_type in _POOLING_OPERATORS and weights is not None:
            return node.input[0], weights
        if node.op_type in ("Gemm", "MatMul") and weights is None and node.input[1] in constants:
            weights = numpy_helper.to_array(constants[node.input[1]])
            if not any(attribute.name == "transB" and attribute.i for attribute in node.attribute):
                weights = weights.T
        elif node.op_type not in _PASS_THROUGH_OPERATORS:
            break
        tensor_name = next((name for name in node.input if name not in constants), "")
    return None
