"""Rollout workers on Ray: scaling with a slow simulator, overhead, and a comparison with RLlib."""

import argparse
import itertools
import pickle
import statistics
import time
from collections.abc import Iterator
from unittest import mock

import gymnasium as gym
import numpy as np
from launch import TableRows, append_result, delete_results, load_results, run_trial

STEP_DELAY_SECONDS = 0.01
WORKER_COUNTS = 1, 2, 4, 8
ITERATIONS_PER_WORKER = 2
ROLLOUT_STEPS = 1024  # PPO's default
STEPS_PER_WORKER = 128  # per iteration, when overhead is measured
TARGET_BY_ENV = {"CartPole-v1": 475, "LunarLander-v3": 200}
SEED_COUNT = 3
LINK_BYTES_PER_SECOND = 1.25e8  # one gigabit


class DelayedCartPole(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action):
        time.sleep(STEP_DELAY_SECONDS)
        return self.env.step(action)


def measure_scaling(_: argparse.Namespace) -> Iterator[dict]:
    import rollick

    for worker_count in WORKER_COUNTS:

        def stop_training(progress, iteration_count=ITERATIONS_PER_WORKER * worker_count):
            if progress.steps > iteration_count * ROLLOUT_STEPS:
                raise KeyboardInterrupt

        try:
            rollick.train(
                DelayedCartPole, steps=10**6, workers=worker_count, on_progress=stop_training
            )
        except KeyboardInterrupt as interruption:
            run = interruption.run
        seconds = sum(run.time_spent.values()) - run.time_spent["start-up"]
        evaluation_seconds = run.time_spent.get("evaluation", 0)
        yield dict(
            workers=worker_count,
            speed=(run.steps - ROLLOUT_STEPS) / (seconds - evaluation_seconds),
            evaluation=evaluation_seconds / seconds,
        )


def measure_returns(_: argparse.Namespace) -> Iterator[dict]:
    """Use no step delay, since it does not affect the returns."""
    import rollick

    for worker_count, seed in itertools.product((None, 4), range(10)):
        run = rollick.train("LunarLander-v3", steps=30_000, seed=seed, workers=worker_count)
        score = rollick.evaluate(run.last, "LunarLander-v3", 32)
        yield dict(workers=worker_count, score=score.mean)


def train_on_workers(worker_count: int, iteration_count: int, **options) -> None:
    """Train on CartPole, with two environments and 64 steps per environment on each worker."""
    import rollick

    rollout_steps = STEPS_PER_WORKER * worker_count
    rollick.train(
        "CartPole-v1",
        rollick.PPO(rollout_steps=rollout_steps),
        steps=rollout_steps * iteration_count,
        envs=2 * worker_count,
        workers=worker_count,
        **options,
    )


def measure_learner_seconds(worker_count: int) -> float:
    """Return the median CPU time of the learner process per iteration."""
    cpu_times = []
    train_on_workers(worker_count, 40, on_progress=lambda _: cpu_times.append(time.process_time()))
    return np.median(np.diff(cpu_times))


def measure_message_sizes(worker_count: int) -> tuple[int, int]:
    """Return the bytes of the largest rollout request and response."""
    from rollick.distributed.rollout_worker import RolloutResponse
    from rollick.distributed.worker import RayWorker

    request_sizes, response_sizes = [], []
    submit_call, receive_result = RayWorker.submit_call, RayWorker.receive_result

    def record_request(worker, method, /, *arguments, **keywords):
        if method == "collect_rollout":
            request_sizes.append(len(pickle.dumps((method, arguments, keywords))))
        return submit_call(worker, method, *arguments, **keywords)

    def record_response(worker, *arguments):
        response = receive_result(worker, *arguments)
        if isinstance(response, RolloutResponse):
            response_sizes.append(len(pickle.dumps(response)))
        return response

    with mock.patch.multiple(RayWorker, submit_call=record_request, receive_result=record_response):
        train_on_workers(worker_count, 1)
    return max(request_sizes), max(response_sizes)


