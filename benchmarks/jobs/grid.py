"""Power flow, fault simulation and dispatch."""

import functools
from pathlib import Path

import numpy as np

from jobs import Job

NINE_BUS_DISPATCHER_PATH = str(
    Path(__file__).parents[2] / "tests/fixtures/format-5-dispatcher.safetensors"
)
FAULTS = ["21:21-22", "29:28-29"]
FAULT_OPTIONS = [f"--fault={name}" for name in FAULTS]


def write_ring_case(buses: int) -> str:
    """Write a case in which every tenth bus supplies the next nine, and its machines.csv."""
    from rollick.problems.grid.matlab import format_matrices

    bus_numbers, generator_buses = range(1, buses + 1), range(1, buses + 1, 10)
    bus_types = {1: 3} | dict.fromkeys(generator_buses[1:], 2)
    rows = {
        "baseMVA": [[100]],
        "bus": [
            [x, bus_types.get(x, 1), 10, 2, 0, 0, 1, 1, 0, 230, 1, 1.1, 0.9] for x in bus_numbers
        ],
        "gen": [[x, 100, 0, 99, -99, 1, 100, 1, 200, 0] for x in generator_buses],
        "branch": [
            [x, (x + offset) % buses + 1, 0.001, 0.03, 0, 250, 0, 0, 0, 0, 1]
            for x in bus_numbers
            for offset in (0, 6)
        ],
    }
    Path("ring.m").write_text(format_matrices(rows, "ring"))
    Path("machines.csv").write_text("bus,h,xd\n" + "".join(f"{x},5,0.2\n" for x in generator_buses))
    return "ring.m"


def write_loads(patterns: int) -> str:
    demands = np.random.default_rng(0).uniform(70, 120, (patterns, 3))
    rows = (
        f"{row},{5 + 2 * load_index},{mw:.1f}\n"
        for (row, load_index), mw in np.ndenumerate(demands)
    )
    Path("loads.csv").write_text("pattern,bus,pd\n" + "".join(rows))
    return "loads.csv"


def prepare_simulate(buses: int) -> list[str]:
    return ["grid", "simulate", write_ring_case(buses), "--machines=machines.csv", "--fault=2:2-3"]


def prepare_read_case(buses: int):
    from rollick.problems import grid

    path = write_ring_case(buses)
    return lambda: grid.read_machines(grid.read_case(path), "machines.csv")


def prepare_batch(with_faults: bool, samples: int):
    from rollick.problems import grid

    case, scale = grid.read_case("case39"), np.linspace(0.6, 1, samples)[:, None]
    point = grid.Point(*(x * scale for x in case.point[:3]), case.point.vg)
    run = grid.Simulator(case, FAULTS).run if with_faults else lambda x: grid.power_flow(case, x)
    return lambda: run(point)


def prepare_critical_clearing(faults: int) -> list[str]:
    names = [f"--fault={bus}" for bus in range(1, faults + 1)]
    return ["grid", "simulate", "case39", *names, "--critical", "--plot=swings.png"]


def prepare_read_loads(patterns: int):
    from rollick.problems import grid

    return functools.partial(
        grid.read_loads, grid.load(NINE_BUS_DISPATCHER_PATH).problem.case, write_loads(patterns)
    )


JOBS = [
    Job("rollick grid flow", "buses", 120, lambda n: ["grid", "flow", write_ring_case(n)]),
    Job("rollick grid simulate", "buses", 120, prepare_simulate),
    Job(
        "rollick grid simulate --critical --plot",
        "faults on 39 buses",
        1,
        prepare_critical_clearing,
    ),
    Job(
        "rollick grid train",
        "patterns on 39 buses",
        250,
        lambda n: ["grid", "train", "case39", *FAULT_OPTIONS, f"--steps={n}"],
    ),
    Job(
        "rollick grid dispatch",
        "patterns on 9 buses",
        10,
        lambda n: [
            "grid",
            "dispatch",
            NINE_BUS_DISPATCHER_PATH,
            write_loads(n),
            "--out=dispatch.csv",
        ],
    ),
    Job("grid.read_case and read_machines", "buses", 300, prepare_read_case),
    Job("grid.read_loads", "patterns on 9 buses", 8760, prepare_read_loads),
    Job("grid.power_flow", "samples on 39 buses", 300, functools.partial(prepare_batch, False)),
    Job("grid.Simulator.run", "samples on 39 buses", 300, functools.partial(prepare_batch, True)),
]
