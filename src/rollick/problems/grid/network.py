"""The topology and per-unit admittances of a case."""

import re
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse import csgraph

from rollick.errors import Error
from rollick.problems.grid.case import ISOLATED, PQ, SLACK, Case

FAULT_PATTERN = re.compile(r"(\d{1,9})(?::(\d{1,9})-(\d{1,9})(?:/([1-9]))?)?")
MAX_LISTED_BUSES = 10


def format_buses(bus_numbers: np.ndarray) -> str:
    """Return the first bus numbers, for an error message."""
    suffix = " and more" if len(bus_numbers) > MAX_LISTED_BUSES else ""
    return ", ".join(map(str, bus_numbers[:MAX_LISTED_BUSES])) + suffix


class Islanded(Error):
    """The network is not connected, so one power flow or stability simulation cannot solve it."""


class BusFault(NamedTuple):
    """A three-phase short circuit."""

    bus_index: int
    branch_index: int | None  # the branch that is tripped to clear it


class PowerNetwork:
    """Masks, indices and admittances over all rows of a case.

    Elements that are out of service keep their rows and carry no current.

    Raises:
        Islanded: If the buses in service are not connected.
    """

    def __init__(self, case: Case):
        self.case, bus, branch = case, case.bus, case.branch
        self.from_buses = case.get_bus_indices(branch.start)
        self.to_buses = case.get_bus_indices(branch.end)
        self.generator_buses = case.get_bus_indices(case.gen.bus)

        self.is_energized = bus.type != ISOLATED
        self.is_closed = (
            (branch.status > 0)
            & self.is_energized[self.from_buses]
            & self.is_energized[self.to_buses]
        )
        self.is_online = (case.gen.status > 0) & self.is_energized[self.generator_buses]
        self.has_generator = np.isin(np.arange(len(bus)), self.generator_buses[self.is_online])
        self.is_voltage_controlled = self.has_generator & (bus.type != PQ)
        self.is_slack = self.has_generator & (bus.type == SLACK)
        self.has_fixed_qg = self.is_online & ~self.is_voltage_controlled[self.generator_buses]

        # As in MATPOWER, the first generator at a slack bus balances the system, and the last
        # generator at a bus sets its voltage.
        online = np.flatnonzero(self.is_online)
        first_at_bus = online[np.unique(self.generator_buses[online], return_index=True)[1]]
        self.slack_generators = first_at_bus[self.is_slack[self.generator_buses[first_at_bus]]]
        self.regulating_generators = np.zeros(len(bus), int)  # per bus
        np.maximum.at(self.regulating_generators, self.generator_buses[online], online)

        # The pi model: [[Yff, Yft], [Ytf, Ytt]], with shape [2, 2, branch].
        series = self.is_closed / np.where(self.is_closed, branch.r + 1j * branch.x, 1)
        tap = np.where(branch.tap, branch.tap, 1) * np.exp(1j * np.radians(branch["shift"]))
        y_tt = series + 0.5j * branch.b * self.is_closed
        self.branch_admittances = np.array(
            [[y_tt / abs(tap) ** 2, -series / tap.conj()], [-series / tap, y_tt]]
        )
        self._validate_connected(None, "The case")

    @property
    def branch_buses(self) -> np.ndarray:
        """The from-bus and to-bus indices, with shape [2, branch]."""
        return np.array([self.from_buses, self.to_buses])

    def build_admittance_matrix(self) -> np.ndarray:
        """Return Ybus, with shape [bus, bus]. Isolated buses are grounded to keep it invertible."""
        bus, ends = self.case.bus, self.branch_buses
        matrix = np.diag(np.where(self.is_energized, (bus.gs + 1j * bus.bs) / self.case.base, 1))
        np.add.at(matrix, (ends[:, None], ends), self.branch_admittances)
        return matrix

    def parse_fault(self, text: str) -> BusFault:
        """Parse BUS, BUS:FROM-TO or BUS:FROM-TO/CIRCUIT.

        Raises:
            Error: If `text` is malformed, or names a bus or line that is not in service.
            Islanded: If tripping the line disconnects the network.
        """
        match = FAULT_PATTERN.fullmatch(str(text).replace(" ", ""))
        if not match:
            raise Error(f"A fault must be BUS:FROM-TO, such as 21:21-22, not {text!r:.50}.")
        bus_numbers = [int(group) for group in match.groups()[:3] if group]
        try:
            bus_index, *ends = self.case.get_bus_indices(bus_numbers).tolist()
        except Error as error:
            raise Error(f"For the fault {text}, {error}") from None
        if not self.is_energized[bus_index]:
            raise Error(f"For the fault {text}, the bus is out of service.")
        if not ends:
            return BusFault(bus_index, None)
        circuits = np.flatnonzero(self.is_closed & np.isin(self.branch_buses, ends).all(0))
        circuit_number = int(match[4] or 1)
        if len(circuits) < circuit_number:
            raise Error(f"For the fault {text}, there is no such line in service.")
        branch_index = int(circuits[circuit_number - 1])
        self._validate_connected(branch_index, f"After the fault {text}, the grid")
        return BusFault(bus_index, branch_index)

    def _validate_connected(self, tripped_branch: int | None, subject: str) -> None:
        is_closed = self.is_closed & (np.arange(len(self.is_closed)) != tripped_branch)
        edges = np.ones(is_closed.sum()), (self.from_buses[is_closed], self.to_buses[is_closed])
        graph = scipy.sparse.coo_array(edges, (len(self.is_energized),) * 2)
        _, components = csgraph.connected_components(graph, directed=False)
        largest_component = np.bincount(components[self.is_energized]).argmax()
        islanded = self.case.bus.number[self.is_energized & (components != largest_component)]
        if len(islanded):
            raise Islanded(
                f"{subject} has an island: no line leads to bus {format_buses(islanded)}."
            )
