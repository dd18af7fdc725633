"""Reads facility location instances from a table of locations or a benchmark file."""

import dataclasses
import os
import re
from typing import Any, NamedTuple

import numpy as np

from rollick import tables
from rollick.errors import Error, validate_number
from rollick.files import open_decompressed, read_decompressed_bytes, to_path, wrap_read_errors
from rollick.problems.siting.milp import LocationProblem
from rollick.settings import Settings, setting

MAX_SITE_CUSTOMER_PAIRS = 25_000_000
MAX_FILE_BYTES = 2**28
MAX_VALUE = 1e15
EARTH_RADIUS_KM = 6371.0088
DEFAULT_BUILD_COST_FRACTION = 0.02  # of the transport cost from the best single site
HOLMBERG_NOTE = (
    "The file has Holmberg's layout. Demand may be split among plants, so the cost can be below "
    "the published single-source optimum."
)
COLUMN_ALIASES = {
    "latitude": ("lat",),
    "longitude": ("lon", "lng", "long"),
    "demand": ("population", "pop", "weight"),
    "name": ("city", "place", "town", "id"),
    "capacity": (),
    "build_cost": ("fixed_cost", "building_cost", "opening_cost", "setup_cost"),
}
# Words that suggest a missing column, but are too vague to be aliases.
NEAR_MATCH_WORDS = {"capacity": "cap", "build_cost": "cost"}
# The numbers of sites and customers, and the first site's capacity and fixed cost.
_BENCHMARK_HEADER = re.compile(
    r"\s*(\d+)\s+(\d+)\s+(\d[\d.e+-]*|capacity)\s+[\d.][\d.e+-]*\s", re.IGNORECASE
)
_NON_NUMERIC_TEXT = re.compile(r"[^\d\s.e+-]\S{0,20}", re.ASCII)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Costs(Settings):
    """The costs and limits of a plan. `capacity` and `build_cost` override those in the file."""

    capacity: float | None = setting(None, 0, MAX_VALUE)  # of every plant
    build_cost: float | None = setting(None, 0, MAX_VALUE)  # fixed cost of every plant
    haul_cost: float = setting(1, 0, MAX_VALUE)  # transport cost per unit and kilometer
    reach: float | None = setting(None, 0, MAX_VALUE)  # maximum distance, in kilometers
    penalty: float | None = setting(None, 0, MAX_VALUE)  # per unit unserved


class LocationInstance(NamedTuple):
    """A one-turn problem, with the names and coordinates from its source."""

    problem: LocationProblem
    names: list[str]  # of the sites
    positions: np.ndarray | None = None  # [site, latitude or longitude]; each is also a customer
    notes: tuple[str, ...] = ()


def read_instance(source: Any, costs: Costs) -> LocationInstance:
    """Read a benchmark file, which is recognized by its first numbers, or else a table.

    Raises:
        Error: If the source is invalid, ambiguous or too large.
    """
    if isinstance(source, str | os.PathLike) and os.path.isfile(path := to_path(source)):
        advice = "Pass a table of locations, or a file in the OR-Library or Holmberg layout."
        with wrap_read_errors(path, advice), open_decompressed(path) as file:
            if header := _BENCHMARK_HEADER.match(file.read(1000).decode("utf-8-sig", "replace")):
                site_count, customer_count = int(header[1]), int(header[2])
                _validate_size(site_count, customer_count)
                text = read_decompressed_bytes(path, MAX_FILE_BYTES).decode("utf-8-sig").lower()
                return _parse_benchmark(text, site_count, customer_count, costs)
    return _read_location_table(source, costs)


def _parse_benchmark(
    text: str, site_count: int, customer_count: int, costs: Costs
) -> LocationInstance:
    numeric_text = text.replace("capacity", "0", site_count).rstrip("\0")
    if match := _NON_NUMERIC_TEXT.search(numeric_text):
        line_number = numeric_text.count("\n", 0, match.start()) + 1
        raise Error(f"line {line_number} has {match[0]!r}, but must contain only numbers.")
    numbers, header_size = np.fromstring(numeric_text, sep=" "), 2 + 2 * site_count
    expected_count = header_size + customer_count * (1 + site_count)
    if len(numbers) != expected_count:
        raise Error(
            f"{site_count} sites and {customer_count} customers need {expected_count:,} numbers, "
            f"but it has {len(numbers):,}. Pass the complete file."
        )
    if costs.reach is not None or costs.haul_cost != 1:
        raise Error("it has costs rather than distances, so omit reach and haul_cost.")
    if "capacity" in text and costs.capacity is None:
        raise Error("it has the placeholder 'capacity'. Pass a value for capacity.")
    if not ((numbers >= 0) & (numbers <= MAX_VALUE)).all():
        raise Error(f"its numbers must be from 0 to {MAX_VALUE:g}.")
    capacity, build_costs = numbers[2:header_size].reshape(site_count, 2).T
    notes: tuple[str, ...] = ()
    if _is_holmberg_layout(numeric_text, header_size, site_count, customer_count):
        rows, notes = (
            numbers[header_size:].reshape(1 + site_count, customer_count),
            (HOLMBERG_NOTE,),
        )
    else:
        rows = numbers[header_size:].reshape(customer_count, 1 + site_count).T
    demand, assignment_costs = rows[0], rows[1:]
    transport_costs = assignment_costs / np.where(demand > 0, demand, 1)
    problem = _create_problem(demand, transport_costs, capacity, build_costs, costs)
    return LocationInstance(problem, [*map(str, range(site_count))], notes=notes)


