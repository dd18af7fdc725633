"""Exports a policy to ONNX by tracing the same code that `Policy.act` runs."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from rollick.errors import Error, require_extra
from rollick.files import (
    read_file_prefix,
    validate_output,
    validate_output_suffix,
    write_atomically,
)
from rollick.policy import Policy, resolve_policy
from rollick.spaces.layout import SpaceLeaf, get_space_leaves
from rollick.spaces.task_spec import TaskSpec

with require_extra("onnx"):
    from onnx import ModelProto, TensorProto, ValueInfoProto, helper

    from rollick.deploy.translation import OPSET, OnnxGraphBuilder, to_onnx_dtype

IR_VERSION = 8  # the oldest that supports OPSET, so that old runtimes load the model
PRODUCER_NAME = "rollick"
MAX_WEIGHT_BYTES = 2**31 - 2**24  # an ONNX file is one protocol buffer, of at most 2 GiB


def export(
    policy: Policy | str | os.PathLike[str], path: str | os.PathLike[str], *, replace: bool = False
) -> ModelProto:
    """Write an ONNX model that maps a batch of raw observations to actions.

    Needs the extra `onnx`.

    Args:
        policy: A policy, a policy file or a run directory.
        path: The file to write. Its name must end in .onnx.
        replace: Whether to replace an existing file that differs from the new model.

    Returns:
        The model that was written.

    Raises:
        Error: If the policy exceeds 2 GiB or has no ONNX translation, or the write fails.
    """
    path = validate_output_suffix(path, ".onnx")
    get_model = functools.cache(lambda: convert_policy_to_onnx(resolve_policy(policy)))

    def is_identical(path: Path) -> bool:
        return is_exported_model(path) and path.read_bytes() == get_model().SerializeToString()

    validate_output(path, replace=replace, inputs=[policy], is_regenerated=is_identical)
    write_atomically(path, get_model().SerializeToString())
    return get_model()


def is_exported_model(path: Path) -> bool:
    """Return whether the file `path` starts like an ONNX model that rollick generated."""
    prefix = ModelProto(ir_version=IR_VERSION, producer_name=PRODUCER_NAME).SerializeToString()
    return read_file_prefix(path, len(prefix)) == prefix


def format_value_info(value_info: ValueInfoProto) -> str:
    """Format an input or output of a model, as in `mask: bool[batch, 9]`."""
    tensor_type = value_info.type.tensor_type
    sizes = ", ".join(size.dim_param or str(size.dim_value) for size in tensor_type.shape.dim)
    return f"{value_info.name}: {helper.tensor_dtype_to_np_dtype(tensor_type.elem_type)}[{sizes}]"


def convert_policy_to_onnx(policy: Policy) -> ModelProto:
    """Return the model that `export` writes, with an input or output for each leaf of a space."""
    obs_codec, action_codec = policy.data.obs_codec, policy.data.action_codec
    task = policy.data.model.tasks[0]
    actor_weights = [member.weights.actor_weights for member in policy.data.all_members]
    if sum(leaf.nbytes for leaf in jax.tree.leaves(actor_weights)) > MAX_WEIGHT_BYTES:
        raise Error("The policy is over ONNX's limit of 2 GiB. Train a smaller one.")
    inputs = get_space_leaves(obs_codec.space, "observation")
    outputs = get_space_leaves(action_codec.space, "action")
    compiled_act = policy.compiled_act  # outside the trace, because it transfers the weights

    if policy.needs_mask:
        inputs.append(_create_leaf("mask", (sum(task.discrete_action_sizes),), bool))
    if policy.memory_size:
        inputs.append(_create_leaf("memory", (policy.memory_size,), np.float32))
        outputs.append(_create_leaf("next_memory", (policy.memory_size,), np.float32))

    def compute_outputs(noise: Any, *input_values: Any) -> list[Any]:
        value_by_name = {leaf.name: value for leaf, value in zip(inputs, input_values, strict=True)}
        rows = obs_codec.encode_leaf_batches(value_by_name, jnp)
        flat_mask = value_by_name.get("mask", policy.get_observation_mask(rows))
        action_mask = None if flat_mask is None else action_codec.split_mask(flat_mask)
        packed_output = compiled_act(rows, noise, action_mask, value_by_name.get("memory"))
        actions, next_state = policy.split(packed_output)
        return action_codec.decode_leaves(actions) + ([] if next_state is None else [next_state])

    (batch_size,) = jax.export.symbolic_shape("batch")
    with jax.disable_jit(), jax.enable_x64():  # actions are scaled in float64
        closed_jaxpr = jax.make_jaxpr(compute_outputs)(
            jax.ShapeDtypeStruct((batch_size, task.noise_size), np.float32),
            *(jax.ShapeDtypeStruct((batch_size, *leaf.shape), leaf.space.dtype) for leaf in inputs),
        )
    builder = OnnxGraphBuilder(inputs[0].name, batch_size)
    noise = _add_action_noise(builder, task, policy.stochastic)
    result_names = builder.add_jaxpr(closed_jaxpr, [noise, *(leaf.name for leaf in inputs)])
    return _build_model("policy", builder, inputs, outputs, result_names)


def convert_function_to_onnx(
    function: Callable[..., dict[str, Any]], example: np.ndarray
) -> ModelProto:
    """Convert a JAX function to an ONNX model with one input, named `inputs`.

    Args:
        function: Maps one batch to a dict of batches, whose keys name the model's outputs.
        example: An input batch. Only its dtype and its shape after the batch axis are used.
    """
    (batch_size,) = jax.export.symbolic_shape("batch")
    with jax.disable_jit():
        input_shape = jax.ShapeDtypeStruct((batch_size, *example.shape[1:]), example.dtype)
        closed_jaxpr, output_shapes = jax.make_jaxpr(function, return_shape=True)(input_shape)
    inputs = [_create_leaf("inputs", example.shape[1:], example.dtype)]
    outputs = [
        _create_leaf(name, output.shape[1:], output.dtype)
        for name, output in sorted(output_shapes.items())
    ]
    builder = OnnxGraphBuilder("inputs", batch_size)
    result_names = builder.add_jaxpr(closed_jaxpr, ["inputs"])
    return _build_model("network", builder, inputs, outputs, result_names)


def _build_model(
    graph_name: str,
    builder: OnnxGraphBuilder,
    inputs: list[SpaceLeaf],
    outputs: list[SpaceLeaf],
    result_names: list[str],
) -> ModelProto:
    for leaf, result_name in zip(outputs, result_names, strict=True):
        if not result_name:  # the builder omits empty arrays
            empty_array = builder.add_constant([], leaf.space.dtype)
            shape = builder.add_shape((builder.batch_size, *leaf.shape))
            result_name = builder.add_node("Reshape", empty_array, shape, allowzero=1)
        builder.nodes.append(helper.make_node("Identity", [result_name], [leaf.name]))
    nodes, constants = builder.find_dependencies([leaf.name for leaf in outputs])
    graph = helper.make_graph(
        nodes, graph_name, _create_value_infos(inputs), _create_value_infos(outputs), constants
    )
    return helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name=PRODUCER_NAME,
    )


def _create_leaf(name: str, shape: tuple[int, ...], dtype: Any) -> SpaceLeaf:
    """Describe an input or output that belongs to no space. The bounds are unused."""
    space = spaces.Box(0, 1, shape, dtype)
    return SpaceLeaf(path=(), name=name, space=space, shape=space.shape, tuple_lengths=())


def _create_value_infos(leaves: list[SpaceLeaf]) -> list[ValueInfoProto]:
    return [
        helper.make_tensor_value_info(
            leaf.name, to_onnx_dtype(leaf.space.dtype), ["batch", *leaf.shape]
        )
        for leaf in leaves
    ]


def _add_action_noise(builder: OnnxGraphBuilder, task: TaskSpec, is_stochastic: bool) -> str:
    """The equivalent of `Policy.draw_action_noise`, using the ONNX runtime's generator."""

    def add_zeros(column_count: int) -> str:
        zero = builder.add_constant(0, np.float32)
        shape = builder.add_shape((builder.batch_size, column_count))
        return builder.add_node("Expand", zero, shape)

    if not is_stochastic:
        return add_zeros(task.noise_size)
    segments = []
    if task.is_action_bounded:
        segments.append(
            builder.add_node("RandomNormalLike", add_zeros(len(task.is_action_bounded)))
        )
    if task.discrete_action_sizes:
        noise = builder.add_node(
            "RandomUniformLike",
            add_zeros(task.logit_count),
            low=1e-20,
            high=1 - 1e-7,
            dtype=TensorProto.FLOAT,
        )
        for _ in range(2):  # Gumbel noise is -log(-log(uniform))
            noise = builder.add_node("Neg", builder.add_node("Log", noise))
        segments.append(noise)
    return builder.add_node("Concat", *segments, axis=1)
