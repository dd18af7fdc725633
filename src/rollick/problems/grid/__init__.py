"""Power systems: AC power flow, transient stability, and stability-constrained dispatch."""

import importlib
from typing import TYPE_CHECKING

from rollick.problems.grid.case import Case, Point, read_case
from rollick.problems.grid.limits import Violation, violations
from rollick.problems.grid.machines import Machines, read_machines
from rollick.problems.grid.network import Islanded
from rollick.problems.grid.problem import Loads, Problem
from rollick.problems.grid.simulator import Simulator, power_flow

if TYPE_CHECKING:
    from rollick.problems.grid.dispatch import Dispatch, write_dispatches
    from rollick.problems.grid.dispatcher import Dispatcher, load
    from rollick.problems.grid.evaluation import survey
    from rollick.problems.grid.loads import read_loads
    from rollick.problems.grid.training import train

__all__ = [
    "Case", "Dispatch", "Dispatcher", "Islanded", "Loads", "Machines", "Point", "Problem",
    "Simulator", "Violation", "load", "power_flow", "read_case", "read_loads", "read_machines",
    "survey", "train", "violations", "write_dispatches",
]  # fmt: skip

# Imported on first use, so that a power flow does not import the training engine.
_MODULE_BY_LAZY_NAME = {
    "Dispatch": "dispatch",
    "write_dispatches": "dispatch",
    "Dispatcher": "dispatcher",
    "load": "dispatcher",
    "read_loads": "loads",
    "survey": "evaluation",
    "train": "training",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _MODULE_BY_LAZY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULE_BY_LAZY_NAME[name]}"), name)
