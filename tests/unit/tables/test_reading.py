"""Reading of data frames, dicts, Arrow tables and Parquet files."""

import random

import pandas as pd
import pyarrow
import pytest
from support.tables import (
    NAMES,
    PRICES,
    PRICES_CSV,
    assert_columns_equal,
    generate_columns,
    read_prices,
    send_sigint_soon,
    write_file,
)

import rollick
from rollick import tables
from rollick.tables.columns import MAX_SMALL_TABLE_ROWS
from rollick.tables.duckdb_store import DuckDBColumnStore

ROW_COUNTS = [12, MAX_SMALL_TABLE_ROWS + 1]  # stored in memory, and in DuckDB


@pytest.mark.parametrize("row_count", ROW_COUNTS)
def test_frame_values_round_trip(row_count):
    columns = generate_columns(random.Random(0), row_count)
    frame = pd.DataFrame(columns)
    frame.to_parquet("data.parquet")
    for source in columns, frame, frame.astype({"amount": "Float64"}), "data.parquet":
        assert_columns_equal(source, columns)
    assert_columns_equal(pyarrow.table(columns), columns)


def test_named_index_is_a_column():
    frame = pd.DataFrame({"Name": NAMES, "Unit Price": PRICES}).set_index("Name")
    assert read_prices(frame) == (NAMES, PRICES)


def test_object_column_keeps_late_fraction_and_large_integer():
    values = [2**60 + 1, *range(5000), 2.75]
    table = tables.read(pd.DataFrame({"a": pd.Series(values, dtype=object)}), ["a"])
    assert table.text("a") == [str(value) for value in values]
    assert table.numbers("a")[0][-1] == 2.75


def test_python_floats_are_never_ambiguous():
    assert tables.read({"a": [950, 1.234]}, ["a"]).numbers("a")[0].tolist() == [950, 1.234]


def test_categories_match_integers_with_floats():
    table = tables.read(pd.DataFrame({"a": [10, 2], "b": [2.0, 3.5]}), ["a"])
    categories, codes = table.categories("a", "b")
    assert categories == ["10", "2", "3.5"]
    assert [column.tolist() for column in codes] == [[0, 1], [1, 2]]


@pytest.mark.parametrize("row_count", ROW_COUNTS)
def test_row_numbers_count_skipped_empty_rows(row_count):
    source = pyarrow.table({"a": [None] + ["1"] * row_count + ["x"]})
    assert len(tables.read(source, ["a"], keep_empty_rows=True)) == row_count + 2
    table = tables.read(source, ["a"])
    assert table.get_group_indices("a").tolist() == [0] * row_count + [1]
    with pytest.raises(rollick.Error, match=f"a on row {row_count + 2} is 'x'"):
        table.numbers("a")


@pytest.mark.parametrize("row_count", ROW_COUNTS)
def test_timestamps_are_seconds_since_epoch(row_count):
    frame = pd.DataFrame({"time": pd.date_range("1970-01-02", periods=row_count, freq="s")})
    frame.to_parquet("data.parquet")
    for source in frame, "data.parquet":
        seconds = tables.read(source, ["time"]).times("time")
        assert seconds.tolist() == list(range(86_400, 86_400 + row_count))


@pytest.mark.parametrize(
    "source", [5, {"a": [1], "b": [1, 2]}, {"name": "ab"}, "invalid.parquet", "absent.csv"]
)
def test_invalid_source_is_rejected(source):
    write_file(PRICES_CSV, "invalid.parquet")
    with pytest.raises(rollick.Error, match="Cannot load"):
        read_prices(source)


def test_sigint_during_duckdb_query_raises_keyboard_interrupt():
    store = DuckDBColumnStore.from_texts(["a"])
    with pytest.raises(KeyboardInterrupt), send_sigint_soon():
        store.evaluate_expression("(select sum(hash(range)) from range(100000000000))")
