"""MATPOWER cases: reading and validating the bus, generator and branch matrices."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rollick.errors import Error, validate_number
from rollick.files import to_path, validate_input_file, wrap_read_errors
from rollick.problems.grid.matlab import Matrices, parse_matrices

DATA_DIRECTORY = Path(__file__).parent / "data"
BUILT_IN_CASES = ("case39",)
MAX_BUSES, MAX_FILE_BYTES = 3000, 2**23
MIN_MAGNITUDE, MAX_MAGNITUDE = 1e-12, 10**12  # outside this range, products could overflow
PQ, PV, SLACK, ISOLATED = 1, 2, 3, 4  # bus types

# The leading columns of each matrix, in MATPOWER's order.
COLUMNS = {
    "bus": "number type pd qd gs bs area vm va base_kv zone vmax vmin",
    "gen": "bus pg qg qmax qmin vg mbase status pmax pmin pc1 pc2 qc1min qc1max qc2min qc2max",
    "branch": "start end r x b rate rate_b rate_c tap shift status angmin angmax",
}
# Values for trailing columns that a file omits, or sets to all zeros.
TRAILING_DEFAULTS: dict[str, list[int]] = {"bus": [], "gen": [0] * 6, "branch": [-360, 360]}
VERSION_1_COLUMN_COUNTS = {"gen": 10, "branch": 11}
VERSION_2_GEN_COLUMN_COUNT, VERSION_2_BRANCH_COLUMN_COUNT = 21, 13
# Fields that change MATPOWER's power flow or optimal power flow, and must not be ignored.
UNSUPPORTED_FIELDS = {
    "dcline": "DC lines, which are not modeled. Replace them with loads",
    "A": "custom linear constraints, which are not modeled. Remove it to solve without them",
    "N": "custom costs, which are not modeled. Remove it to solve without them",
    "if.map": "interface flow limits, which are not modeled. Remove it to solve without them",
    "reserves.req": "reserve requirements, which are not modeled. Remove it to solve without them",
    "bus3p": "three-phase buses, which are not modeled. Use a single-phase equivalent",
}
BUS_NUMBER_COLUMNS = "number", "bus", "start", "end"
UNBOUNDED_COLUMNS = (
    "vmax", "vmin", "qmax", "qmin", "pmax", "pmin", "rate", "rate_b", "rate_c", "angmin", "angmax",
)  # fmt: skip


class Point(NamedTuple):
    """An operating point: loads and set-points, in the row order of the case.

    Each field may have a leading sample axis.
    """

    pd: Any  # real load per bus, in MW
    qd: Any  # reactive load per bus, in MVAr
    pg: Any  # real output per generator, in MW; ignored for the slack generator
    vg: Any  # voltage set-point per generator, in per unit


class Case(NamedTuple):
    """A power system. `bus`, `gen` and `branch` are MATPOWER's matrices, as in `bus.pd`."""

    name: str
    base: float  # system base, in MVA
    bus: np.recarray
    gen: np.recarray
    branch: np.recarray
    rows: Matrices = {}  # the matrices as parsed, with costs and extra columns  # noqa: RUF012

    @property
    def point(self) -> Point:
        """A copy of the loads and set-points in the case."""
        return Point(*map(np.array, (self.bus.pd, self.bus.qd, self.gen.pg, self.gen.vg)))

    def get_bus_indices(self, bus_numbers: Any) -> np.ndarray:
        """Return the row index in `bus` of each number, and raise `Error` for an unknown one."""
        index_by_number = {number: index for index, number in enumerate(self.bus.number.tolist())}
        try:
            return np.array([index_by_number[x] for x in np.ravel(bus_numbers).tolist()], int)
        except KeyError as error:
            raise Error(f"there is no bus {error.args[0]:.12g}.") from None


def read_case(source: str | os.PathLike[str]) -> Case:
    """Read a MATPOWER case. The file is parsed, never executed.

    Args:
        source: "case39", or the path of a .m file.

    Returns:
        The validated case.

    Raises:
        Error: If the file is invalid, modifies its matrices by code, or uses unsupported features.
    """
    path = DATA_DIRECTORY / f"{source}.m" if source in BUILT_IN_CASES else to_path(source)
    advice = (
        f"Pass {' or '.join(BUILT_IN_CASES)}, or a MATPOWER .m file of up to {MAX_BUSES:,} buses."
    )
    with wrap_read_errors(path, advice):
        validate_input_file(path, MAX_FILE_BYTES)
        text = path.read_text("utf-8-sig", "replace")
        matrices = parse_matrices(text, ["baseMVA", *COLUMNS, "gencost", *UNSUPPORTED_FIELDS])
        for field, feature in UNSUPPORTED_FIELDS.items():
            if matrices.pop(field):
                raise Error(f"mpc.{field} defines {feature}.")
        if _is_version_1(text, matrices):
            # The remaining columns are results, not capability curves or angle limits.
            for name, column_count in VERSION_1_COLUMN_COUNTS.items():
                matrices[name] = [row[:column_count] for row in matrices[name]]
        return create_case(str(source), matrices)


def is_case_path(path: Any) -> bool:
    """Return whether `path` names a .m file."""
    return isinstance(path, str | os.PathLike) and to_path(path).suffix.lower() == ".m"


