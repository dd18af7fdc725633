"""Imports and configures JAX for a command. These settings are global, so the API omits them."""

import contextlib
import gc
import importlib.util
import os
import sys
from collections.abc import Iterator

# Later imports and tracing allocate many objects and free few. Python 3.11's default is 700.
GC_ALLOCATION_THRESHOLD = 20_000


def initialize_jax() -> None:
    """Import JAX, and enable the compilation cache."""
    gc.disable()  # imports create no garbage
    with _skip_unused_jax_imports():
        import jax
    from rollick.backend import enable_compilation_cache

    gc.freeze()
    gc.set_threshold(GC_ALLOCATION_THRESHOLD)
    gc.enable()
    enable_compilation_cache()
    # Compiled operations then carry no Python stack, which only XLA's profiles and dumps show.
    if "JAX_TRACEBACK_IN_LOCATIONS_LIMIT" not in os.environ:
        jax.config.update("jax_traceback_in_locations_limit", 0)


@contextlib.contextmanager
def _skip_unused_jax_imports() -> Iterator[None]:
    """Skip two optional steps of `import jax` that are slow and would have no effect."""
    from importlib import metadata

    with contextlib.ExitStack() as stack:
        # To find a ROCm plugin, JAX parses the metadata of every installed package.
        if importlib.util.find_spec("jax_plugins") is None:
            stack.callback(setattr, metadata, "distributions", metadata.distributions)
            vars(metadata)["distributions"] = lambda **_: iter(())
        # If etils is installed, JAX imports it to support paths such as gs://bucket.
        has_remote_path = any(
            name.startswith("JAX_") and "://" in value for name, value in os.environ.items()
        )
        if not has_remote_path and "etils" not in sys.modules:
            sys.modules["etils"] = None  # type: ignore[assignment]
            stack.callback(sys.modules.pop, "etils")
        yield
