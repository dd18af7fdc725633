"""The tasks of `scores.py`, with their step budgets and reference scores.

The validation tasks of the headline benchmark are not among `TASKS`, so that no default is tuned
on them.
"""

from functools import partial

import simulators
from score_references import (
    Reference,
    ScoreTask,
    cite_score,
    compute_optimal_return,
    tune_controller,
)

SAC = "SAC at 1M steps on v4, mean of 10 seeds (DAVIAN-Robotics/SimbaV2, results)"
SWIMMER = "SAC with gamma 0.999 at 1M steps, read off a plot (yhisaki/average-reward-drl)"
CLEANRL = "TD3 at 1M steps on v4, mean of 3 seeds (vwxyzjn/cleanrl, docs/benchmark/td3.md)"
TDMPC2 = "SAC at 1M frames, mean of 3 seeds (nicklashansen/tdmpc2, results/sac)"
GYMNAX = "PPO at 10M steps on Gymnax's port (RobertTLange/gymnax, README; gymnax-blines)"


def cite_zoo(score: float, run: str) -> Reference:
    return cite_score(score, f"Tuned {run}, one seed (DLR-RM/rl-baselines3-zoo, benchmark.md)")


def define_dm_control_task(domain: str, task: str, score: float) -> ScoreTask:
    create_env = partial(simulators.DmControlEnv, domain, task)
    return ScoreTask(40_000, cite_score(score, TDMPC2), create_env, 10)


def define_minatar_task(game: str, score: float, limit: int, episode_count: int) -> ScoreTask:
    create_env = partial(simulators.create_minatar_env, game, limit)
    return ScoreTask(200_000, cite_score(score, GYMNAX), create_env, episode_count)


GROUPS = {
    "mujoco": {
        "Hopper-v5": ScoreTask(200_000, cite_score(2786, SAC), episode_count=10),
        "HalfCheetah-v5": ScoreTask(200_000, cite_score(11_321, SAC), episode_count=10),
        "Ant-v5": ScoreTask(200_000, cite_score(5732, SAC), episode_count=10),
        "Swimmer-v5": ScoreTask(200_000, cite_score(335, SWIMMER), episode_count=10),
        "Humanoid-v5": ScoreTask(50_000, cite_score(4824, SAC), episode_count=10),
        "InvertedPendulum-v5": ScoreTask(30_000, cite_score(988.94, CLEANRL), episode_count=10),
        "Pusher-v5": ScoreTask(100_000, cite_score(-29.18, CLEANRL)),
    },
    "box2d": {
        "LunarLander-v3": ScoreTask(300_000, cite_zoo(242.1, "PPO at 1M steps")),
        "LunarLanderContinuous-v3": ScoreTask(80_000, cite_zoo(270.9, "PPO at 1M steps")),
    },
    "classic": {
        "CartPole-v1": ScoreTask(50_000, cite_zoo(500, "PPO at 100k steps")),
        "Acrobot-v1": ScoreTask(100_000, cite_zoo(-73.5, "PPO at 1M steps")),
        "Pendulum-v1": ScoreTask(20_000, cite_zoo(-157, "SAC at 20k steps"), episode_count=200),
    },
    "dm-control": {
        "cartpole-swingup": define_dm_control_task("cartpole", "swingup", 838.7),
        "finger-spin": define_dm_control_task("finger", "spin", 878.1),
        "ball_in_cup-catch": define_dm_control_task("ball_in_cup", "catch", 978.4),
    },
    "minatar": {
        "Breakout": define_minatar_task("breakout", 28, 1000, 50),
        "SpaceInvaders": define_minatar_task("space_invaders", 131, 1000, 50),
        "Freeway": define_minatar_task("freeway", 58, 2500, 5),
    },
    "toy-text": {
        "FrozenLake-v1": ScoreTask(100_000, compute_optimal_return, episode_count=1000),
        "FrozenLake8x8-v1": ScoreTask(300_000, compute_optimal_return, episode_count=1000),
        "Taxi-v4": ScoreTask(300_000, compute_optimal_return, episode_count=200),
        "CliffWalking-v1": ScoreTask(150_000, compute_optimal_return, max_episode_steps=100),
    },
    "sparse": {
        "MountainCar-v0": ScoreTask(200_000, cite_zoo(-110.4, "PPO at 1M steps")),
        "MountainCarContinuous-v0": ScoreTask(40_000, cite_zoo(94.7, "SAC at 50k steps")),
        "cartpole-swingup_sparse": define_dm_control_task("cartpole", "swingup_sparse", 789.9),
        "DoorKey-5x5": ScoreTask(
            60_000, cite_zoo(0.964, "PPO at 100k steps"), simulators.create_door_key_env
        ),
    },
    "simulators": {
        "inventory": ScoreTask(
            60_000,
            tune_controller(
                "Echelon base-stock policy with stage levels",
                simulators.create_base_stock_controller,
                (70, 80, 90),
                (100, 120, 140),
                (140, 170, 200),
            ),
            simulators.create_inventory_env,
        ),
        "bin-packing": ScoreTask(
            200_000,
            tune_controller(
                "Sum-of-squares packing with exponent",
                simulators.create_sum_of_squares_controller,
                (1.25, 1.5, 2),
            ),
            simulators.create_bin_packing_env,
        ),
        "dc-motor": ScoreTask(
            40_000,
            tune_controller(
                "PI current controller with gains",
                simulators.create_motor_controller,
                (0.3, 0.45, 0.6),
                (0.15, 0.3, 0.45),
            ),
            simulators.create_motor_env,
            episode_count=20,
        ),
        "reactor": ScoreTask(
            10_000,
            tune_controller(
                "PI concentration controller with gains",
                simulators.create_reactor_controller,
                (30, 45, 70),
                (0.5, 2, 4),
            ),
            simulators.create_reactor_env,
            episode_count=2,  # it is deterministic
        ),
    },
}
TASKS = {name: task for group in GROUPS.values() for name, task in group.items()}
# Walker2d is a validation task, so it is only among the final scores.
ALL_TASKS = TASKS | {"Walker2d-v5": ScoreTask(0, cite_score(4537, SAC), episode_count=10)}
FINAL_TASKS = [
    f"{name}-v5" for name in ("HalfCheetah", "Hopper", "Walker2d", "Ant", "Humanoid", "Swimmer")
]
