"""What a user waits: wall time from starting a process until it exits with a saved policy.

rollick runs as `rollick train ENV --target R`, against tuned SB3 and SBX. See docs/benchmarks.md.
"""

import argparse
import importlib.metadata
import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from launch import (
    BENCHMARKS_DIRECTORY,
    PEER_PYTHON,
    acquire_timing_lock,
    append_result,
    delete_results,
    load_results,
)
from tasks import SCORING_EPISODE_COUNT, SCORING_SEED, TASKS, Peer

ROLLICK = Path(sys.executable).with_name("rollick")
# A peer that takes longer than this runs only the first seed.
SINGLE_SEED_THRESHOLD_SECONDS = 300
# The other peers time out at this multiple of the fastest one's time.
SLOWER_PEER_TIMEOUT_FACTOR = 1.2


def get_processor_name() -> str:
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    return f"{fields['model name']} (family {fields['cpu family']})"


def create_process_environment(cache_directory: Path) -> dict[str, str]:
    """Return environment variables with an empty compilation cache, and bytecode enabled."""
    variables = os.environ | {"XDG_CACHE_HOME": str(cache_directory)}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    return variables


def time_command(command: list, directory: Path, timeout: float) -> tuple[dict, dict | None]:
    """Return the seconds and peak memory of `command`, and its JSON output unless it timed out."""
    with acquire_timing_lock(), tempfile.TemporaryFile() as output:
        start_time = time.monotonic()
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=output,
            stderr=subprocess.DEVNULL,
            env=create_process_environment(directory / "cache"),
        )
        timer = threading.Timer(timeout, process.kill)
        timer.start()
        *_, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - start_time
        timer.cancel()
        output.seek(0)
        cost = {"seconds": round(seconds, 3), "peak_mb": usage.ru_maxrss // 1024}
        return cost, json.load(output) if seconds < timeout else None


def run_json_command(command: list, directory: Path) -> dict:
    environment = create_process_environment(directory / "cache")
    return json.loads(subprocess.check_output(list(map(str, command)), env=environment))


def summarize_returns(returns: list[float], target: float) -> dict:
    """A policy reaches `target` unless it falls short by more than its standard error."""
    mean = statistics.fmean(returns)
    standard_error = statistics.stdev(returns) / math.sqrt(len(returns))
    return {"score": round(mean, 2), "reached": mean + standard_error >= target}


def measure_rollick(env_id: str, seed: int, timeout: float, directory: Path) -> dict:
    target, run_directory = TASKS[env_id].target, directory / "run"
    command = [ROLLICK, "train", env_id, f"--target={target}", f"--seed={seed}", "--json"]
    result, output = time_command([*command, "--out", run_directory], directory, timeout)
    result["version"] = importlib.metadata.version("rollick")
    if output is None:
        return result | {"reached": False}
    options = [f"--episodes={SCORING_EPISODE_COUNT}", f"--seed={SCORING_SEED}", "--json"]
    score = run_json_command([ROLLICK, "eval", run_directory, *options], directory)
    return result | {"steps": output["steps"]} | summarize_returns(score["returns"], target)


def measure_peer(peer: Peer, env_id: str, seed: int, timeout: float, directory: Path) -> dict:
    program = [PEER_PYTHON, BENCHMARKS_DIRECTORY / "headline_peer.py"]
    arguments = [*peer, env_id, seed, directory]
    result, output = time_command([*program, "train", *arguments], directory, timeout)
    if output is None:
        return result | {"reached": False}
    score = run_json_command([*program, "score", *arguments], directory)
    return result | output | summarize_returns(score["returns"], TASKS[env_id].target)


def run_rollick(env_id: str, seed: int, timeout: float) -> None:
    key = dict(library="rollick", algorithm="defaults", env_id=env_id, seed=seed)
    with tempfile.TemporaryDirectory() as directory:
        result = measure_rollick(env_id, seed, timeout, Path(directory))
    delete_results("headline", **key)
    append_result("headline", key | result | {"processor": get_processor_name()})


def run_peers(env_id: str, seed: int, timeout: float, peer_count: int | None) -> None:
    """Run each peer that has no stored result for `seed` on this processor, unless it is slow."""
    for library, algorithm in TASKS[env_id].peers[:peer_count]:
        key = dict(env_id=env_id, processor=get_processor_name())
        first_runs = [
            run for run in load_results("headline-peers", **key, seed=0) if "steps" in run
        ]
        fastest = min(first_runs, key=lambda run: run["seconds"], default=None)
        key |= dict(library=library, algorithm=algorithm)
        if load_results("headline-peers", **key, seed=seed):
            continue
        if seed > 0 and not (
            fastest
            and key.items() <= fastest.items()
            and fastest["seconds"] <= SINGLE_SEED_THRESHOLD_SECONDS
        ):
            continue
        limit = timeout
        if seed == 0 and fastest:
            limit = SLOWER_PEER_TIMEOUT_FACTOR * fastest["seconds"]
        with tempfile.TemporaryDirectory() as directory:
            result = measure_peer((library, algorithm), env_id, seed, limit, Path(directory))
        append_result("headline-peers", key | {"seed": seed} | result)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, default=5, help="the number of seeds")
    parser.add_argument("--only", choices=["rollick", "peers"], help="skip the other side")
    parser.add_argument("--peers", type=int, help="run only this many of each task's peers")
    parser.add_argument("--timeout", type=float, default=2400, help="for each run, in seconds")
    arguments = parser.parse_args()
    for env_id in arguments.tasks:
        for seed in range(arguments.seeds):
            if arguments.only != "peers":
                run_rollick(env_id, seed, arguments.timeout)
            if arguments.only != "rollick":
                run_peers(env_id, seed, arguments.timeout, arguments.peers)


if __name__ == "__main__":
    main()
