"""Reads load patterns from a table, or from a MATPOWER case of the same grid."""

from typing import Any, NamedTuple, NoReturn

import numpy as np

from rollick import tables
from rollick.errors import Error
from rollick.problems.grid.case import BUILT_IN_CASES, COLUMNS, Case, is_case_path, read_case
from rollick.problems.grid.network import PowerNetwork
from rollick.problems.grid.problem import MAX_LOAD_MW, Loads

MAX_CELLS = 10**8  # patterns times buses
COLUMN_ALIASES = {
    "bus": ("bus", "bus_i", "bus_id", "bus_number", "node"),
    "pd": ("pd", "pd_mw", "p", "p_mw", "mw", "load_mw"),
    "qd": ("qd", "qd_mvar", "q", "q_mvar", "mvar", "load_mvar"),
    "pattern": ("pattern", "scenario", "snapshot", "timestamp", "time", "hour"),
}
# The columns in which a case of loads may differ from the training case.
VARIABLE_COLUMNS = (
    "pd", "qd", "vm", "va", "area", "zone", "pg", "qg", "vg", "rate_b", "rate_c",
)  # fmt: skip


class LoadPatterns(NamedTuple):
    """The result of `read_loads`."""

    loads: dict[str, Loads]  # by pattern name
    notes: list[str]  # the defaults that were applied, and the unused columns


def read_loads(case: Case, source: Any) -> LoadPatterns:
    """Read one or more load patterns.

    Args:
        case: The power system. It supplies the loads of buses that a table omits.
        source: A MATPOWER case of the same grid, or a table with the columns bus and pd, and
            optionally qd and pattern.

    Returns:
        A named tuple of `loads`, by pattern name, and `notes`.

    Raises:
        Error: If the table is invalid or ambiguous, or the case describes another grid.
    """
    if is_case_path(source) or (isinstance(source, str) and source in BUILT_IN_CASES):
        load_case = read_case(source)
        _validate_same_grid(case, load_case)
        return LoadPatterns({"1": Loads(load_case.point.pd, load_case.point.qd)}, [])
    aliases = [alias for names in COLUMN_ALIASES.values() for alias in names]
    return _parse_load_table(case, tables.read(source, [], maybe=aliases))


def _parse_load_table(case: Case, table: tables.Table) -> LoadPatterns:
    used_columns = [table.find_column(*aliases) for aliases in COLUMN_ALIASES.values()]
    bus_column, pd_column, qd_column, pattern_column = used_columns
    for aliases, column in zip(COLUMN_ALIASES.values(), used_columns, strict=True):
        table.validate_no_near_matches([column] if column else aliases, used_columns)
    for title in map(table.get_column_title, filter(None, (pd_column, qd_column))):
        if "%" in title:
            table.raise_error(f"column {title!r:.100} is a percentage. Convert it to MW or MVAr.")
    if bus_column is None or pd_column is None:
        table.raise_error("it needs the columns bus and pd, the load in MW.")
    unused_columns = [
        name
        for name in dict.fromkeys(table.names)
        if name and name not in used_columns and any(table.text(name))
    ]
    for name in unused_columns if qd_column is None else ():
        if name.startswith("q") or table.is_numeric(name):
            table.raise_error(f"is {name} the reactive load in MVAr? Rename it qd, or remove it.")

    names, (pattern_indices,) = (
        table.categories(pattern_column) if pattern_column else (["1"], [np.zeros(len(table), int)])
    )
    if len(names) * len(case.bus) > MAX_CELLS:
        table.raise_error(f"it has over {MAX_CELLS // len(case.bus):,} patterns. Split it.")
    buses, pd, *optional_qd = table.numbers(*filter(None, (bus_column, pd_column, qd_column)))
    if (is_too_large := (np.abs([pd, *optional_qd]) >= MAX_LOAD_MW).any(0)).any():
        row = table.where(int(is_too_large.argmax()))
        table.raise_error(f"the load on {row} must be below {MAX_LOAD_MW:.0e} MW.")
    cells = pattern_indices, _get_bus_indices(table, case, buses, pattern_indices)

    loads = Loads(*(np.tile(column, (len(names), 1)) for column in (case.bus.pd, case.bus.qd)))
    case_pd, case_qd = loads.pd[cells], loads.qd[cells]
    ratios = np.divide(pd, case_pd, np.ones_like(pd), where=case_pd != 0)
    loads.pd[cells] = pd
    loads.qd[cells] = optional_qd[0] if optional_qd else case_qd * ratios

    notes = [] if optional_qd else ["With no column qd, each load keeps its power factor."]
    load_bus_count = np.count_nonzero(abs(case.bus.pd) + abs(case.bus.qd))
    if ((case_pd != 0) | (case_qd != 0)).sum() < len(names) * load_bus_count:
        notes.append("Omitted buses keep their loads from the case.")
    if unused_columns:
        notes.append(f"These columns are not used: {', '.join(unused_columns):.300}.")
    return LoadPatterns(dict(zip(names, map(Loads, *loads), strict=True)), notes)


def _get_bus_indices(
    table: tables.Table, case: Case, buses: np.ndarray, pattern_indices: np.ndarray
) -> np.ndarray:
    """Raise `Error` for a bus that is unknown, or repeated within a pattern."""
    if not (is_known := np.isin(buses, case.bus.number)).all():
        row = int(is_known.argmin())
        table.raise_error(f"the grid has no bus {buses[row]:.12g}, which is on {table.where(row)}.")
    bus_indices = case.get_bus_indices(buses)
    keys = pattern_indices.astype(int) * len(case.bus) + bus_indices
    duplicate_rows = np.setdiff1d(np.arange(len(table)), np.unique(keys, return_index=True)[1])
    if len(duplicate_rows):
        row = int(duplicate_rows[0])
        table.raise_error(
            f"bus {buses[row]:.12g} is repeated on {table.where(row)}. "
            "List it once, or distinguish the patterns with a column named pattern."
        )
    return bus_indices


def _validate_same_grid(case: Case, load_case: Case) -> None:
    """A dispatch that is verified on one grid says nothing about another."""

    def raise_mismatch(field: str) -> NoReturn:
        raise Error(
            f"{load_case.name} is not the grid that the dispatcher was trained on: {field} "
            "differs. Train on it, or pass only its loads, as a table."
        )

    for name, columns in COLUMNS.items():
        expected, actual = getattr(case, name), getattr(load_case, name)
        for column in columns.split():
            if column not in VARIABLE_COLUMNS and (
                len(expected) != len(actual)
                or not np.allclose(expected[column], actual[column], rtol=1e-9, atol=0)
            ):
                raise_mismatch(f"{column} in mpc.{name}")
    has_fixed_qg = PowerNetwork(case).has_fixed_qg
    if not np.allclose(case.gen.qg[has_fixed_qg], load_case.gen.qg[has_fixed_qg]):
        raise_mismatch("qg of a generator at a PQ bus")
    if case.base != load_case.base:
        raise_mismatch("mpc.baseMVA")
    if load_case.rows["gencost"] not in ([], case.rows["gencost"]):
        raise_mismatch("mpc.gencost")
