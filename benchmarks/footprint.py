"""Inference latency for one observation, and peak memory of a run and of one ten times longer."""

import json
import resource
import statistics
import subprocess
import sys
import timeit

import gymnasium as gym
from launch import append_result, delete_results, get_python_path

LATENCY_AGENT_BY_ENV = {"CartPole-v1": "PPO", "HalfCheetah-v5": "SAC"}
MEMORY_RUNS_BY_ENV = {
    "CartPole-v1": [("rollick", 100_000), ("rollick", 1_000_000)],
    "Pendulum-v1": [("rollick", 20_000), ("rollick", 200_000)],
    # The headline has no SB3 run on MuJoCo. Both budgets extend well past the warm-up.
    "HalfCheetah-v5": [("rollick", 12_000), ("sb3", 500)],
}


def measure_latency(library: str, env_id: str) -> float:
    """Return microseconds per call. SB3's default networks are the Zoo's for these tasks."""
    obs, _ = gym.make(env_id).reset(seed=0)
    if library == "rollick":
        import rollick

        policy = rollick.train(env_id, steps=1).last
        timer = timeit.Timer(lambda: policy.act(obs))
    else:
        import stable_baselines3

        model = getattr(stable_baselines3, LATENCY_AGENT_BY_ENV[env_id])(
            "MlpPolicy", gym.make(env_id)
        )
        timer = timeit.Timer(lambda: model.predict(obs, deterministic=True))
    return round(statistics.median(timer.repeat(11, 1000)) * 1000, 1)


def measure_peak_megabytes(library: str, env_id: str, steps: int) -> int:
    if library == "rollick":
        import rollick

        rollick.train(env_id, steps=steps)
    else:
        import stable_baselines3

        stable_baselines3.SAC("MlpPolicy", gym.make(env_id)).learn(steps)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


MEASUREMENTS = {"latency": measure_latency, "peak_megabytes": measure_peak_megabytes}


def run_in_subprocess(library: str, function_name: str, *arguments: object) -> float:
    """Call one of the `MEASUREMENTS` in the virtual environment of `library`."""
    command = [get_python_path(library), __file__, json.dumps([function_name, library, *arguments])]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    for env_id in LATENCY_AGENT_BY_ENV | MEMORY_RUNS_BY_ENV:
        delete_results("footprint", env_id=env_id)
    for env_id in LATENCY_AGENT_BY_ENV:
        times = {
            library: run_in_subprocess(library, "latency", env_id) for library in ("rollick", "sb3")
        }
        append_result("footprint", dict(env_id=env_id, microseconds=times))
    for env_id, runs in MEMORY_RUNS_BY_ENV.items():
        peaks = [
            (library, steps, run_in_subprocess(library, "peak_megabytes", env_id, steps))
            for library, steps in runs
        ]
        append_result("footprint", dict(env_id=env_id, peaks=peaks))


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        function_name, *arguments = json.loads(sys.argv[1])
        print(MEASUREMENTS[function_name](*arguments))
