"""Translates a jaxpr to ONNX nodes. Only the primitives that policies use are supported.

Shapes are static, except for one symbolic batch size. Empty arrays are omitted, because ONNX
runtimes handle them inconsistently.
"""

import itertools
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.extend import core
from onnx import NodeProto, TensorProto, helper, numpy_helper

from rollick.errors import Error
from rollick.networks.encoders.traced import CALL_PRIMITIVES

OPSET = 18

_ELEMENTWISE_OPERATORS = {
    "add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "neg": "Neg", "max": "Max",
    "min": "Min", "exp": "Exp", "log": "Log", "sinh": "Sinh", "tanh": "Tanh", "round": "Round",
    "logistic": "Sigmoid", "lt": "Less", "stop_gradient": "Identity", "copy": "Identity",
    "abs": "Abs", "cos": "Cos", "sin": "Sin", "sqrt": "Sqrt", "erf": "Erf", "pow": "Pow",
    "eq": "Equal", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual",
}  # fmt: skip
_REDUCTION_OPERATORS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax"}


def to_onnx_dtype(dtype: Any) -> int:
    """Return the `TensorProto` element type of a NumPy dtype."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class OnnxGraphBuilder:
    """Accumulates nodes and constants. Methods take and return the names of ONNX values.

    Args:
        first_input_name: The graph input whose leading axis gives the batch size at run time.
        batch_size: The symbolic dimension that represents the batch size in the jaxpr.
    """

    def __init__(self, first_input_name: str, batch_size: Any):
        self.batch_size = batch_size
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._unused_names = (f"/{index}" for index in itertools.count())
        self._batch_size_name = self.add_node("Shape", first_input_name, end=1)

    def add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Add a node with one output, and return the name of that output."""
        name = next(self._unused_names)
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def add_constant(self, value: Any, dtype: Any = np.int64) -> str:
        """Add an initializer, and return its name."""
        name = next(self._unused_names)
        self.constants.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def add_shape(self, sizes: Sequence[Any]) -> str:
        """Add an int64 vector of `sizes`, which are integers or multiples of the batch size."""
        if all(isinstance(size, int) for size in sizes):
            return self.add_constant(sizes)
        size_names = []
        for size in sizes:
            if isinstance(size, int):
                size_names.append(self.add_constant([size]))
            else:
                multiple = self.add_constant([size // self.batch_size])
                size_names.append(self.add_node("Mul", self._batch_size_name, multiple))
        return self.add_node("Concat", *size_names, axis=0)

    def add_jaxpr(self, closed_jaxpr: core.ClosedJaxpr, inputs: Sequence[str]) -> list[str]:
        """Inline `closed_jaxpr`, and return the names of its outputs: "" for an empty array.

        Raises:
            Error: If a primitive has no translation.
        """
        jaxpr = closed_jaxpr.jaxpr
        name_by_variable = dict(zip(jaxpr.invars, inputs, strict=True))
        for variable, value in zip(jaxpr.constvars, closed_jaxpr.consts, strict=True):
            name_by_variable[variable] = self.add_constant(value, variable.aval.dtype)

        def resolve_name(atom: Any) -> str:
            dtype = atom.aval.dtype
            if isinstance(atom, core.Literal):
                return self.add_constant(atom.val, dtype)
            return name_by_variable[atom]

        for equation in jaxpr.eqns:
            results = self._add_equation(equation, [*map(resolve_name, equation.invars)])
            name_by_variable.update(zip(equation.outvars, results, strict=True))
        return [resolve_name(atom) for atom in jaxpr.outvars]

    def find_dependencies(
        self, outputs: Sequence[str]
    ) -> tuple[list[NodeProto], list[TensorProto]]:
        """Return the nodes and constants that `outputs` depend on, in topological order."""
        live_names, live_nodes = set(outputs), []
        for node in reversed(self.nodes):
            if live_names.intersection(node.output):
                live_names.update(node.input)
                live_nodes.append(node)
        live_constants = [constant for constant in self.constants if constant.name in live_names]
        return live_nodes[::-1], live_constants

    def _add_equation(self, equation: Any, inputs: list[str]) -> list[str]:
        """Handle calls, multiple results and empty arrays."""
        primitive, params = equation.primitive.name, equation.params
        if primitive in CALL_PRIMITIVES:
            return self.add_jaxpr(params[CALL_PRIMITIVES[primitive]], inputs)
        if primitive == "split":
            offsets = itertools.pairwise([0, *itertools.accumulate(params["sizes"])])
            slices = (([start], [stop], [params["axis"]]) for start, stop in offsets)
            return [
                self.add_node("Slice", inputs[0], *map(self.add_constant, slice_arguments))
                for slice_arguments in slices
            ]
        result = equation.outvars[0].aval
        empty_flags = [_is_empty(operand.aval) for operand in equation.invars]
        if primitive == "concatenate":
            inputs = [
                name for name, is_empty in zip(inputs, empty_flags, strict=True) if not is_empty
            ]
        if _is_empty(result):
            return [""]
        if primitive in ("dot_general", "reduce_sum") and any(empty_flags):
            zero = self.add_constant(0, result.dtype)
            return [self.add_node("Expand", zero, self.add_shape(result.shape))]
        return [self._add_primitive(equation, inputs)]

    def _add_primitive(self, equation: Any, inputs: list[str]) -> str:
        primitive, params = equation.primitive.name, equation.params
        result = equation.outvars[0].aval
        add_node, add_constant = self.add_node, self.add_constant
        if primitive in _ELEMENTWISE_OPERATORS:
            return add_node(_ELEMENTWISE_OPERATORS[primitive], *inputs)
        if primitive in _REDUCTION_OPERATORS:
            axes = add_constant(params["axes"])
            return add_node(_REDUCTION_OPERATORS[primitive], inputs[0], axes, keepdims=0)
        match primitive:
            case "ne":
                return add_node("Not", add_node("Equal", *inputs))
            case "square":
                return add_node("Mul", *inputs, *inputs)
            case "integer_pow":
                return add_node("Pow", *inputs, add_constant(params["y"], result.dtype))
            case "log1p":
                return add_node("Log", add_node("Add", *inputs, add_constant(1, result.dtype)))
            case "expm1":
                return add_node("Sub", add_node("Exp", *inputs), add_constant(1, result.dtype))
            case "erfc":
                return add_node("Sub", add_constant(1, result.dtype), add_node("Erf", *inputs))
            case "transpose":
                return add_node("Transpose", *inputs, perm=params["permutation"])
            case "slice":
                starts = add_constant(params["start_indices"])
                stops = self.add_shape(params["limit_indices"])
                strides = add_constant(params["strides"] or [1] * result.ndim)
                return add_node(
                    "Slice", *inputs, starts, stops, add_constant(range(result.ndim)), strides
                )
            case "pad":
                before, after, _ = zip(*params["padding_config"], strict=True)
                return add_node("Pad", inputs[0], add_constant(before + after), inputs[1])
            case "rsqrt":
                return add_node("Reciprocal", add_node("Sqrt", *inputs))
            case "convert_element_type":
                return add_node("Cast", *inputs, to=to_onnx_dtype(result.dtype))
            case "select_n":
                return add_node("Where", inputs[0], inputs[2], inputs[1])
            case "concatenate":
                return add_node("Concat", *inputs, axis=params["dimension"])
            case "reshape" | "squeeze":
                if primitive == "reshape" and params["dimensions"]:
                    inputs = [add_node("Transpose", *inputs, perm=params["dimensions"])]
                return add_node("Reshape", *inputs, self.add_shape(result.shape), allowzero=1)
            case "broadcast_in_dim":
                new_axes = sorted(set(range(result.ndim)) - set(params["broadcast_dimensions"]))
                aligned = (
                    add_node("Unsqueeze", *inputs, add_constant(new_axes))
                    if new_axes
                    else inputs[0]
                )
                return add_node("Expand", aligned, self.add_shape(result.shape))
            case "argmax":
                index = add_node("ArgMax", *inputs, axis=params["axes"][0], keepdims=0)
                return add_node("Cast", index, to=to_onnx_dtype(result.dtype))
            case "dot_general" if params["dimension_numbers"] == (((1,), (0,)), ((), ())):
                return add_node("MatMul", *inputs)
            case "dot_general":
                ranks = (operand.aval.ndim for operand in equation.invars)
                return add_node(
                    "Einsum", *inputs, equation=_format_einsum(*ranks, *params["dimension_numbers"])
                )
            case "gather" if equation.invars[1].aval.ndim == 1:  # a slice with a symbolic size
                slice_axes = params["dimension_numbers"].start_index_map
                starts = add_node("Cast", inputs[1], to=TensorProto.INT64)
                stops = add_node(
                    "Add",
                    starts,
                    self.add_shape([params["slice_sizes"][axis] for axis in slice_axes]),
                )
                return add_node("Slice", inputs[0], starts, stops, add_constant(slice_axes))
            case "gather" if params["dimension_numbers"].start_index_map == (0,):  # an embedding
                return add_node(
                    "GatherND", inputs[0], add_node("Cast", inputs[1], to=TensorProto.INT64)
                )
        raise Error(f"The operation {primitive} has no ONNX translation. Remove it from the torso.")


def _format_einsum(left_rank: int, right_rank: int, contracted_axes: Any, batch_axes: Any) -> str:
    """Return the einsum equation of a `dot_general`. Axes are given as (left, right) pairs."""
    left = string.ascii_lowercase[:left_rank]
    right = list(string.ascii_lowercase[left_rank : left_rank + right_rank])
    for left_axes, right_axes in contracted_axes, batch_axes:
        for left_axis, right_axis in zip(left_axes, right_axes, strict=True):
            right[right_axis] = left[left_axis]
    batch_labels = [left[axis] for axis in batch_axes[0]]
    free_labels = [label for label in (*left, *right) if (label in left) != (label in right)]
    return f"{left},{''.join(right)}->{''.join(batch_labels + free_labels)}"


def _is_empty(value: Any) -> bool:
    return any(isinstance(size, int) and size == 0 for size in value.shape)
