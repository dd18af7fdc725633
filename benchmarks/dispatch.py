"""Secure dispatch on case39, against a particle swarm (PSO) and OPF. See docs/benchmarks.md."""

import functools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import mean, median

import numpy as np
from grid import FAULT_NAMES, FAULTS
from launch import PROJECT_DIRECTORY, TableRows, append_result, delete_results, load_results

sys.path.append(str(PROJECT_DIRECTORY / "tests"))

SEED = 2304
PATTERN_COUNT = 1000
SWARM_PATTERN_COUNT = 30
VERIFIED_PATTERN_COUNT = 50
PARTICLE_COUNT, SWARM_ITERATION_COUNT = 200, 150
TITLE_BY_METHOD = {
    "dispatch": "**`rollick grid dispatch`**",
    "repair": "With `--polish 0`",
    "agent": "Agent only, verified by simulation",
    "search": "Local search, without the agent",
    "opf": "PYPOWER's OPF, without stability constraints",
}


def time_dispatch(compute_dispatch: Callable, loads) -> dict:
    start_time = time.monotonic()
    result = compute_dispatch(loads)
    return dict(secure=bool(result.secure), cost=result.cost, seconds=time.monotonic() - start_time)


def run_particle_swarm(problem, loads):
    """Maximize the agent's reward, with Clerc's constriction coefficients."""
    rng, span = np.random.default_rng(0), problem.high - problem.low
    positions = problem.low + span * rng.random((PARTICLE_COUNT, len(span)))
    velocities = np.zeros_like(positions)
    best_positions, best_rewards = positions.copy(), np.full(PARTICLE_COUNT, -np.inf)
    for _ in range(SWARM_ITERATION_COUNT):
        rewards = problem.evaluate_controls(loads, positions).reward
        is_improved = rewards > best_rewards
        best_positions[is_improved] = positions[is_improved]
        best_rewards = np.maximum(rewards, best_rewards)
        offsets = [best_positions - positions, best_positions[best_rewards.argmax()] - positions]
        accelerations = (rng.random((2, *positions.shape)) * offsets).sum(0)
        velocities = (0.7298 * velocities + 1.4962 * accelerations).clip(-span / 5, span / 5)
        positions = (positions + velocities).clip(problem.low, problem.high)
    return problem.evaluate_controls(loads, best_positions[best_rewards.argmax()])


def solve_opf(loads) -> tuple:
    """Return PYPOWER's success flag, cost, seconds, and set-points as [pg or vg, generator]."""
    from pypower.api import case39, ppoption, runopf

    case = case39()
    case["bus"][:, 2], case["bus"][:, 3] = loads
    start_time = time.monotonic()
    result = runopf(case, ppoption(VERBOSE=0, OUT_ALL=0))
    return result["success"], result["f"], time.monotonic() - start_time, result["gen"][:, [1, 5]].T


def verify_dispatch(path: str, machines) -> bool:
    """Return whether a case file is stable in ANDES and within limits in PYPOWER."""
    from support.grid_reference import (
        is_within_limits,
        read_pypower_case,
        run_pypower_flow,
        simulate_with_andes,
    )

    with tempfile.TemporaryDirectory() as directory:
        simulations = (
            simulate_with_andes(path, machines, *fault, 0.1, 10, 0.02, directory)
            for fault in FAULTS
        )
        is_stable = all(np.ptp(angles, 1).max() < 180 for _, angles, _ in simulations)
    return is_stable and is_within_limits(run_pypower_flow(read_pypower_case(path)))


def run_missing_baselines(patterns: list, pool: ProcessPoolExecutor) -> None:
    """Run OPF and the particle swarm at the nominal clearing time, with no clearing margin."""
    from rollick.problems import grid

    simulator = grid.Simulator(grid.read_case("case39"), FAULT_NAMES)

    def run_without_delay(point):
        result = simulator.run(point)
        return result, result.stable

    simulator.run_with_delayed_clearing = run_without_delay
    problem = grid.Problem(simulator)
    if not load_results("dispatch", way="opf"):
        solutions = pool.map(solve_opf, patterns)
        is_solved, costs, times, set_points = map(np.array, zip(*solutions, strict=True))
        points = grid.Point(*np.swapaxes(patterns, 0, 1), *set_points.swapaxes(0, 1))
        is_secure = is_solved & simulator.run(points).stable.all(1)
        runs = [
            dict(secure=bool(secure), cost=cost, seconds=seconds)
            for secure, cost, seconds in zip(is_secure, costs, times, strict=True)
        ]
        store_runs("opf", runs, solved=int(is_solved.sum()))
    if not load_results("dispatch", way="swarm"):
        for batch_size in 1, PARTICLE_COUNT:  # compiles
            problem.evaluate_controls(patterns[0], np.tile(problem.low, (batch_size, 1)))
        run_swarm = functools.partial(run_particle_swarm, problem)
        runs = [time_dispatch(run_swarm, loads) for loads in patterns[:SWARM_PATTERN_COUNT]]
        store_runs("swarm", runs)


