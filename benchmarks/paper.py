"""Reproduces "Sharing Knowledge in Multi-Task Deep RL" (ICLR 2020). See docs/benchmarks.md."""

import argparse
import functools
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np
from launch import (
    BENCHMARKS_DIRECTORY,
    PEER_PYTHON,
    acquire_timing_lock,
    append_result,
    delete_results,
    load_results,
)
from paper_tasks import (
    CLASSIC_CONTROL_TASKS,
    HILL_TASKS,
    PENDULUM_TASKS,
    compute_optimal_q,
    create_state_grid,
)

import rollick
from rollick.backend import enable_compilation_cache

SEED_COUNT, DDPG_SEED_COUNT = 20, 5
EPISODES, EVALUATION_SEED = 32, 1000
FQI_STEPS, DQN_STEPS, DDPG_STEPS = 3200, 50_000, 50_000  # per task
FREEZE_STEPS_BY_VARIANT = {
    "transfer": 10_000,
    "transfer, never frozen": 0,
    "transfer, kept frozen": DQN_STEPS,
}
# Depth 3 is the multi-task default. Single tasks use it too, for a fair comparison.
FQI = functools.partial(rollick.FQI, depth=3)
DQN = functools.partial(rollick.DQN, width=80, depth=3)


def measure_discounted_return(policy: rollick.Policy, env, gamma: float) -> float:
    return rollick.evaluate(policy, env, EPISODES, EVALUATION_SEED, gamma=gamma).mean


def measure_q_error(policy: rollick.Policy, env, gamma: float) -> float:
    learned_q = np.stack(
        [policy.value(create_state_grid(10), one_hot_action) for one_hot_action in np.eye(2)], 1
    )
    return float(abs(learned_q - get_optimal_q(env)).mean())


@functools.cache
def get_optimal_q(env) -> np.ndarray:
    return compute_optimal_q(env, create_state_grid(10))


def train_tasks(tasks: dict, agent: Callable, steps: int, seeds: int, **options) -> rollick.Seeds:
    envs, gammas = map(list, zip(*tasks.values(), strict=True))
    return rollick.train_seeds(
        envs, agent(gamma=gammas), seeds=seeds, steps=steps * len(tasks), **options
    )


def store_scores(
    experiment: str, variant: str, tasks: dict, result: rollick.Seeds, measure_score: Callable
):
    task_results = result.tasks.values() or [result]
    for (task, env_and_gamma), task_result in zip(tasks.items(), task_results, strict=True):
        scores = {
            policy_name: [
                round(measure_score(getattr(run, policy_name), *env_and_gamma), 4)
                for run in task_result.runs
            ]
            for policy_name in ("policy", "last")
        }
        append_result("paper", dict(experiment=experiment, way=variant, task=task, **scores))


def compare_sharing(
    experiment: str, tasks: dict, measure_score: Callable, *training_arguments
) -> None:
    """Train on all of `tasks` with shared layers, and then on each task separately."""
    store_scores(
        experiment, "multi-task", tasks, train_tasks(tasks, *training_arguments), measure_score
    )
    for task in tasks:
        single_task = {task: tasks[task]}
        store_scores(
            experiment,
            "single",
            single_task,
            train_tasks(single_task, *training_arguments),
            measure_score,
        )


def run_transfer() -> None:
    """As in the paper, one run on the other four tasks is the source for every seed."""
    source_tasks = dict(CLASSIC_CONTROL_TASKS)
    target_task = {"Acrobot": source_tasks.pop("Acrobot")}
    source = train_tasks(source_tasks, DQN, DQN_STEPS, 1).runs[0].last
    for variant, freeze in FREEZE_STEPS_BY_VARIANT.items():
        result = train_tasks(
            target_task, DQN, DQN_STEPS, SEED_COUNT, transfer=source, freeze=freeze
        )
        store_scores("transfer", variant, target_task, result, measure_discounted_return)


def measure_speed() -> None:
    """Time whole processes with an empty compilation cache. Stored MushroomRL times are reused."""

    def time_command(*command) -> dict:
        with acquire_timing_lock():
            start_time = time.monotonic()
            subprocess.run(command, cwd=BENCHMARKS_DIRECTORY, check=True)
            return dict(experiment="speed", seconds=round(time.monotonic() - start_time, 1))

    for task in CLASSIC_CONTROL_TASKS:
        if not load_results("paper-peers", task=task):
            append_result(
                "paper-peers",
                time_command(PEER_PYTHON, "mushroom_peer.py", task, "0") | {"task": task},
            )
    for seeds in 1, 1, 1, SEED_COUNT:
        code = f"from paper import *; train_tasks(CLASSIC_CONTROL_TASKS, DQN, DQN_STEPS, {seeds})"
        append_result("paper", time_command(sys.executable, "-c", code) | {"seeds": seeds})


EXPERIMENTS = {
    "fqi": lambda: compare_sharing("fqi", HILL_TASKS, measure_q_error, FQI, FQI_STEPS, SEED_COUNT),
    "dqn": lambda: compare_sharing(
        "dqn", CLASSIC_CONTROL_TASKS, measure_discounted_return, DQN, DQN_STEPS, SEED_COUNT
    ),
    "transfer": run_transfer,
    "ddpg": lambda: compare_sharing(
        "ddpg", PENDULUM_TASKS, measure_discounted_return, rollick.DDPG, DDPG_STEPS, DDPG_SEED_COUNT
    ),
    "speed": measure_speed,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    enable_compilation_cache()
    for name in parser.parse_args().only:
        delete_results("paper", experiment=name)
        EXPERIMENTS[name]()


if __name__ == "__main__":
    main()
