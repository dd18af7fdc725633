"""Reads the parameters of classical synchronous machines from a table."""

import re
from typing import Any, NamedTuple

import numpy as np

from rollick import tables
from rollick.errors import Error
from rollick.problems.grid.case import (
    BUILT_IN_CASES,
    DATA_DIRECTORY,
    MAX_MAGNITUDE,
    MIN_MAGNITUDE,
    Case,
)
from rollick.problems.grid.network import PowerNetwork, format_buses

MAX_MACHINES = 600
MAX_TYPICAL_INERTIA = 15  # seconds, on the machine's own base
# Matched against a header in lower case, without separators or a bracketed unit.
HEADER_PATTERNS = {
    "bus": r"bus(i|id|number)?",
    "h": r"h(s|sec)?|inertia",
    "xd": r"x(dp|d1|pd|dprime|'d|d')(pu)?",
    "damping": r"(d|damping)(pu)?",
    "mva": r"[ms]base|sn|.*mva(base|rating)?",
}
# Headers that suggest a column which HEADER_PATTERNS did not find.
NEAR_MATCH_PATTERNS = {
    "xd": r"x(dp(?!p(pu)?$)|d1|dt|pd|'d|d'(?!')).*|.*(?<!sub)transient(?!.*time).*",
    "damping": r".*damp.*|kd|d(coef|pct|percent).*",
    "mva": r".*([km]va(?!r)|rating|[ms]base).*|base|s|snom.*|srated",
}
# The factor that converts each accepted unit, in lower case and without dots or spaces.
UNIT_FACTORS: dict[str, dict[str, float]] = {
    "h": dict.fromkeys(["s", "sec", "seconds", "mws/mva", "mj/mva"], 1),
    "xd": {"pu": 1, "perunit": 1, "%": 0.01, "percent": 0.01},
    "damping": {"pu": 1, "perunit": 1, "pu/pu": 1},
    "mva": {"mva": 1, "kva": 0.001},
}
ASCII_PRIMES = str.maketrans("\u2032\u2019\u2033", "''\"")


class Machines(NamedTuple):
    """One classical machine per generator bus, with parameters on the system base of the case."""

    buses: np.ndarray  # bus numbers
    inertia: np.ndarray  # inertia constant H, in seconds
    reactance: np.ndarray  # transient reactance x'd, in per unit
    damping: np.ndarray  # per-unit power per per-unit speed deviation


def read_machines(case: Case, source: Any = None) -> Machines:
    """Read machine parameters, and convert them to the system base.

    Args:
        case: The power system.
        source: A table with the columns bus, h and xd, and optionally damping and mva. Without
            mva, each row is on the total mBase of the generators in service at its bus. A
            built-in case has a default table.

    Returns:
        The machines of the buses with a generator in service, in the order of the table.

    Raises:
        Error: If a column or bus is missing or ambiguous, or a value is out of range.
    """
    generator_buses = case.bus.number[PowerNetwork(case).has_generator]
    if source is None:
        if case.name not in BUILT_IN_CASES:
            raise Error(
                "Transient stability needs each machine's inertia and reactance. Pass --machines, "
                "a table with the columns bus, h and xd, and a row for each of the buses "
                f"{format_buses(generator_buses)}."
            )
        source = DATA_DIRECTORY / f"{case.name}-machines.csv"
    table = tables.read(source, [], maybe=list(HEADER_PATTERNS))
    parameters = _read_parameters(table)
    buses = parameters["bus"]
    _validate_buses(table, case, buses, generator_buses)
    is_online = np.isin(buses, generator_buses)
    parameters = {name: values[is_online] for name, values in parameters.items()}
    buses = parameters["bus"]
    if "mva" not in parameters:
        parameters["mva"] = _infer_machine_bases(table, case, buses, parameters["h"])
    base_ratio = parameters["mva"] / case.base
    return Machines(
        buses=buses.astype(np.int64),
        inertia=parameters["h"] * base_ratio,
        reactance=parameters["xd"] / base_ratio,
        damping=parameters.get("damping", 0 * buses) * base_ratio,
    )


