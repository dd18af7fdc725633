"""Counts XLA compilations."""

import contextlib

import jax


@contextlib.contextmanager
def record_compilations():
    """Yield a list that gains an entry for each compilation."""
    events = []

    def record_event(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(record_event)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(record_event)