def create_case(name: str, matrices: Matrices) -> Case:
    """Build a case from parsed matrices, and raise `Error` if they are invalid."""
    if missing := [matrix for matrix in ("baseMVA", *COLUMNS) if not matrices[matrix]]:
        raise Error(f"it has no mpc.{missing[0]}. Use version 2 of the MATPOWER case format.")
    base = matrices["baseMVA"][0][0]
    validate_number("baseMVA", base, 1e-6, MAX_MAGNITUDE)
    bus, gen, branch = (_create_record_array(matrix, matrices[matrix]) for matrix in COLUMNS)
    case = Case(name, base, bus, gen, branch, matrices)
    _validate_case(case)
    return case


def get_case_matrices(case: Case) -> Matrices:
    """Invert `create_case`, including later changes to `bus`, `gen` and `branch`."""
    matrices = case.rows | {"baseMVA": [[case.base]]}
    for name in COLUMNS:
        current_rows, parsed_rows = getattr(case, name).tolist(), case.rows.get(name, [])
        if len(parsed_rows) != len(current_rows):
            parsed_rows = current_rows
        matrices[name] = [
            [*current, *parsed[len(current) :]]
            for current, parsed in zip(current_rows, parsed_rows, strict=True)
        ]
    return matrices


def has_capability_curve(gen: np.recarray) -> np.ndarray:
    """Return a mask of the generators with a P-Q capability curve: those where pc1 is not pc2."""
    return abs(gen.pc2 - gen.pc1) >= MIN_MAGNITUDE


def _is_version_1(text: str, matrices: Matrices) -> bool:
    """Without mpc.version, detect a solved version 1 case: a narrow gen and a wide branch."""
    if declaration := re.search(r"""^[ \t]*+mpc\.version[ \t]*+=[ \t]*+['"](\d)""", text, re.M):
        return declaration[1] == "1"
    gen_width, branch_width = (max(map(len, matrices[x]), default=0) for x in ("gen", "branch"))
    return gen_width < VERSION_2_GEN_COLUMN_COUNT and branch_width > VERSION_2_BRANCH_COLUMN_COUNT


def _create_record_array(name: str, rows: list[list[Any]]) -> np.recarray:
    columns, defaults = COLUMNS[name].split(), TRAILING_DEFAULTS[name]
    required_count = len(columns) - len(defaults)
    expected_count = max(len(rows[0]), required_count)
    records = []
    for row_number, row in enumerate(rows, 1):
        location = f"row {row_number} of mpc.{name}"
        if len(row) != expected_count:
            raise Error(f"{location} has {len(row)} numbers, but {expected_count} are expected.")
        if not any(row[required_count : len(columns)]):
            row = row[:required_count] + defaults
        elif len(row) < len(columns):
            raise Error(f"{location} has {columns[required_count]}, but no {columns[len(row)]}.")
        records.append(tuple(row[: len(columns)]))
        for column, value in zip(columns, row, strict=False):
            max_value = np.inf if column in UNBOUNDED_COLUMNS else MAX_MAGNITUDE
            if isinstance(value, str) or not abs(value) <= max_value:
                raise Error(
                    f"{column} in {location} is {value!r:.30}, which is not a valid number."
                )
            if column in BUS_NUMBER_COLUMNS and value % 1:
                raise Error(f"the bus number {value} in {location} is not an integer.")
    dtype = [(column, np.int64 if column in BUS_NUMBER_COLUMNS else float) for column in columns]
    return np.array(records, dtype).view(np.recarray)


def _validate_case(case: Case) -> None:
    bus, gen, branch = case.bus, case.gen, case.branch
    if not 2 <= len(bus) <= MAX_BUSES:
        raise Error(f"it has {len(bus):,} buses. A case must have from 2 to {MAX_BUSES:,}.")
    case.get_bus_indices(np.r_[gen.bus, branch.start, branch.end])
    is_duplicate = ~np.isin(np.arange(len(bus)), np.unique(bus.number, return_index=True)[1])
    has_curve = (gen.status > 0) & has_capability_curve(gen)
    has_zero_impedance = np.hypot(branch.r, branch.x) < MIN_MAGNITUDE
    has_tiny_tap = (branch.tap != 0) & (abs(branch.tap) < MIN_MAGNITUDE)
    for name, is_invalid, cause in (
        ("bus", is_duplicate, "has a duplicate bus number"),
        ("bus", ~np.isin(bus.type, (PQ, PV, SLACK, ISOLATED)), "has a type other than 1 to 4"),
        ("gen", (gen.status > 0) & (gen.vg <= 0), "has a voltage set-point vg of 0 or less"),
        ("gen", has_curve & (gen.pc1 > gen.pc2), "has a capability curve with pc1 above pc2"),
        ("branch", (branch.status > 0) & has_zero_impedance, "has zero impedance"),
        ("branch", has_tiny_tap, f"has a nonzero tap ratio below {MIN_MAGNITUDE}"),
        ("branch", branch.start == branch.end, "connects a bus to itself"),
    ):
        if is_invalid.any():
            raise Error(f"row {is_invalid.argmax() + 1} of mpc.{name} {cause}.")
    if not (bus.type[case.get_bus_indices(gen.bus[gen.status > 0])] == SLACK).any():
        raise Error("no generator in service is at a slack bus. Set one generator's bus to type 3.")
