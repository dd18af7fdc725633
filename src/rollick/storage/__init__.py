"""On-disk formats: policy files, checkpoints and run directories."""
