"""Connecting to the Ray cluster that the user named, or starting a private one."""

import atexit
import contextlib
import dataclasses
import functools
import logging
import os
import secrets
import shutil
import signal
import socket
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from typing import Any

from rollick.envs.user_code import DEFAULT_TIMEOUT_SECONDS
from rollick.errors import Error, require_extra, validate_number

MAX_WORKER_COUNT = 4096
CONNECT_TIMEOUT_SECONDS = 10
OBJECT_STORE_BYTES = 2**30  # of a private cluster; allocated only as it fills
MAX_TEMP_PATH_LENGTH = 16  # or the paths of Ray's Unix sockets would exceed the system's limit
_COMMON_ENV_VARS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_DEDUP_LOGS": "0"}
# Ray listens only on loopback if it may not form a multi-node cluster.
LOOPBACK_ENV_VARS = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@dataclasses.dataclass(frozen=True)
class ClusterConfig:
    """The Ray workers that the user requested."""

    worker_count: int
    address: str | None = None  # None for a private cluster
    timeout: float = DEFAULT_TIMEOUT_SECONDS  # for one call of the user's environment

    @classmethod
    def from_arguments(
        cls, workers: int | None, cluster: str | None, timeout: float | None = None
    ) -> "ClusterConfig | None":
        """Validate the public arguments of these names, and return None if `workers` is None.

        Raises:
            Error: If an argument is invalid, or is given without `workers`.
        """
        if workers is None:
            if cluster is not None or timeout is not None:
                raise Error("cluster and timeout apply only to Ray workers. Pass workers too.")
            return None
        timeout = DEFAULT_TIMEOUT_SECONDS if timeout is None else timeout
        validate_number("workers", workers, 1, MAX_WORKER_COUNT, integer=True)
        validate_number("timeout", timeout, 0.1, 1e6)
        has_port = isinstance(cluster, str) and cluster.rpartition(":")[2].isdecimal()
        if cluster is not None and not has_port:
            raise Error(f"cluster must be HOST:PORT, as `ray start` prints, not {cluster!r:.100}.")
        return cls(workers, cluster, timeout)


_connected_addresses: list[str | None] = []  # empty, or the address that this module connected to
_connection_lock = threading.Lock()


def connect_to_ray(address: str | None) -> Any:
    """Return the module `ray`. It stays connected until exit, since starting takes seconds.

    Args:
        address: HOST:PORT of a running cluster, or None to start a private one.

    Raises:
        Error: If connecting fails, or the user's program has connected to another cluster.
    """
    with _connection_lock:
        ray = _import_ray(is_private=address is None)
        if ray.is_initialized() and _connected_addresses != [address]:
            if not _connected_addresses:  # the user called ray.init
                if address == ray.get_runtime_context().gcs_address:
                    return ray
                raise Error(
                    "This process is already connected to a Ray cluster. To use that, pass "
                    "cluster=ray.get_runtime_context().gcs_address."
                )
            ray.shutdown()
        if not ray.is_initialized():
            _connected_addresses.clear()
            with _preserve_sigterm_handler():
                try:
                    if address:
                        _join_cluster(ray, address)
                    else:
                        _start_private_cluster(ray)
                except Exception as error:
                    operation = f"join the cluster at {address}" if address else "start Ray"
                    raise Error(f"Cannot {operation}: {error}") from error
            _connected_addresses.append(address)
        return ray


@contextlib.contextmanager
def disable_api_server() -> Iterator[None]:
    """Keep Ray from starting its API server, which queries three clouds' metadata addresses.

    Ray starts that server even if the dashboard and usage statistics are both disabled.
    """
    from unittest import mock

    from ray._private.node import Node

    with mock.patch.object(Node, "start_api_server"):
        yield


def _import_ray(is_private: bool) -> Any:
    """Ray reads its environment variables once, on import."""
    from unittest import mock  # slow to import, and most importers of this module start no Ray

    env_vars = _COMMON_ENV_VARS | (_get_private_env_vars() if is_private else {})
    with require_extra("cluster"), mock.patch.dict(os.environ, env_vars):
        import ray
    return ray


@functools.cache
def _get_private_env_vars() -> dict[str, str]:
    """The token excludes the machine's other users, who can reach loopback too."""
    authentication = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    return LOOPBACK_ENV_VARS | authentication | {"RAY_worker_niceness": "0"}


def _start_private_cluster(ray: Any) -> None:
    from unittest import mock

    from ray._private import ray_constants

    is_short = len(tempfile.gettempdir()) <= MAX_TEMP_PATH_LENGTH or sys.platform == "win32"
    directory = tempfile.mkdtemp(prefix="rollick-", dir=None if is_short else "/tmp")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    atexit.register(ray.shutdown)
    env_vars = _COMMON_ENV_VARS | _get_private_env_vars() | {"TMPDIR": directory}
    with (
        mock.patch.dict(os.environ, env_vars),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        disable_api_server(),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", r"os\.fork")  # JAX warns, but Ray calls exec immediately
        ray.init(
            "local",
            num_cpus=0,
            num_gpus=0,
            object_store_memory=OBJECT_STORE_BYTES,
            include_dashboard=False,
            logging_level=logging.ERROR,
            _temp_dir=directory,
        )


def _join_cluster(ray: Any, address: str) -> None:
    host, _, port = address.rpartition("//")[2].rpartition(":")
    # Fail early, since Ray would retry an unreachable address for minutes.
    socket.create_connection((host.strip("[]"), int(port)), CONNECT_TIMEOUT_SECONDS).close()
    ray.init(address, logging_level=logging.ERROR)


@contextlib.contextmanager
def _preserve_sigterm_handler() -> Iterator[None]:
    """Ray's handler exits immediately, whereas a run saves a checkpoint first."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