def _infer_machine_bases(
    table: tables.Table, case: Case, buses: np.ndarray, inertia: np.ndarray
) -> np.ndarray:
    """Return the total mBase in service at each of `buses`, or raise `Error` if it is ambiguous."""
    gen = case.gen[case.gen.status > 0]
    generator_bases = np.where(gen.mbase > 0, gen.mbase, case.base)  # MATPOWER's default
    is_at_bus = buses[:, None] == gen.bus
    advice = "Add a column mva with the base of h, xd and damping."
    # Most cases set every mBase to baseMVA as a placeholder, so its sum would not be a rating.
    is_ambiguous = (is_at_bus.sum(1) > 1) & ~(is_at_bus & (generator_bases != case.base)).any(1)
    if is_ambiguous.any():
        table.raise_error(
            f"the generators at bus {buses[is_ambiguous.argmax()]:.12g} all have the default "
            f"mBase of {case.base:g}, so their row could be on that base or on their sum. {advice}"
        )
    bases = is_at_bus @ generator_bases
    rescaled_inertia = inertia[bases > case.base]
    if 2 * (rescaled_inertia > MAX_TYPICAL_INERTIA).sum() > len(rescaled_inertia):
        table.raise_error(
            f"h is mostly above {MAX_TYPICAL_INERTIA} s, which suggests the system base of "
            f"{case.base:g} MVA rather than the mBase in the case. {advice}"
        )
    return bases


def _read_parameters(table: tables.Table) -> dict[str, np.ndarray]:
    matches = {name: _find_header(table, name, x) for name, x in HEADER_PATTERNS.items()}
    for name, pattern in NEAR_MATCH_PATTERNS.items():
        for header in table.header if matches[name] is None else ():
            if header not in matches.values() and re.fullmatch(pattern, _split_header(header)[0]):
                table.raise_error(
                    f"column {header!r:.100} nearly matches {name!r}. Rename it to {name} to use "
                    "it, or remove it."
                )
    # Beside a primed column, a plain xd is the synchronous reactance.
    matches["xd"] = matches["xd"] or _find_header(table, "xd", "xd(pu)?")
    headers = {name: header for name, header in matches.items() if header}
    table.validate_no_near_matches({"damping"} - headers.keys(), headers.values())
    if missing := [name for name in ("bus", "h", "xd") if name not in headers]:
        table.raise_error(
            f"it has no column {missing[0]}, only {', '.join(table.header):.300}. It needs bus, h "
            "and xd."
        )
    # The table normalizes xd'' to xd too, so a plain xd beside it is selected by its number.
    selectors = [
        str(table.header.index(header) + 1) if table.names.count(header) > 1 else header
        for header in headers.values()
    ]
    parameters = {
        name: values * _get_unit_factor(table, name, headers[name])
        for name, values in zip(headers, table.numbers(*selectors), strict=True)
    }
    for name, values in parameters.items():
        min_value = 0 if name == "damping" else MIN_MAGNITUDE
        if (is_invalid := (values < min_value) | (values > MAX_MAGNITUDE)).any():
            row = table.where(int(is_invalid.argmax()))
            table.raise_error(f"{name} on {row} must be from {min_value} to {MAX_MAGNITUDE:.0e}.")
    return parameters


def _find_header(table: tables.Table, name: str, pattern: str) -> str | None:
    """Unlike `Table.find_column`, distinguish xd from xd' and xd''."""
    matches = []
    for header in table.header:
        stem, unit = _split_header(header)
        if re.fullmatch(pattern, stem) or (name == "mva" and unit in UNIT_FACTORS["mva"]):
            matches.append(header)
    if len(matches) > 1:
        table.raise_error(f"{matches[0]} or {matches[1]} could be {name}. Remove one of them.")
    return matches[0] if matches else None


def _split_header(header: str) -> tuple[str, str]:
    """Return the normalized name and unit: "Xd' (p.u.)" becomes ("xd'", "pu")."""
    stem, *unit = re.split(r"(?=[(\[%])", header.lower().translate(ASCII_PRIMES), maxsplit=1)
    return re.sub(r"[^a-z0-9'\"]", "", stem), re.sub(r"[()\[\].\s*-]", "", "".join(unit))


def _get_unit_factor(table: tables.Table, name: str, header: str) -> float:
    _, unit = _split_header(header)
    if not unit or name not in UNIT_FACTORS:
        return 1
    if unit not in UNIT_FACTORS[name]:
        table.raise_error(
            f"column {header!r:.100} has an unsupported unit. Convert {name} to one of: "
            f"{', '.join(UNIT_FACTORS[name])}."
        )
    return UNIT_FACTORS[name][unit]


def _validate_buses(
    table: tables.Table, case: Case, buses: np.ndarray, generator_buses: np.ndarray
) -> None:
    numbers, counts = np.unique(buses, return_counts=True)
    for invalid_buses, cause in (
        (numbers[counts > 1], "has two rows. Use one equivalent machine for all its generators"),
        (np.setdiff1d(buses, case.gen.bus), "has no generator in the case"),
        (np.setdiff1d(generator_buses, buses), "has a generator in service, but no row"),
    ):
        if len(invalid_buses):
            table.raise_error(f"bus {invalid_buses[0]:.12g} {cause}.")
    if not 2 <= len(generator_buses) <= MAX_MACHINES:
        table.raise_error(
            f"a simulation needs 2 to {MAX_MACHINES} machines, not {len(generator_buses):,}."
        )
