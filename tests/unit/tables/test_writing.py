"""Writing of table files."""

import csv
import random

import pandas as pd
import pytest
from support.tables import NAMES, SPECIAL_TEXTS, assert_columns_equal, generate_columns

import rollick
from rollick import tables


@pytest.mark.parametrize(("name", "separator"), [("out.csv", ","), ("out.tsv", "\t")])
def test_formulas_are_escaped(name, separator):
    tables.write(name, {"=name": SPECIAL_TEXTS, "value": [-1.5] * len(SPECIAL_TEXTS)})
    with open(name, newline="") as file:
        texts, values = zip(*csv.reader(file, delimiter=separator), strict=True)
    assert texts == ("'=name", "'=1+1", "'+cmd", "-2", "'@x", "' =y", *SPECIAL_TEXTS[5:])
    assert set(values[1:]) == {"-1.5"}


def test_escaped_formulas_are_restored():
    ids = ["-Ab3x", "@bob", "'@bob", "''=x", "'tis", "'-2", "-2"]
    tables.write("out.csv", {"@id": ids})
    table = tables.read("out.csv", ["id"])
    assert (table.header, table.text("id")) == (["@id"], ids)


def test_apostrophes_in_other_files_are_kept():
    pd.DataFrame({"id": ["'@bob"]}).to_csv("data.csv")
    assert tables.read("data.csv", ["id"]).text("id") == ["'@bob"]


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.parquet"])
def test_written_values_round_trip(name):
    rng = random.Random(0)
    for _ in range(5):
        columns = generate_columns(rng, 40)
        tables.write(name, columns, replace=True)
        assert_columns_equal(name, columns)


def test_parquet_file_is_readable_by_pandas():
    tables.write("out.parquet", {"name": NAMES})
    assert pd.read_parquet("out.parquet")["name"].tolist() == NAMES


def test_parquet_column_keeps_late_fraction():
    tables.write("out.parquet", {"a": [None, *range(5000), 2.75, 1]})
    assert pd.read_parquet("out.parquet")["a"].tolist()[-2] == 2.75


def test_existing_file_is_not_replaced():
    tables.write("out.csv", {"a": [1]})
    with pytest.raises(rollick.Error, match="exists"):
        tables.write("out.csv", {"a": [2]})
