"""A user's encoder (the `torso` setting), traced to a list of operations that a file can store.

The encoder is traced once, for a single observation. Only the primitives in `OPERATIONS` can be
stored or executed, and all shapes are checked by abstract evaluation before anything is computed.
"""

import functools
import json
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rollick.errors import Error
from rollick.networks.encoders.image import extract_patches
from rollick.types import Array

MAX_OPERATION_COUNT = 2000
MAX_KERNEL_ELEMENTS = 128  # spatial elements of a convolution kernel
MAX_COMPUTED_ELEMENTS = 2**24  # in the results of all operations, for one observation
_DTYPES = "float32", "int32", "bool"
# For each primitive that calls a function, the parameter that contains the function's jaxpr.
CALL_PRIMITIVES = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}

# The primitive's name, the indices of its operands, and its parameters.
TracedOperation = tuple[str, tuple[int, ...], tuple[Any, ...]]


def _apply_convolution(
    inputs: Array,
    kernel: Array,
    strides: Any,
    padding: Any,
    input_dilation: Any,
    kernel_dilation: Any,
    dimension_numbers: Any,
    group_count: int,
) -> Array:
    """`lax.conv_general_dilated` as a matrix product, with size limits."""
    input_order, kernel_order, output_order = (
        [axes[0], *axes[2:], axes[1]] for axes in dimension_numbers
    )  # channels last
    inputs, kernel = inputs.transpose(input_order), kernel.transpose(kernel_order)
    kernel_shape = kernel.shape[1:-1]
    is_grouped_or_dilated = max(group_count, *input_dilation, *kernel_dilation) > 1
    if is_grouped_or_dilated or math.prod(kernel_shape) > MAX_KERNEL_ELEMENTS:
        raise Error(
            f"A convolution in the torso can have at most {MAX_KERNEL_ELEMENTS} spatial kernel "
            "elements, and no groups or dilation."
        )
    padded_sides = [
        side + sum(pads) for side, pads in zip(inputs.shape[1:-1], padding, strict=True)
    ]
    patch_element_count = len(inputs) * math.prod(padded_sides) * kernel[0].size
    if min(map(min, padding)) < 0 or patch_element_count > MAX_COMPUTED_ELEMENTS:
        raise Error(
            f"A convolution in the torso needs over {MAX_COMPUTED_ELEMENTS:,} intermediate values, "
            "or has negative padding."
        )
    patches = extract_patches(inputs, kernel_shape, strides, padding)
    outputs = jnp.matmul(patches, kernel.reshape(len(kernel), -1).T, precision="highest")
    return outputs.transpose(np.argsort(output_order))


def _concatenate_operands(*arguments: Any) -> Array:
    *operands, axis = arguments
    return lax.concatenate(operands, axis)


def _stack_operands(*arguments: Any) -> Array:
    *operands, axis = arguments
    return lax.concatenate([lax.expand_dims(operand, [axis]) for operand in operands], axis)


def _apply_dot_general(left: Array, right: Array, dimension_numbers: Any) -> Array:
    return lax.dot_general(left, right, dimension_numbers, "highest")


class _Primitive(NamedTuple):
    function: Callable[..., Any]
    parameter_names: tuple[str, ...] = ()  # passed positionally, after the operands


_PARAMETERLESS_PRIMITIVES = (
    "abs add cos div eq erf erfc exp expm1 ge gt le log log1p logistic lt max min mul ne neg pow "
    "rsqrt select_n sin sqrt square stop_gradient sub tanh"
)
OPERATIONS = {
    **{name: _Primitive(getattr(lax, name)) for name in _PARAMETERLESS_PRIMITIVES.split()},
    "broadcast_in_dim": _Primitive(lax.broadcast_in_dim, ("shape", "broadcast_dimensions")),
    "concatenate": _Primitive(_concatenate_operands, ("dimension",)),
    "conv_general_dilated": _Primitive(
        _apply_convolution,
        ("window_strides", "padding", "lhs_dilation", "rhs_dilation", "dimension_numbers",
         "feature_group_count"),
    ),
    "convert_element_type": _Primitive(lax.convert_element_type, ("new_dtype",)),
    "dot_general": _Primitive(_apply_dot_general, ("dimension_numbers",)),
    "integer_pow": _Primitive(lax.integer_pow, ("y",)),
    "reduce_max": _Primitive(lax.reduce_max, ("axes",)),
    "reduce_sum": _Primitive(lax.reduce_sum, ("axes",)),
    "reshape": _Primitive(lax.reshape, ("new_sizes", "dimensions")),
    "slice": _Primitive(lax.slice, ("start_indices", "limit_indices", "strides")),
    "split": _Primitive(lax.split, ("sizes", "axis")),
    "stack": _Primitive(_stack_operands, ("axis",)),
    "squeeze": _Primitive(lax.squeeze, ("dimensions",)),
    "transpose": _Primitive(lax.transpose, ("permutation",)),
}  # fmt: skip


