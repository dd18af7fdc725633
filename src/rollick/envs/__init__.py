"""Creating, inspecting and stepping Gymnasium environments. Nothing here imports JAX."""
