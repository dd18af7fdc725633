"""Environment pools: batches of environment instances behind one interface."""
