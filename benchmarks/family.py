"""Time to target for each agent and feature, against a peer that has it. See docs/benchmarks.md."""

import argparse
from typing import NamedTuple

from launch import append_result, delete_results, load_results, run_trial
from tasks import Peer

DQN_PEERS = (("sbx", "dqn"), ("sb3", "dqn"))
RECURRENT_PEERS = (("sb3-contrib", "RecurrentPPO"),)


class BenchmarkCase(NamedTuple):
    agent: str  # a rollick agent with default settings; "memory" is PPO(memory=True)
    env_id: str
    target: float
    peers: tuple[Peer, ...] = ()
    timeout: float = 150  # seconds per run


CASES = (
    BenchmarkCase("DQN", "CartPole-v1", 475, DQN_PEERS),
    BenchmarkCase("DQN", "Acrobot-v1", -100, DQN_PEERS),
    BenchmarkCase("DQN", "MountainCar-v0", -110, DQN_PEERS),
    BenchmarkCase("DQN", "LunarLander-v3", 200, DQN_PEERS),
    BenchmarkCase("TD3", "Pendulum-v1", -200, (("sbx", "td3"), ("sb3", "td3"))),
    BenchmarkCase("defaults", "MountainCar-v0", -110),
    BenchmarkCase("defaults", "MountainCarContinuous-v0", 90),
    BenchmarkCase("memory", "CartPoleNoVel-v1", 475, RECURRENT_PEERS),
    BenchmarkCase("memory", "popgym-RepeatPreviousEasy-v0", 0.9, RECURRENT_PEERS),
    BenchmarkCase("memory", "popgym-RepeatFirstEasy-v0", 0.9, RECURRENT_PEERS),
    BenchmarkCase("defaults", "Taxi-v4", 7, (("sb3-contrib", "MaskablePPO"),)),
    BenchmarkCase("defaults", "FetchReach-v4", 0.95, (("sb3", "sac"),)),
    BenchmarkCase("defaults", "parking-v0", 0.9, (("sb3-contrib", "TQC"),), timeout=400),
    BenchmarkCase("defaults", "MinAtar/Breakout-v1", 10, timeout=400),
)


def load_case_runs(results_name: str, case: BenchmarkCase, peer: Peer) -> list[dict]:
    library, algorithm = peer
    return load_results(results_name, library=library, algorithm=algorithm, env_id=case.env_id)


def select_fastest_peer(case: BenchmarkCase) -> Peer:
    """Compare on the first seed: by time to target, or by throughput if no peer reached it."""

    def get_sort_key(peer: Peer) -> tuple[bool, float]:
        run = load_case_runs("family-peers", case, peer)[0]
        return not run["reached"], run["seconds"] / (1 if run["reached"] else run["steps"])

    return min(case.peers, key=get_sort_key)


def run_trial_if_missing(results_name: str, case: BenchmarkCase, peer: Peer, seed: int) -> None:
    if not any(run["seed"] == seed for run in load_case_runs(results_name, case, peer)):
        append_result(results_name, run_trial(*peer, case.env_id, seed, case.target, case.timeout))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("rollick", "peers"))
    parser.add_argument("--tasks", nargs="+", default=[case.env_id for case in CASES])
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    cases = [case for case in CASES if case.env_id in arguments.tasks]
    for case in cases if arguments.only != "peers" else ():
        delete_results("family", env_id=case.env_id)
    for seed in range(arguments.seeds):
        for case in cases:
            if arguments.only != "peers":
                run_trial_if_missing("family", case, ("rollick", case.agent), seed)
            if arguments.only == "rollick" or not case.peers:
                continue
            if seed == 0:
                for peer in case.peers:
                    run_trial_if_missing("family-peers", case, peer, seed)
            else:
                peer = select_fastest_peer(case)
                if load_case_runs("family-peers", case, peer)[0]["seconds"] < case.timeout:
                    run_trial_if_missing("family-peers", case, peer, seed)


if __name__ == "__main__":
    main()