def _is_holmberg_layout(text: str, header_size: int, site_count: int, customer_count: int) -> bool:
    """Distinguish two layouts with the same header and length by their line breaks.

    The OR-Library has a record per customer: its demand, then its cost from each site. Holmberg
    has a record of all demands, then a record of costs per site. Records start on a new line.
    """
    if customer_count == 1:  # the layouts coincide
        return False
    line_ends = np.cumsum([len(line.split()) for line in text.splitlines()])
    is_line_start = np.zeros(line_ends[-1] + 1, bool)
    is_line_start[line_ends] = True
    customer_records = is_line_start[header_size:-1].reshape(customer_count, 1 + site_count)
    site_records = is_line_start[header_size:-1].reshape(1 + site_count, customer_count)
    fits_or_library = customer_records[:, 0].all()
    fits_holmberg = site_records[0, 0] and (site_records == site_records[0]).all()
    has_demand_lines = customer_records[:, :2].all() and not customer_records.all()
    if fits_or_library and (has_demand_lines or not fits_holmberg):
        return False
    if fits_holmberg and not fits_or_library:
        return True
    raise Error(
        "its line breaks do not show whether it has the OR-Library layout or Holmberg's. For each "
        f"customer, put the demand alone on a line, and its {site_count} costs on the next."
    )


def _read_location_table(source: Any, costs: Costs) -> LocationInstance:
    known_names = [x for name, aliases in COLUMN_ALIASES.items() for x in (name, *aliases)]
    table = tables.read(source, [], maybe=known_names)
    _validate_size(len(table), len(table))
    columns = {name: table.find_column(name, *aliases) for name, aliases in COLUMN_ALIASES.items()}
    _validate_column_titles(table, columns, costs)

    def read_column(name: str, low: float = 0, high: float = MAX_VALUE) -> np.ndarray:
        (values,) = table.numbers(columns[name] or name)
        for row in np.flatnonzero((values < low) | (values > high))[:1]:
            table.raise_error(
                f"{name} on {table.where(row)} is {values[row]:g}, not from {low:g} to {high:g}."
            )
        return values

    positions = np.c_[read_column("latitude", -90, 90), read_column("longitude", -180, 360)]
    demand, distances, notes = read_column("demand"), _compute_distances_km(positions), []
    capacity = read_column("capacity") if columns["capacity"] else np.inf
    build_costs: Any = costs.build_cost
    if build_costs is None and columns["build_cost"]:
        build_costs = read_column("build_cost")
    elif build_costs is None:
        estimate = DEFAULT_BUILD_COST_FRACTION * costs.haul_cost * (distances @ demand).min()
        build_costs = float(f"{estimate:.2g}") or 1
        notes.append(f"No build cost was given, so it defaults to {build_costs:,.10g} per plant.")
    unused_columns = [name for name in table.names if name and name not in columns.values()]
    if unused_columns:
        notes.append(f"These columns are not used: {', '.join(unused_columns):.300}.")
    reach = np.inf if costs.reach is None else costs.reach
    transport_costs = np.where(distances <= reach, distances * costs.haul_cost, np.inf)
    names = table.text(columns["name"]) if columns["name"] else [*map(str, range(len(table)))]
    problem = _create_problem(demand, transport_costs, capacity, build_costs, costs)
    return LocationInstance(problem, names, positions, tuple(notes))


def _validate_column_titles(
    table: tables.Table, columns: dict[str, str | None], costs: Costs
) -> None:
    """Raise `Error` for a column that would be ignored or misread because of its title."""
    for name, column in columns.items():
        if getattr(costs, name, None) is not None:  # the column is overridden
            continue
        if column is None:
            known_names = [name, *COLUMN_ALIASES[name]]
            for title in table.header:
                if NEAR_MATCH_WORDS.get(name) in re.findall(r"[a-z]+", title.lower()):
                    table.raise_error(
                        f"column {title!r:.100} could be {name}. Rename it to {name} to use it, "
                        "or remove it."
                    )
        else:
            # "Demand (t)" beside "population" is ambiguous; "country name" beside "city" is not.
            known_names = [column if name == "name" else name]
        table.validate_no_near_matches(known_names, columns.values())
        if column and "%" in (title := table.get_column_title(column)):
            table.raise_error(f"column {title!r:.100} is a percentage. Use absolute values.")


def _create_problem(
    demand: np.ndarray, transport_costs: np.ndarray, capacity: Any, build_costs: Any, costs: Costs
) -> LocationProblem:
    capacity, build_costs = (
        np.full(len(transport_costs), value if override is None else override, float)
        for value, override in ((capacity, costs.capacity), (build_costs, costs.build_cost))
    )
    penalty = np.inf if costs.penalty is None else costs.penalty
    return LocationProblem(demand[None], transport_costs, capacity, build_costs[None], penalty)


def _validate_size(site_count: int, customer_count: int) -> None:
    pair_count = site_count * customer_count
    validate_number("Sites times customers", pair_count, 1, MAX_SITE_CUSTOMER_PAIRS, integer=True)


def _compute_distances_km(positions: np.ndarray) -> np.ndarray:
    """Return all pairwise great-circle distances."""
    from scipy.spatial.distance import cdist

    latitude, longitude = np.radians(positions).T
    radius = np.cos(latitude)
    points = np.c_[radius * np.cos(longitude), radius * np.sin(longitude), np.sin(latitude)]
    return 2 * EARTH_RADIUS_KM * np.arcsin((cdist(points, points) / 2).clip(max=1))
