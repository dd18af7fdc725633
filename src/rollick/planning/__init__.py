"""Exact solvers for finite Markov decision processes (MDPs) with a known model."""
