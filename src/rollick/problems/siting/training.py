"""The settings of `rollick site train`, which also produced the pretrained agent with --mixed."""

from rollick import DQN

# gamma is 0 because each reward already includes a greedy rollout of the remaining turns.
DEFAULT_AGENT = DQN(
    scorer="grid", gamma=0, epsilon=0.5, priorities=0, learning_rate=1e-3, batch_size=64,
    updates_per_step=0.15, replay_size=100_000,
)  # fmt: skip
DEFAULT_STEPS = 131_000
