"""Building ONNX graphs from pretrained weights. On a CPU, ONNX Runtime is twice as fast as JAX."""

from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state

BATCH_NORM_EPSILON = 1e-5
# ONNX Runtime's exceptions have no common base class.
ONNX_RUNTIME_ERRORS = tuple(
    value
    for value in vars(onnxruntime_pybind11_state).values()
    if isinstance(value, type) and issubclass(value, Exception)
)


class OnnxSession:
    """A picklable inference session. It uses one thread, since images run in parallel."""

    def __init__(self, serialized_model: bytes):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # fatal errors only
        session = onnxruntime.InferenceSession(serialized_model, options, ["CPUExecutionProvider"])
        self.serialized_model = serialized_model
        self.run, self.get_inputs = session.run, session.get_inputs

    def __reduce__(self) -> Any:
        return OnnxSession, (self.serialized_model,)


class OnnxGraphEditor:
    """Appends nodes to a model in place, which avoids copies of the weights.

    The `add_*` methods take and return the names of tensors.

    Args:
        weights: Arrays by their PyTorch names. `build_model` clears this dict.
    """

    def __init__(self, weights: dict[str, np.ndarray]):
        self.weights = weights
        self._model = helper.make_model(
            onnx.GraphProto(name="task"), opset_imports=[helper.make_opsetid("", 17)], ir_version=8
        )
        self._graph = self._model.graph

    def add_node(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        """Add an ONNX operator with one output. Array inputs become constants."""
        input_names = [
            value if isinstance(value, str) else self._add_constant(value) for value in inputs
        ]
        output_name = f"n{len(self._graph.node)}"
        self._graph.node.append(
            helper.make_node(operator, input_names, [output_name], **attributes)
        )
        return output_name

    def get_weight_and_bias(self, layer_name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the two parameter arrays of a layer."""
        return self.weights[f"{layer_name}.weight"], self.weights[f"{layer_name}.bias"]

    def add_linear(self, x: str, layer_name: str) -> str:
        """Add a fully connected layer."""
        return self.add_node("Gemm", x, *self.get_weight_and_bias(layer_name), transB=1)

    def add_resnet(self, x: str, prefix: str = "") -> str:
        """Add the backbone of a plain ResNet (arXiv 1512.03385), with timm's layer names."""
        x = self._add_normalized_convolution(x, f"{prefix}conv1", f"{prefix}bn1", stride=2)
        x = self.add_node("Relu", x)
        x = self.add_node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for stage in range(1, 5):
            block_index = 0
            while f"{prefix}layer{stage}.{block_index}.conv1.weight" in self.weights:
                stride = 2 if stage > 1 and block_index == 0 else 1
                x = self._add_residual_block(x, f"{prefix}layer{stage}.{block_index}", stride)
                block_index += 1
        return x

    def build_model(
        self, input_shapes: dict[str, list[Any]], *output_names: str
    ) -> onnx.ModelProto:
        """Declare the float32 inputs and outputs, release `weights`, and return the model."""
        dtype = onnx.TensorProto.FLOAT
        for name, shape in input_shapes.items():
            self._graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
        for name in output_names:
            self._graph.output.append(helper.make_tensor_value_info(name, dtype, None))
        self.weights.clear()
        return self._model

    def _add_residual_block(self, x: str, name: str, stride: int) -> str:
        depth = 3 if f"{name}.conv3.weight" in self.weights else 2
        residual = x
        for i in range(1, depth + 1):
            residual = self._add_normalized_convolution(
                residual, f"{name}.conv{i}", f"{name}.bn{i}", stride if i == depth - 1 else 1
            )
            if i < depth:
                residual = self.add_node("Relu", residual)
        if f"{name}.downsample.0.weight" in self.weights:
            x = self._add_normalized_convolution(
                x, f"{name}.downsample.0", f"{name}.downsample.1", stride
            )
        return self.add_node("Relu", self.add_node("Add", residual, x))

    def _add_normalized_convolution(
        self, x: str, convolution_name: str, norm_name: str, stride: int
    ) -> str:
        """Add a convolution with its batch normalization folded in."""
        kernel = self.weights[f"{convolution_name}.weight"]
        scale, bias = self.get_weight_and_bias(norm_name)
        scale = scale / np.sqrt(self.weights[f"{norm_name}.running_var"] + BATCH_NORM_EPSILON)
        bias = bias - scale * self.weights[f"{norm_name}.running_mean"]
        kernel = kernel * scale[:, None, None, None]
        pads = [kernel.shape[2] // 2] * 4
        return self.add_node("Conv", x, kernel, bias, strides=[stride] * 2, pads=pads)

    def _add_constant(self, array: np.ndarray) -> str:
        name = f"c{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name
