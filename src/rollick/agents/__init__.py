"""Learning algorithms: one module for each, with its settings and losses."""
