"""Time to target on JAX environments: rollick against tuned Rejax. See docs/benchmarks.md."""

import argparse

from family import BenchmarkCase, run_trial_if_missing
from launch import delete_results

SEEDS = range(5)
ROLLICK_LIBRARIES = "rollick-compiled", "rollick-gymnax"  # built-in environments, and Gymnax's
TIMEOUT_SECONDS = 30
TARGETS = {"CartPole-v1": 475, "Acrobot-v1": -100, "Pendulum-v1": -200, "MountainCar-v0": -110}
CASES = tuple(
    BenchmarkCase(agent, env_id, TARGETS[env_id], (("rejax", agent),), TIMEOUT_SECONDS)
    for agent, third_env_id in (
        ("PPO", "Pendulum-v1"),
        ("SAC", "Pendulum-v1"),
        ("DQN", "MountainCar-v0"),
    )
    for env_id in ("CartPole-v1", "Acrobot-v1", third_env_id)
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("rollick", "peers"))
    only = parser.parse_args().only
    for env_id in TARGETS if only != "peers" else ():
        delete_results("compiled", env_id=env_id)
    for seed in SEEDS:
        for case in CASES:
            for library in ROLLICK_LIBRARIES if only != "peers" else ():
                run_trial_if_missing("compiled", case, (library, case.agent), seed)
            if only != "rollick":
                run_trial_if_missing("compiled-peers", case, case.peers[0], seed)


if __name__ == "__main__":
    main()
