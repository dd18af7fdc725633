"""Scoring policies, and selecting the best policy of a run."""
