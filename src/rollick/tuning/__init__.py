"""Hyperparameter search against the defaults. docs/tuning.md describes it."""
