"""Fault simulation throughput and accuracy, against ANDES. See docs/benchmarks.md."""

import sys
import tempfile
import time
from statistics import median

import numpy as np
from launch import PROJECT_DIRECTORY, TableRows, append_result, delete_results, load_results

FAULTS = (21, (21, 22)), (29, (28, 29))  # the faulted bus and the tripped line
FAULT_NAMES = [f"{bus}:{from_bus}-{to_bus}" for bus, (from_bus, to_bus) in FAULTS]
SAMPLE_COUNT, REFERENCE_SAMPLE_COUNT = 2048, 5


def main() -> None:
    sys.path.append(str(PROJECT_DIRECTORY / "tests"))
    from pypower.api import case39
    from support.grid_reference import simulate_with_andes, write_case

    from rollick.problems import grid

    case, rng = grid.read_case("case39"), np.random.default_rng(0)
    simulator = grid.Simulator(case, FAULT_NAMES)
    (pd, qd, pg, vg), scale = case.point, rng.uniform(0.7, 1.2, (SAMPLE_COUNT, len(case.bus)))
    output_weights = np.ones(len(pg))
    # Otherwise the second fault is always unstable, and ANDES terminates early.
    output_weights[-2] = 0.7
    pg = pg * output_weights * (scale @ pd)[:, None] / (pg @ output_weights)
    points, rates = grid.Point(pd * scale, qd * scale, pg, vg), []
    for _ in range(4):
        start_time, result = time.monotonic(), simulator.run(points)
        rates.append(result.stable.size / (time.monotonic() - start_time))
    angle_errors, seconds = [], []
    with tempfile.TemporaryDirectory() as directory:
        for row in np.flatnonzero(result.stable.all(1))[:REFERENCE_SAMPLE_COUNT]:
            pypower_case = case39()
            pypower_case["bus"][:, 2], pypower_case["bus"][:, 3] = points.pd[row], points.qd[row]
            pypower_case["gen"][:, 1] = pg[row]
            path = write_case(f"{directory}/case.m", pypower_case)
            for (bus, line), rollick_peak in zip(FAULTS, result.peak_spread_deg[row], strict=True):
                scenario = path, simulator.machines, bus, line, 0.1, 10
                seconds.append(simulate_with_andes(*scenario, 1 / 30, directory)[2])
                _, angles, _ = simulate_with_andes(*scenario, 0.005, directory)
                angle_errors.append(abs(np.ptp(angles, 1).max() - rollick_peak))
    delete_results("grid")
    append_result(
        "grid",
        dict(rate=round(median(rates[1:])), andes=1 / median(seconds), gap=max(angle_errors)),
    )


def build_grid_table() -> TableRows:
    yield "rollick, faults/s", "ANDES, faults/s", "Speedup", "Max peak angle error, degrees"
    for run in load_results("grid"):
        rates = f"{run['rate']:,}", f"{run['andes']:.2f}", f"{run['rate'] / run['andes']:,.0f}x"
        yield *rates, f"{run['gap']:.2f}"


if __name__ == "__main__":
    main()