def measure_overhead(_: argparse.Namespace) -> Iterator[dict]:
    for worker_count in 2, 8:
        seconds = measure_learner_seconds(worker_count)
        request_size, response_size = measure_message_sizes(worker_count)
        yield dict(workers=worker_count, seconds=seconds, out=request_size, back=response_size)


def compare_with_rllib(arguments: argparse.Namespace) -> Iterator[dict]:
    for (env_id, target), seed in itertools.product(TARGET_BY_ENV.items(), range(SEED_COUNT)):
        yield run_trial("rollick-workers", "PPO", env_id, seed, target, timeout=200)
        if not load_results("cluster-peers", env_id=env_id, seed=seed):
            result = run_trial(
                "rllib", "PPO", env_id, seed, target, arguments.limit, python_path=arguments.rllib
            )
            append_result("cluster-peers", result)


def build_scaling_table() -> TableRows:
    yield "Workers", "Steps per second", "Parallel efficiency", "Time in evaluation"
    runs = load_results("cluster", part="scaling")
    for run in runs:
        efficiency = run["speed"] / run["workers"] / runs[0]["speed"]
        yield run["workers"], f"{run['speed']:.0f}", f"{efficiency:.0%}", f"{run['evaluation']:.0%}"


def build_returns_table() -> TableRows:
    yield "Rollout collection", "Return"
    for title, worker_count in ("In one process", None), ("On four workers", 4):
        runs = load_results("cluster", part="returns", workers=worker_count)
        scores = [run["score"] for run in runs]
        yield title, f"{np.mean(scores):.0f} ± {np.std(scores, ddof=1) / len(scores) ** 0.5:.0f}"


def build_rllib_table() -> TableRows:
    yield "Task", "rollick, s", "RLlib, s", "Speedup"
    for env_id in TARGET_BY_ENV:
        runs = load_results("cluster", part="race", env_id=env_id)
        rllib_runs = load_results("cluster-peers", env_id=env_id)
        seconds = statistics.median(run["seconds"] for run in runs)
        rllib_seconds = statistics.median(run["seconds"] for run in rllib_runs)
        prefix = "over " if sum(not run["reached"] for run in rllib_runs) > SEED_COUNT / 2 else ""
        speedup = f"{prefix}{rllib_seconds / seconds:.1f}x"
        yield env_id, f"{seconds:.1f}", f"{prefix}{rllib_seconds:.1f}", speedup


def build_projection_table() -> TableRows:
    """Extrapolate parallel efficiency from a linear fit of the learner's time per iteration."""
    small, large = load_results("cluster", part="costs")
    seconds_per_worker = (large["seconds"] - small["seconds"]) / (
        large["workers"] - small["workers"]
    )
    fixed_seconds = max(0, small["seconds"] - seconds_per_worker * small["workers"])
    message_bytes = large["out"] + large["back"]
    transfer_seconds = message_bytes / LINK_BYTES_PER_SECOND
    title = (
        f"Workers ({1000 * fixed_seconds:.1f} ms fixed, plus {1000 * seconds_per_worker:.2f} ms "
        f"and {message_bytes / 1000:.0f} kB per worker)"
    )
    yield title, "1 ms per step", "10 ms", "100 ms"
    rollout_seconds = STEPS_PER_WORKER * np.array([0.001, 0.01, 0.1])
    for worker_count in 8, 100, 1000:
        idle_seconds = fixed_seconds + worker_count * (seconds_per_worker + transfer_seconds)
        efficiencies = rollout_seconds / (rollout_seconds + idle_seconds)
        yield f"{worker_count:,}", *(f"{efficiency:.0%}" for efficiency in efficiencies)


PARTS = {
    "scaling": measure_scaling,
    "returns": measure_returns,
    "costs": measure_overhead,
    "race": compare_with_rllib,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--rllib", help="a Python interpreter with ray[rllib], torch and box2d")
    parser.add_argument("--limit", type=float, default=100, help="timeout per RLlib run, seconds")
    arguments = parser.parse_args()
    for part in arguments.parts:
        delete_results("cluster", part=part)
        for run in PARTS[part](arguments):
            append_result("cluster", {"part": part, **run})


if __name__ == "__main__":
    main()
