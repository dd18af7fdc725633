"""Training runs: the trainer, its runners, checkpoints, stopping and multiple seeds."""
