"""Collectors, which step environments with the actor and return rollouts."""
