"""A verified dispatch, and its output as a table or a MATPOWER case."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rollick import tables
from rollick.errors import Error
from rollick.files import to_path, validate_output, write_atomically
from rollick.problems.grid.case import ISOLATED, Case, get_case_matrices, is_case_path
from rollick.problems.grid.flow import DIVERGED_MESSAGE, PowerFlow
from rollick.problems.grid.limits import LIMIT_KINDS
from rollick.problems.grid.matlab import format_matrices
from rollick.problems.grid.network import PowerNetwork
from rollick.problems.grid.problem import ControlEvaluation, Loads, Problem

GEN_COLUMN_BY_KEY = {"pg_mw": "pg", "qg_mvar": "qg", "vg_pu": "vg"}
# One for each of LIMIT_KINDS, and one for the rotor angle.
MARGIN_KEYS = (
    "voltage_pu", "real_power_mw", "reactive_power_mvar", "flow_mva", "angle_deg", "swing_deg",
)  # fmt: skip


class Dispatch(NamedTuple):
    """The set-points for one load pattern, and the result of their full simulation."""

    status: str  # secure, violated, unstable or diverged
    method: str | None  # what made it secure: agent, polished, repaired or restarted
    cost: float | None  # per hour
    case: Case  # with these loads and set-points, and their solved power flow
    margins: dict[str, float | None]  # the minimum of each kind; negative if a limit is violated
    broken: list[str]  # a message for each violated limit and unstable fault
    sturdy: bool  # whether it is also stable with a clearing time that is 2% longer

    @property
    def secure(self) -> bool:
        """Whether it meets every static limit, and is stable after every fault."""
        return self.status == "secure"

    @property
    def generators(self) -> list[dict[str, Any]]:
        """The set-points of the generators in service, which are None if the flow diverged."""
        gen, has_flow = self.case.gen, self.cost is not None
        return [
            {"generator": index + 1, "bus": int(gen.bus[index])}
            | {
                key: float(gen[column][index]) if has_flow else None
                for key, column in GEN_COLUMN_BY_KEY.items()
            }
            for index in np.flatnonzero(PowerNetwork(self.case).is_online).tolist()
        ]

    def as_dict(self) -> dict[str, Any]:
        """Return the fields that `--json` prints."""
        fields = {name: value for name, value in self._asdict().items() if name != "case"}
        load_mw = float(self.case.bus.pd[self.case.bus.type != ISOLATED].sum())
        return {"secure": self.secure, **fields, "load_mw": load_mw, "generators": self.generators}

    @classmethod
    def from_evaluation(
        cls, problem: Problem, loads: Loads, evaluation: ControlEvaluation, method: str | None
    ) -> "Dispatch":
        """Summarize the evaluation of one control vector."""
        case, margins = _create_solved_case(problem, loads, evaluation), dict.fromkeys(MARGIN_KEYS)
        simulation, limits = evaluation.simulation, problem.limits
        if not simulation.flow.converged:
            return cls("diverged", method, None, case, margins, [DIVERGED_MESSAGE], False)
        static_margins = limits.compute_margins(simulation.flow)
        groups = [static_margins[limits.kinds == kind] for kind in LIMIT_KINDS]
        groups.append(180 - simulation.peak_spread_deg)
        for key, group in zip(MARGIN_KEYS, groups, strict=True):
            margins[key] = float(group.min()) if np.isfinite(group).any() else None
        instabilities = [
            f"Synchronism is lost {seconds:.2f} s into the fault {name}."
            for name, is_stable, seconds in zip(
                problem.simulator.fault_names, simulation.stable, simulation.lost_at, strict=True
            )
            if not is_stable
        ]
        return cls(
            status="secure" if evaluation.secure else "unstable" if instabilities else "violated",
            method=method,
            cost=float(evaluation.cost),
            case=case,
            margins=margins,
            broken=[*instabilities, *map(str, limits.find_violations(simulation.flow))],
            sturdy=evaluation.is_robust,
        )


def _create_solved_case(problem: Problem, loads: Loads, evaluation: ControlEvaluation) -> Case:
    network, flow = problem.network, evaluation.simulation.flow
    bus, gen = problem.case.bus.copy(), problem.case.gen.copy()
    bus["pd"], bus["qd"], gen["pg"], gen["vg"] = problem.point(loads, evaluation.controls)
    if flow.converged:
        is_energized = network.is_energized
        bus.vm[is_energized] = abs(flow.voltage)[is_energized]
        bus.va[is_energized] = np.degrees(flow.angle)[is_energized]
        gen["pg"], gen["qg"] = flow.pg, _allocate_reactive_power(problem, flow)
    return problem.case._replace(bus=bus, gen=gen)


def _allocate_reactive_power(problem: Problem, flow: PowerFlow) -> np.ndarray:
    """Return qg, with the generators at one bus at the same fraction of their reactive ranges."""
    network = problem.network
    gen, is_regulating = network.case.gen, network.is_online & ~network.has_fixed_qg
    buses = network.generator_buses[is_regulating]
    limits = np.array(problem.limits.capability.compute_reactive_limits(flow.pg))[:, is_regulating]
    bus_q = flow.generation.imag[buses]
    finite_limits = abs(np.nan_to_num(limits, posinf=0, neginf=0)).sum(0)
    limit_cap = np.bincount(buses, finite_limits)[buses] + abs(bus_q)  # replaces infinite limits
    low, high = limits.clip(-limit_cap, limit_cap)
    ranges, surplus = high - low + 1e-9, bus_q - np.bincount(buses, low)[buses]
    qg = gen.qg.copy()
    qg[is_regulating] = low + surplus * ranges / np.bincount(buses, ranges)[buses]
    return qg


def write_dispatches(
    destination: str | os.PathLike[str],
    dispatches: Mapping[str, Dispatch],
    *,
    replace: bool = False,
) -> None:
    """Write dispatches as a table with one row per pattern and generator, or as a MATPOWER case.

    Args:
        destination: A table, or a .m file for a single secure dispatch.
        dispatches: The dispatches by pattern name.
        replace: Whether to overwrite an existing destination.

    Raises:
        Error: If the destination exists, or is a .m file for several or insecure dispatches.
    """
    if not (isinstance(dispatches, Mapping) and dispatches):
        raise Error(
            "dispatches must map one or more names to dispatches, as in {'noon': dispatch}."
        )
    if not is_case_path(destination):
        rows = [
            {"pattern": name, "secure": dispatch.secure, **generator, "cost": dispatch.cost}
            | {f"margin_{key}": margin for key, margin in dispatch.margins.items()}
            | {"broken": " ".join(dispatch.broken)}
            for name, dispatch in dispatches.items()
            for generator in dispatch.generators
        ]
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        return tables.write(destination, columns, replace=replace)
    validate_destination(destination, len(dispatches), replace)
    (dispatch,), path = dispatches.values(), to_path(destination)
    if not dispatch.secure:
        raise Error("This dispatch is not secure, which a .m file cannot record. Write a table.")
    write_atomically(path, format_matrices(get_case_matrices(dispatch.case), path.stem).encode())


def validate_destination(
    destination: str | os.PathLike[str], pattern_count: int, replace: bool
) -> None:
    """Raise `Error` unless `pattern_count` dispatches can be written to `destination`."""
    if not is_case_path(destination):
        return tables.require_writable(destination, replace=replace)
    if pattern_count != 1:
        raise Error(f"A .m file contains one load pattern, not {pattern_count:,}. Write a table.")
    validate_output(to_path(destination), replace=replace)
