"""Replay buffers for off-policy agents: one in host memory, and one that JAX can trace."""
