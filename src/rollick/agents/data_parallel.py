"""Data-parallel updates: each device computes on one shard of the batch."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from rollick.backend import compile_function
from rollick.errors import Error

MAX_LEARNERS = 1024


def set_cpu_device_count(count: int) -> None:
    """Ask JAX for at least `count` CPU devices. This has no effect after its first computation."""
    if max(1, jax.config.values["jax_num_cpu_devices"]) < count <= MAX_LEARNERS:
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", count)


def shard_update(update: Callable[..., Any], learner_count: int) -> Callable[..., Any]:
    """Compile `update` with axis 1 of its data sharded: a rollout's environments or a batch's rows.

    XLA inserts an all-reduce wherever `update` sums over that axis, for gradients and for
    statistics such as the advantages' variance. The result equals that of one device.

    Args:
        update: A function of (weights, learner, data).
        learner_count: The number of devices.

    Returns:
        The compiled function. It raises `Error` if axis 1 is not a multiple of `learner_count`.

    Raises:
        Error: If JAX has fewer than `learner_count` devices.
    """
    devices = jax.devices()
    if len(devices) < learner_count:
        raise Error(
            f"{learner_count} learners need as many devices, and JAX has {len(devices)}. On a CPU, "
            f"set JAX_NUM_CPU_DEVICES={learner_count} before JAX starts."
        )
    mesh = Mesh(devices[:learner_count], ("learners",))
    compiled = compile_function(update)

    def shard_array(array: Any) -> Any:
        if array.ndim > 1 and array.shape[1] % learner_count:
            raise Error(
                f"learners={learner_count} does not divide {array.shape[1]}, the number of "
                "parallel environments or batch rows. Change envs or batch_size."
            )
        axes = (None, "learners") if array.ndim > 1 else ()
        return jax.device_put(array, NamedSharding(mesh, PartitionSpec(*axes)))

    def run_update(weights: Any, learner: Any, data: Any) -> Any:
        return jax.device_get(compiled(weights, learner, jax.tree.map(shard_array, data)))

    return run_update
