"""Small power systems for the grid tests."""

from pathlib import Path

from rollick.problems import grid
from support.grid_reference import write_case
from support.helpers import TESTS_DIRECTORY

# case9 with the fault 8:8-9, cleared at 0.25 s
RELEASED_DISPATCHER = TESTS_DIRECTORY / "fixtures/format-5-dispatcher.safetensors"
CASE9_MACHINES = {"bus": [1, 2, 3], "h": [23.64, 6.4, 3.01], "xd": [0.0608, 0.1198, 0.1813]}
TWO_BUS_CASE = """function mpc = two
% mpc.bus = [1 2 3];
mpc.baseMVA = 100;
mpc.bus = [1,3,0,0,0,0,1,1,0,1,1,1.1,0.9; 2, 2, 0, 0, 0, 0, 1, 1, 0, 1, 1, 1.1, 0.9]
mpc.gen = [
  1 0 0 Inf -Inf 1 100 1 999 -999  % an infinite bus
  2 80 0 99 -99 ...
     1 100 1 99 0;
];
mpc.branch = [1 2 0 0.3 0 50 0 0 0 0 1];
"""


def parse_case(text=TWO_BUS_CASE):
    Path("two.m").write_text(text, "utf-8")
    return grid.read_case("two.m")


def convert_case(pypower_case):
    """Write the case to generated.m, and read it with rollick."""
    return grid.read_case(write_case("generated.m", pypower_case))


def create_case9_problem(pypower_case, **simulator_options):
    """Return the dispatch problem of a modified case9, with the fault 8:8-9."""
    case = convert_case(pypower_case)
    machines = grid.read_machines(case, CASE9_MACHINES)
    return grid.Problem(grid.Simulator(case, ["8:8-9"], machines, **simulator_options))
