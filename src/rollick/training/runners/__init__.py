"""Runners, which execute the iterations of a run and own its compilation and threads."""
