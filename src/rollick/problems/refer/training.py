"""The settings that trained the pretrained agent."""

from rollick.agents.dqn import DQN

AGENT = DQN(scorer="graph", gamma=1, updates_per_step=0.125, batch_size=64, replay_size=100_000)
DEFAULT_STEPS = 100_000
