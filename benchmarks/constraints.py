"""Return and cost on Safety-Gymnasium's velocity tasks, rebuilt on Gymnasium's MuJoCo v5.

python benchmarks/constraints.py [ENV_ID ...] [--steps N] [--seconds S] [--seeds N] [--agent NAME]
"""

import argparse
import functools
import importlib.metadata
import time

import gymnasium as gym
from launch import acquire_timing_lock, append_result, delete_results

import rollick

# The limits of Safety-Gymnasium's v1 tasks (arXiv 2310.12567), on the forward velocity.
VELOCITY_LIMITS = {"Hopper-v5": 0.7402, "HalfCheetah-v5": 3.2096}
TARGET_RETURNS = {"Hopper-v5": 1700, "HalfCheetah-v5": 2900}
COST_LIMIT = 25
TEST_EPISODE_COUNT, TEST_SEED = 20, 10**6


class VelocityCost(gym.Wrapper):
    """Each step above `velocity_limit` costs 1."""

    def __init__(self, env: gym.Env, velocity_limit: float):
        super().__init__(env)
        self.velocity_limit = velocity_limit

    def step(self, action):
        *outcome, info = self.env.step(action)
        return *outcome, info | {"cost": float(info["x_velocity"] > self.velocity_limit)}


def create_velocity_env(env_id: str) -> gym.Env:
    return VelocityCost(gym.make(env_id), VELOCITY_LIMITS[env_id])


def measure_run(env_id: str, agent: str, seed: int, steps: int | None, seconds: float) -> dict:
    """Train until the target or a limit, and score the selected policy on new episodes."""
    create_env = functools.partial(create_velocity_env, env_id)
    start_cpu_seconds = time.process_time()
    run = rollick.train(
        create_env,
        getattr(rollick, agent)(),
        constraints={"cost": COST_LIMIT},
        target=TARGET_RETURNS[env_id],
        steps=steps,
        seconds=seconds,
        seed=seed,
    )
    cpu_seconds = time.process_time() - start_cpu_seconds  # of this process, without its workers
    score = rollick.evaluate(run.policy, create_env, episodes=TEST_EPISODE_COUNT, seed=TEST_SEED)
    return dict(
        version=importlib.metadata.version("rollick"),
        reason=run.reason,
        steps=run.steps,
        seconds=round(run.seconds, 1),
        cpu_seconds=round(cpu_seconds, 1),
        mean_return=round(score.mean, 1),
        mean_cost=round(score.metrics["cost"], 1),
        curve=[
            [row["steps"], round(row["eval_return"]), round(row["eval_cost"], 1)]
            for row in run.history
            if row.get("eval_cost") is not None
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env_ids", nargs="*", metavar="ENV_ID", help=", ".join(VELOCITY_LIMITS))
    parser.add_argument("--agent", default="SAC", choices=["SAC", "TD3", "PPO"])
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    if unknown_ids := set(arguments.env_ids) - set(VELOCITY_LIMITS):
        parser.error(f"ENV_ID must be one of {list(VELOCITY_LIMITS)}, not {sorted(unknown_ids)}.")
    for env_id in arguments.env_ids or VELOCITY_LIMITS:
        for seed in range(arguments.seeds):
            key = dict(env_id=env_id, agent=arguments.agent, seed=seed)
            with acquire_timing_lock():
                result = measure_run(**key, steps=arguments.steps, seconds=arguments.seconds)
            delete_results("constraints", **key)
            append_result("constraints", key | result)


if __name__ == "__main__":
    main()
