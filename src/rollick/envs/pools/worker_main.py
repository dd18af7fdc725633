"""The main function of a `SubprocessEnvPool` worker: serves requests until its pipe closes."""

import contextlib
import ctypes
import faulthandler
import functools
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from rollick.envs.pools.base import ASSIGN_VARIABLES, WorkerRequest
from rollick.envs.pools.messages import PipeWaiter, pack_step
from rollick.envs.pools.serial import SerialEnvPool
from rollick.envs.shared_variables import apply_assignments
from rollick.envs.user_code import close_env, wrap_user_exceptions
from rollick.errors import Error

ORPHAN_GRACE_SECONDS = 5  # to close the environments
PR_SET_PDEATHSIG = 1  # from <linux/prctl.h>


def main() -> None:
    """Read requests from standard input, and write replies to standard output."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    # Move the pipes to other descriptors, so that a simulator may print and read.
    request_pipe, reply_pipe = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    os.dup2(null_descriptor, 0)
    os.dup2(2, 1)
    if sys.platform != "win32":
        # If a forked child kept the reply pipe open, the parent would not notice this one's death.
        detach_pipe = functools.partial(os.dup2, null_descriptor, reply_pipe.fileno())
        os.register_at_fork(after_in_child=detach_pipe)
        faulthandler.register(signal.SIGTERM, chain=True)  # which the parent sends at a timeout
    threading.Thread(target=_exit_when_orphaned, args=(os.getppid(),), daemon=True).start()
    with contextlib.suppress(EOFError, BrokenPipeError), reply_pipe:
        try:
            _serve_requests(request_pipe, reply_pipe)
        except Error as error:
            pickle.dump(error, reply_pipe)


def _serve_requests(request_pipe: IO[bytes], reply_pipe: IO[bytes]) -> None:
    payload, first_env_index, may_spin = pickle.load(request_pipe)
    with _kill_with_parent(), wrap_user_exceptions("Loading the environment in a worker process"):
        roots, spec, assignments = pickle.loads(payload)
    apply_assignments(roots, assignments)
    create_env = roots[0]
    with contextlib.ExitStack() as stack:
        with _kill_with_parent():
            first_env = create_env()
        stack.callback(close_env, first_env)
        pool = SerialEnvPool(create_env, spec, {first_env_index: first_env})
        stack.callback(pool.close)
        waiter, reply = PipeWaiter(request_pipe, may_spin), None
        while True:
            reply_pipe.write(pickle.dumps(reply))
            reply_pipe.flush()
            waiter.wait_until_readable(None)
            reply = _handle_request(pickle.load(request_pipe), pool, roots)


def _handle_request(request: Any, pool: SerialEnvPool, roots: list[Any]) -> Any:
    """Return the reply, or the `Error`, to a `WorkerRequest` or to the plain tuple of a step."""
    try:
        with _kill_with_parent():
            if not isinstance(request, WorkerRequest):
                env_indices, dtype, data = request
                actions = np.frombuffer(data, dtype).reshape(len(env_indices), -1)
                return pack_step(pool.step_envs(env_indices, actions.copy()))
            if request.method != ASSIGN_VARIABLES:
                return getattr(pool, request.method)(**request.arguments)
            with wrap_user_exceptions("Loading a changed variable in a worker process"):
                apply_assignments(roots, pickle.loads(request.arguments["payload"]))
    except Error as error:
        return error
    return None


def _exit_when_orphaned(parent_pid: int) -> None:
    """Covers what `_kill_with_parent` does not, unless native code holds the GIL."""
    while os.getppid() == parent_pid:
        time.sleep(1)
    time.sleep(ORPHAN_GRACE_SECONDS)
    os._exit(1)


@contextlib.contextmanager
def _kill_with_parent() -> Iterator[None]:
    """On Linux, have the kernel kill this process if the parent dies during the block.

    An idle worker notices the closed pipe and closes its environments, but a hung one never would.
    """
    if sys.platform != "linux":
        yield
        return
    _load_libc().prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    try:
        yield
    finally:
        _load_libc().prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(0))


@functools.cache
def _load_libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