def store_runs(method: str, runs: list[dict], **extra_fields) -> None:
    """Replace the result of `method`. The cost of an insecure dispatch is stored as None."""
    delete_results("dispatch", way=method)
    costs = [round(float(run["cost"]), 1) if run["secure"] else None for run in runs]
    seconds = [run["seconds"] for run in runs]
    times = dict(seconds=mean(seconds), on_swarms=mean(seconds[:SWARM_PATTERN_COUNT]))
    append_result("dispatch", dict(way=method, **times, **extra_fields, curve=costs))


def main() -> None:
    from rollick.problems import grid

    with (
        tempfile.TemporaryDirectory() as directory,
        ProcessPoolExecutor(2, get_context("spawn")) as pool,
    ):
        command = sys.executable, "-m", "rollick", "grid", "train", "case39", "--out", directory
        start_time = time.monotonic()
        subprocess.run([*command, *(f"--fault={name}" for name in FAULT_NAMES)], check=True)
        training_seconds = time.monotonic() - start_time
        dispatcher = grid.load(directory)
        problem = dispatcher.problem
        sampled_loads = problem.sample_loads(np.random.default_rng(SEED), PATTERN_COUNT)
        patterns = list(map(grid.Loads, *sampled_loads))
        paths = [f"{directory}/case{index}.m" for index in range(VERIFIED_PATTERN_COUNT)]
        for path, loads in zip(paths, patterns, strict=False):
            grid.write_dispatches(path, {"1": dispatcher.dispatch(loads)})
        verified_count = sum(
            pool.map(verify_dispatch, paths, [problem.simulator.machines] * len(paths))
        )
        extra_fields = {"dispatch": dict(training=training_seconds, confirmed=verified_count)}
        for method, compute_dispatch in {
            "agent": dispatcher.propose_controls,
            "repair": functools.partial(dispatcher.dispatch, polish=0),
            "dispatch": dispatcher.dispatch,
            "search": dispatcher.search,
        }.items():
            runs = [time_dispatch(compute_dispatch, loads) for loads in patterns]
            store_runs(method, runs, **extra_fields.get(method, {}))
        run_missing_baselines(patterns, pool)


def compute_cost_increases(costs: list, baseline_costs: list) -> list[float]:
    """Return percentages, for the patterns on which both dispatches are secure."""
    pairs = zip(costs, baseline_costs, strict=False)
    return [100 * (cost / baseline - 1) for cost, baseline in pairs if cost and baseline]


def build_dispatch_table() -> TableRows:
    runs = {run["way"]: run for run in load_results("dispatch")}
    costs_by_pattern = zip(*(runs[method]["curve"] for method in TITLE_BY_METHOD), strict=True)
    feasible_count = sum(map(any, costs_by_pattern))
    yield "Method", f"Secure, of {feasible_count:,}", "Cost above OPF", "Mean time, ms"
    for method, title in TITLE_BY_METHOD.items():
        costs, milliseconds = runs[method]["curve"], 1000 * runs[method]["seconds"]
        increase = mean(compute_cost_increases(costs, runs["opf"]["curve"]))
        yield title, f"{sum(map(bool, costs)):,}", f"{increase:.2f}%", f"{milliseconds:.0f}"


def build_swarm_table() -> TableRows:
    (run,) = load_results("dispatch", way="dispatch")
    (swarm_run,) = load_results("dispatch", way="swarm")
    increases = compute_cost_increases(run["curve"], swarm_run["curve"])
    secure_count = sum(map(bool, swarm_run["curve"]))
    speedup = swarm_run["seconds"] / run["on_swarms"]
    yield "Metric", "Result"
    yield "Secure dispatches by PSO", f"{secure_count} of {SWARM_PATTERN_COUNT}"
    yield (
        "rollick's cost relative to PSO, median and worst",
        f"{median(increases):+.2f}%, {max(increases):+.2f}%",
    )
    yield "PSO time per pattern", f"{swarm_run['seconds']:.1f} s, {speedup:.0f}x rollick's"
    yield "Training time, whole command", f"{run['training']:.0f} s"
    yield "Verified by PYPOWER and ANDES", f"{run['confirmed']} of {VERIFIED_PATTERN_COUNT}"


if __name__ == "__main__":
    main()
