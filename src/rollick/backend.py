"""Compiles functions with XLA options that suit small networks and a short start-up."""

import contextlib
import glob
import os
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata

# Dispatching a call to another thread costs more than a forward pass of the actor. The option has
# an effect only before JAX's first computation; after that, rollick is merely slower.
if "JAX_CPU_ENABLE_ASYNC_DISPATCH" not in os.environ:
    jax.config.update("jax_cpu_enable_async_dispatch", False)

# These are passed with each function, so that they affect no other code. XLA's older kernel
# emitter compiles in half the time and with 100 MB less memory; later versions of JAX lack it.
_JAX_0_10_OPTIONS = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 4,
    "xla_cpu_prefer_vector_width": 512,
}
_COMPILER_OPTIONS = {
    name: value
    for name, value in _JAX_0_10_OPTIONS.items()
    if jax.__version_info__[:2] == (0, 10) and name not in os.environ.get("XLA_FLAGS", "")
}
_OPTIMIZATION_LEVEL = "xla_backend_optimization_level"

_CACHE_ERROR_WARNING = re.compile(
    r"Error (?:reading|writing) persistent compilation cache entry for '([^'/]+)'"
)


def compile_function(
    function: Callable[..., Any],
    optimize_for_throughput: bool = False,
    donate_first_argument: bool = False,
    optimize_for_startup: bool = False,
) -> Any:
    """`jax.jit` with rollick's compiler options.

    Args:
        function: A pure function of arrays.
        optimize_for_throughput: Use the newer kernel emitter, which compiles more slowly but
            whose code can be 20% faster.
        donate_first_argument: Reuse the first argument's buffers for the result.
        optimize_for_startup: Run fewer LLVM passes. That compiles a third faster, and does not slow
            a function whose time goes to matrix products.

    Returns:
        The jitted function. JAX accepts compiler options only on an outermost function, so it
        cannot be called from other compiled code.
    """
    options = dict(_COMPILER_OPTIONS)
    if optimize_for_throughput:
        options.pop("xla_cpu_use_fusion_emitters", None)
    is_level_set = _OPTIMIZATION_LEVEL in os.environ.get("XLA_FLAGS", "")
    if optimize_for_startup and not is_level_set:
        options[_OPTIMIZATION_LEVEL] = 1
    donated = (0,) if donate_first_argument else ()
    return jax.jit(function, compiler_options=options, donate_argnums=donated)


def compile_single_kernel(function: Callable[..., Any], *example_arguments: Any) -> Any:
    """Compile `function` as one CPU kernel, which makes loops over tiny arrays 3 times faster.

    The first argument is donated. XLA cannot put some operations, such as sorting, in one kernel;
    such a function is compiled in the default way.
    """

    def annotate_as_small_call(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(jax.jit(function)(*arguments))
        leaves[0] = set_xla_metadata(leaves[0], xla_cpu_small_call="true", inlineable="false")
        return jax.tree.unflatten(structure, leaves)

    def compile_for_examples(candidate: Callable[..., Any]) -> Any:
        jitted = compile_function(candidate, donate_first_argument=True)
        return jitted.lower(*example_arguments).compile()

    try:
        return compile_for_examples(annotate_as_small_call)
    except jax.errors.JaxRuntimeError:
        return compile_for_examples(function)


def move_to_device(tree: Any) -> Any:
    """`jax.device_put`, skipping JAX arrays, for which it would cost as much as a transfer."""
    return jax.tree.map(
        lambda leaf: leaf if isinstance(leaf, jax.Array) else jax.device_put(leaf), tree
    )


def enable_compilation_cache() -> None:
    """Enable JAX's persistent compilation cache, unless the user has configured one.

    The cache contains executable code, so its directory must be writable by the user alone.
    """
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    with contextlib.suppress(OSError, RuntimeError):  # no writable home directory: no cache
        directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rollick"
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = directory.stat()
        if sys.platform == "win32" or (status.st_uid == os.getuid() and not status.st_mode & 0o022):
            jax.config.update("jax_compilation_cache_dir", str(directory))
            _remove_cache_entries_on_error(directory)
            if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
                jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _remove_cache_entries_on_error(directory: Path) -> None:
    """JAX never overwrites an entry, so one that a failed write truncated would stay unreadable.

    Its warning is the only public sign of that, and names the function but not the entry. JAX
    compiles and writes the entry again after warning.
    """
    show_other_warning = warnings.showwarning

    def show_warning(message: Warning | str, *arguments: Any, **keywords: Any) -> None:
        if not (match := _CACHE_ERROR_WARNING.match(str(message))):
            return show_other_warning(message, *arguments, **keywords)
        for path in directory.glob(f"{glob.escape(match[1])}-*"):
            with contextlib.suppress(OSError):
                path.unlink()

    warnings.filterwarnings("always", _CACHE_ERROR_WARNING.pattern)
    warnings.showwarning = show_warning
