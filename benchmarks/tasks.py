"""The tasks of the headline benchmark."""

from typing import NamedTuple

Peer = tuple[str, str]  # library, algorithm
SB3_PPO, SBX_PPO, SB3_SAC, SBX_SAC = ("sb3", "ppo"), ("sbx", "ppo"), ("sb3", "sac"), ("sbx", "sac")

# A saved policy is scored on these episodes, off the clock.
SCORING_EPISODE_COUNT = 30
SCORING_SEED = 987_000


class HeadlineTask(NamedTuple):
    target: float
    peers: tuple[Peer, ...]  # the fastest first
    # In steps. With N steps to the target and an evaluation that costs C training steps, about
    # sqrt(2 * N * C) minimizes the expected time. PPO's is at least one rollout.
    peer_evaluation_interval: int


# Where SAC takes minutes, only SBX is run: its throughput is over twice that of SB3.
TUNING_TASKS = {
    "CartPole-v1": HeadlineTask(475, (SB3_PPO, SBX_PPO), 2048),
    "Acrobot-v1": HeadlineTask(-100, (SB3_PPO, SBX_PPO), 4096),
    "LunarLander-v3": HeadlineTask(200, (SBX_PPO, SB3_PPO), 32_768),
    "Pendulum-v1": HeadlineTask(-200, (SBX_SAC, SB3_SAC), 500),
    "LunarLanderContinuous-v3": HeadlineTask(200, (SBX_PPO, SB3_PPO, SBX_SAC), 32_768),
    "Hopper-v5": HeadlineTask(2000, (SBX_SAC,), 5000),
    "HalfCheetah-v5": HeadlineTask(5000, (SBX_SAC,), 5000),
    "Ant-v5": HeadlineTask(3000, (SBX_SAC,), 10_000),
    "Swimmer-v5": HeadlineTask(300, (SBX_SAC,), 5000),
}
# No default was tuned on these.
VALIDATION_TASKS = {
    "BipedalWalker-v3": HeadlineTask(300, (SBX_SAC,), 10_000),
    "Walker2d-v5": HeadlineTask(3000, (SBX_SAC,), 10_000),
    "InvertedDoublePendulum-v5": HeadlineTask(9000, (SBX_SAC,), 1000),
    "Reacher-v5": HeadlineTask(-4.5, (SBX_SAC,), 1000),
}
TASKS = TUNING_TASKS | VALIDATION_TASKS
