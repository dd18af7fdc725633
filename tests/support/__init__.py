"""Environments, reference implementations and helpers that tests share."""