class TracedEncoder(NamedTuple):
    """A straight-line program. Its values are indexed: the input, the weights, then each result."""

    input_size: int
    weight_shapes: tuple[tuple[int, ...], ...]
    operations: tuple[TracedOperation, ...]
    output_index: int

    @classmethod
    def from_json(cls, fields: Sequence[Any]) -> "TracedEncoder":
        """Build an encoder from the list of its fields, validated by `compute_output_size`."""
        encoder = cls(*_convert_lists_to_tuples(fields))
        compute_output_size(encoder)
        return encoder

    def __call__(self, weights: Sequence[Array], inputs: Array) -> Array:
        """Encode `inputs` [batch, input_size] as features [batch, output_size]."""
        return jax.vmap(lambda row: self.compute_values(row, weights)[self.output_index])(inputs)

    def compute_values(self, row: Array, weights: Sequence[Array]) -> list[Array]:
        """Run the program on one `row` [input_size], and return all values by index."""
        values = [row, *weights]
        for name, operand_indices, parameters in self.operations:
            if name == "constant":
                dtype, elements = parameters
                result = np.array(elements, _DTYPES[_DTYPES.index(dtype)])  # rejects other dtypes
            else:
                function = OPERATIONS[name].function
                result = function(*(values[index] for index in operand_indices), *parameters)
            values += result if name == "split" else [result]
        return values


@functools.lru_cache(maxsize=64)
def compute_output_size(encoder: TracedEncoder) -> int:
    """Validate `encoder` by abstract evaluation, and return its number of output features.

    Raises:
        Error: If it exceeds a size limit, or its output is not a non-empty float32 vector.
    """
    if len(encoder.operations) > MAX_OPERATION_COUNT:
        raise Error(
            f"The torso has {len(encoder.operations):,} operations, over the limit of "
            f"{MAX_OPERATION_COUNT:,}. Make it smaller."
        )
    row, *weights = (
        jax.ShapeDtypeStruct(shape, np.float32)
        for shape in ((encoder.input_size,), *encoder.weight_shapes)
    )
    values = jax.eval_shape(encoder.compute_values, row, weights)
    if sum(math.prod(value.shape) for value in values[1 + len(weights) :]) > MAX_COMPUTED_ELEMENTS:
        raise Error(
            f"The torso computes over {MAX_COMPUTED_ELEMENTS:,} values per observation. "
            "Make it smaller."
        )
    output = values[encoder.output_index]
    if output.ndim != 1 or output.dtype != np.float32 or not output.size:
        raise Error(
            f"The torso must return a vector of float32, not {output.dtype}{[*output.shape]}."
        )
    return output.size


