"""Offline datasets of transitions."""
