"""Compiles an agent's `update`, once for each model."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import jax

from rollick.agents.base import Agent
from rollick.agents.data_parallel import shard_update
from rollick.backend import compile_function
from rollick.networks.model import Model

_dispatch_events: set[threading.Event] = set()


class CompiledUpdate:
    """`agent.update` for one model, as a function of (weights, learner, data)."""

    def __init__(self, agent: Agent, model: Model):
        self._function = functools.partial(agent.update, model)
        self._is_traced = agent.learners > 1  # a sharded update cannot be traced in advance
        is_long = model.architecture.has_wide_q_critics  # the run far outlasts compilation
        self._compiled: Any = (
            shard_update(self._function, agent.learners)
            if agent.learners > 1
            else compile_function(
                self._function, optimize_for_throughput=is_long, optimize_for_startup=not is_long
            )
        )

    def __call__(self, weights: Any, learner: Any, data: Any) -> Any:
        # Inside a larger compiled function, the update is inlined: JAX allows compiler options
        # only on the outermost one.
        if isinstance(jax.tree.leaves(weights)[0], jax.core.Tracer):
            return self._function(weights, learner, data)
        if events := tuple(_dispatch_events):
            if not self._is_traced:  # tracing holds the GIL, and JAX caches its result
                self._compiled.lower(weights, learner, data)
                self._is_traced = True
            for event in events:
                event.set()
        return self._compiled(weights, learner, data)


@contextlib.contextmanager
def notify_on_dispatch(event: threading.Event) -> Iterator[None]:
    """Within the block, set `event` when any update enters XLA and so releases the GIL."""
    _dispatch_events.add(event)
    try:
        yield
    finally:
        _dispatch_events.discard(event)


@functools.lru_cache(maxsize=16)
def compiled_update(agent: Agent, model: Model) -> CompiledUpdate:
    """Compile `agent.update` for `model`.

    Args:
        agent: The agent whose `update` to compile.
        model: The first argument of `update`. It is a compile-time constant.

    Returns:
        A function of (weights, learner, data). Equal arguments return the same function, so each
        shape of `data` compiles once.
    """
    return CompiledUpdate(agent, model)