def trace_encoder(
    create_module: Callable[..., Any], input_size: int, seed: int
) -> tuple[TracedEncoder, tuple[Array, ...]]:
    """Create a user's module and trace it.

    Args:
        create_module: A function of (input_size, key) that returns a callable pytree.
        input_size: The length of the vector that the module takes.
        seed: The seed of the JAX key.

    Returns:
        The encoder, and its initial weights: the float32 arrays of the module.

    Raises:
        Error: If the module raises, uses an unsupported primitive or exceeds a size limit.
    """
    try:
        leaves, structure = jax.tree.flatten(create_module(input_size, jax.random.key(seed)))
        weight_indices = [
            index for index, leaf in enumerate(leaves) if getattr(leaf, "dtype", None) == np.float32
        ]

        def apply_module(row: Array, *weights: Array) -> Array:
            weight_by_index = dict(zip(weight_indices, weights, strict=True))
            new_leaves = [weight_by_index.get(index, leaf) for index, leaf in enumerate(leaves)]
            return jax.tree.unflatten(structure, new_leaves)(row)

        weights = tuple(np.asarray(leaves[index]) for index in weight_indices)
        closed_jaxpr = jax.make_jaxpr(apply_module)(np.zeros(input_size, np.float32), *weights)
    except Exception as error:
        raise Error(
            f"The torso raised {type(error).__name__}: {error}\nPass a function of (inputs, key) "
            f"that returns a module, which takes one vector of length `inputs` (here {input_size})."
        ) from error
    recorder = _OperationRecorder(1 + len(weights))
    output_indices = recorder.record_jaxpr(closed_jaxpr, list(range(recorder.value_count)))
    if len(output_indices) != 1:
        raise Error(f"The torso must return one vector, not {len(output_indices)} arrays.")
    weight_shapes = [weight.shape for weight in weights]
    fields = input_size, weight_shapes, recorder.operations, output_indices[0]
    # The JSON round trip makes the encoder identical to one that is loaded from a file.
    json_fields = json.loads(json.dumps(fields, default=_serialize_parameter))
    return TracedEncoder.from_json(json_fields), weights


class _OperationRecorder:
    """Flattens a jaxpr into a list of operations, inlining function calls."""

    def __init__(self, value_count: int):
        self.value_count = value_count
        self.operations: list[Any] = []

    def record_jaxpr(self, closed_jaxpr: Any, input_indices: list[int]) -> list[int]:
        """Record the equations of `closed_jaxpr`, and return the indices of its outputs."""
        from jax.extend import core  # slow to import, and most runs have no traced encoder

        jaxpr = closed_jaxpr.jaxpr
        index_by_variable = dict(zip(jaxpr.invars, input_indices, strict=True))
        for variable, value in zip(jaxpr.constvars, closed_jaxpr.consts, strict=True):
            index_by_variable[variable] = self._record_constant(value, variable)

        def resolve_index(atom: Any) -> int:
            if isinstance(atom, core.Literal):
                return self._record_constant(atom.val, atom)
            return index_by_variable[atom]

        for equation in jaxpr.eqns:
            name, operand_indices = equation.primitive.name, [*map(resolve_index, equation.invars)]
            if name in CALL_PRIMITIVES:
                called_jaxpr = equation.params[CALL_PRIMITIVES[name]]
                result_indices = self.record_jaxpr(called_jaxpr, operand_indices)
            elif name in OPERATIONS:
                parameters = [equation.params[key] for key in OPERATIONS[name].parameter_names]
                operation = name, operand_indices, parameters
                result_indices = self._record_operation(operation, len(equation.outvars))
            else:
                raise Error(
                    f"The torso uses the operation {name!r}, which a policy file cannot store. "
                    f"The supported operations are: {', '.join(sorted(OPERATIONS))}."
                )
            index_by_variable.update(zip(equation.outvars, result_indices, strict=True))
        return [resolve_index(atom) for atom in jaxpr.outvars]

    def _record_constant(self, value: Any, atom: Any) -> int:
        parameters = [atom.aval.dtype, np.asarray(value).tolist()]
        return self._record_operation(("constant", [], parameters), 1)[0]

    def _record_operation(self, operation: Any, result_count: int) -> list[int]:
        self.operations.append(operation)
        self.value_count += result_count
        return list(range(self.value_count - result_count, self.value_count))


def _serialize_parameter(value: Any) -> Any:
    """Convert a NumPy integer or a dtype to JSON."""
    if isinstance(value, np.integer):
        return int(value)
    if str(value) not in _DTYPES:
        raise Error(f"The torso computes with {value}. Use only {', '.join(_DTYPES)}.")
    return str(value)


def _convert_lists_to_tuples(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_convert_lists_to_tuples, value))
    return value
