"""The readers of facility location instances and demand maps."""

import contextlib
import io
import random
import re
from pathlib import Path

import numpy as np
import pytest

import rollick
from rollick.problems import siting
from rollick.problems.siting.instances import read_instance
from rollick.problems.siting.playing import read_map


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2 1\n5 1\n5 1\n3 1", "need 9 numbers"),
        ("1 1\ncapacity 1\n3 1\n", "the placeholder 'capacity'"),
        ("1 1\n5 1\n3 1,5\n", "line 3 has ',5'"),
        ("99999 99999\n5 1\n5 1\n", "Sites times customers"),
        ("lat,lon,demand\n95,0,1\n", "latitude on line 2 is 95"),
        ("lat,lon,demand\n5,0,-1\n", "demand on line 2"),
        ("lat;lon;demand\n38,72;-9,14;5.450\n", "demand on line 2 is '5.450'"),
        ("lat,lon\n5,0\n", "no column 'demand'"),
    ],
)
def test_invalid_instance_raises_error_with_cause(text, message):
    Path("instance.txt").write_text(text)
    with pytest.raises(rollick.Error, match=message):
        siting.plan("instance.txt")


def test_read_map_rejects_header_of_column_indices():
    Path("map.csv").write_text("0,1,2,3\n5,0,0,2\n")
    with pytest.raises(rollick.Error, match="seems to be a header"):
        read_map("map.csv")


@pytest.mark.filterwarnings("ignore:Reading `.npy`")
def test_mutated_instance_or_map_loads_or_raises_error():
    rng, npy_buffer, loaded_paths = random.Random(0), io.BytesIO(), set()
    np.save(npy_buffer, np.ones((2, 3)))
    samples = {
        "cap.txt": (
            b"2 2\n5 1.\n5 0\n3\n1 2e1\n4\n2.5 1\n",
            lambda path: siting.plan(path, seconds=0).cost,
        ),
        "map.npy": (npy_buffer.getvalue(), lambda path: read_map(path).sum()),
    }
    for path, (data, read_total) in [*samples.items()] * 150:
        index, byte = rng.randrange(len(data)), rng.choice(b"019.e-+ \n,'({<cOU\0\xff")
        Path(path).write_bytes(data[:index] + bytes([byte]) * rng.randrange(3) + data[index + 1 :])
        with contextlib.suppress(rollick.Error):
            assert 0 <= read_total(path) < np.inf
            loaded_paths.add(path)
    assert loaded_paths == {*samples}


def write_benchmark(records, numbers_per_line, site_count, customer_count):
    lines = [f"{site_count} {customer_count}", *["100 7"] * site_count]
    for record in records:
        for start in range(0, len(record), numbers_per_line):
            lines.append(" ".join(map(str, record[start : start + numbers_per_line])))
    Path("instance.txt").write_text("\n".join(lines))


@pytest.mark.parametrize("numbers_per_line", [3, 10, 100])
@pytest.mark.parametrize("shape", [(10, 50), (4, 4), (7, 3)])
@pytest.mark.parametrize("layout", ["holmberg", "or-library", "or-library, one record"])
def test_benchmark_layout_is_detected_from_line_breaks(layout, shape, numbers_per_line):
    rng = np.random.default_rng(0)
    demand, costs = rng.integers(1, 9, shape[1]), rng.integers(1, 99, shape)
    records = {
        "holmberg": [demand, *costs],
        "or-library": [part for row in np.c_[demand, costs.T] for part in (row[:1], row[1:])],
        "or-library, one record": np.c_[demand, costs.T],
    }
    write_benchmark(records[layout], numbers_per_line, *shape)
    problem = read_instance("instance.txt", siting.Costs()).problem
    assert problem.demand.tolist() == [demand.tolist()]
    np.testing.assert_allclose(problem.transport_costs * demand, costs)


@pytest.mark.parametrize(
    "record_lengths",
    [[3, 3, 3], [1] * 9, [9], [3, 2, 2, 2]],
    ids=["square", "one number per line", "one line", "demands then costs by customer"],
)
def test_ambiguous_benchmark_layout_raises_error(record_lengths):
    write_benchmark([[1] * length for length in record_lengths], 9, 2, 3)
    with pytest.raises(rollick.Error, match="OR-Library layout or Holmberg's"):
        siting.plan("instance.txt")


@pytest.mark.parametrize(
    "header",
    [
        "Capacity (t)",
        "maxCapacity",
        "capacty",
        "Cap",
        "cost",
        "Capacity (%)",
        "Fixed cost [EUR]",
        "Demand (kg)",
    ],
)
def test_near_match_of_known_column_raises_error(header):
    with pytest.raises(rollick.Error, match=re.escape(header)):
        siting.plan({"lat": [0], "lon": [0], "population": [2], header: [1]})


def test_unrelated_and_overridden_columns_are_listed_in_note():
    table = {"city": ["a"], "lat": [0], "lon": [0], "demand": [2]}
    table |= {"country name": ["b"], "Capacity (t)": [1]}
    instance = read_instance(table, siting.Costs(capacity=5, build_cost=1))
    assert instance.notes == ("These columns are not used: country_name, capacity_t.",)
