"""Applications of the training engine to specific problem domains."""
