"""Numbers in text cells."""

import csv

import pytest

import rollick
from rollick import tables
from rollick.tables.labeled import read_labeled_data


def write_amounts(cells, other_cell="x", separator=","):
    with open("data.csv", "w", newline="", encoding="utf-8") as file:
        rows = [("amount", "other"), *((cell, other_cell) for cell in cells)]
        csv.writer(file, delimiter=separator).writerows(rows)
    return tables.read("data.csv", ["amount"])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,164.81", "950", "1,200"], [1164.81, 950, 1200]),
        (["1.164,81", "950", "1.200"], [1164.81, 950, 1200]),
        (["1,234,567", "1,200"], [1234567, 1200]),
        (["1.234.567", "1.200"], [1234567, 1200]),
        (["1 164,81", "1\u202f200"], [1164.81, 1200]),
        (["1'164.81", "12,34,567.5"], [1164.81, 1234567.5]),
        (["$1,164.81", "-$3", "$-4"], [1164.81, -3, -4]),
        (["12,5 €", "3 €"], [12.5, 3]),
        (["\uff11\uff0e\uff15", "2"], [1.5, 2]),
        (["12.5%", "7%"], [0.125, 0.07]),
        (["\N{MINUS SIGN}1.5", "1e3", "+.5", "TRUE", "no"], [-1.5, 1000, 0.5, 1, 0]),
        (["1.200", "950.000"], [1.2, 950]),
        (["1.200", "950", "0.125"], [1.2, 950, 0.125]),
        (["1.200", "950", "1234.500"], [1.2, 950, 1234.5]),
        (["1,200", "950", "2,5"], [1.2, 950, 2.5]),
    ],
)
def test_formatted_numbers_are_parsed(cells, expected):
    table = write_amounts(cells)
    assert table.is_numeric("amount")
    assert table.numbers("amount")[0].tolist() == expected


@pytest.mark.parametrize(
    ("cells", "other_cell", "separator", "expected"),
    [
        (["950", "1,200"], "0.5", ",", [950, 1200]),
        (["950", "1,200"], "0,5", ";", [950, 1.2]),
        (["2", "1.125"], "0.5", ",", [2, 1.125]),
    ],
)
def test_other_columns_determine_decimal_mark(cells, other_cell, separator, expected):
    assert write_amounts(cells, other_cell, separator).numbers("amount")[0].tolist() == expected


@pytest.mark.parametrize(
    ("cells", "other_cell", "separator", "message"),
    [
        (["950", "1.200"], "x", ",", "line 3 is '1.200', which could be .* 1200 or 1.2000"),
        (["950", "1.200"], "0.5", ",", "could be a fraction or thousands"),
        (["950", "1,200"], "x", ",", "could be a fraction or thousands"),
        (["950", "1,200"], "0.5", ";", "could be a fraction or thousands"),
        (["1.200", "3.400"], "x", ";", "could be a fraction or thousands"),
        (["5.450"], "38,72", ";", "other columns have decimal commas"),
        (["1,5", "2.5"], "x", ",", "one decimal mark"),
        (["$1", "€2"], "x", ",", "one currency"),
        (["0", "1.200"], "x", ",", "could be a fraction or thousands"),
        (["12.5", "3.5-"], "x", ",", "line 3 .* not a plain number"),
        (["12.5", "#DIV/0!"], "x", ",", "line 3 .* not a plain number"),
        (["12.5", "(3.5)"], "x", ",", "line 3 .* not a plain number"),
        ([f"{value} kg" for value in range(30)], "x", ",", "line 2 .* not a plain number"),
    ],
)
def test_ambiguous_column_is_rejected_by_name(cells, other_cell, separator, message):
    table = write_amounts(cells, other_cell, separator)
    assert table.is_numeric("amount")
    with pytest.raises(rollick.Error, match=f"amount .*{message}"):
        table.numbers("amount")


@pytest.mark.parametrize(
    "cells", [["007", "012"], ["1_0", "2_1"], ["1,2,3", "4,5,6"], ["1st", "2nd"]]
)
def test_identifiers_are_not_numeric(cells):
    assert not write_amounts(cells).is_numeric("amount")


def test_feature_with_thousands_separators_is_numeric():
    data = read_labeled_data({"income": ["1,164.81", "950.00"] * 2, "y": [*"abba"]}, "y")
    assert data.values[:, 0].tolist() == [1164.81, 950] * 2
