"""Reading of CSV and TSV files."""

import csv
import gzip
import random

import pandas as pd
import pytest
from support.tables import (
    NAMES,
    PRICES,
    PRICES_CSV,
    assert_columns_equal,
    generate_columns,
    mutate_text,
    read_prices,
    write_file,
)

import rollick
from rollick import tables
from rollick.tables.columns import MAX_SMALL_TABLE_ROWS

NOTES_CSV = PRICES_CSV.replace("\n", ",\n").replace("price,", "price,note")


@pytest.mark.parametrize(
    "text",
    [
        PRICES_CSV,
        PRICES_CSV.replace(",", ";").replace(".", ","),
        PRICES_CSV.replace(",", "\t").replace("\n", "\r\n", 2),
        PRICES_CSV.replace(",", "|").replace("\n", "\r"),
        PRICES_CSV.replace("\n", ",,,,,,,,,\n"),
        PRICES_CSV.replace("1.5", "1.5,,"),
        "Title\n\r\n" + PRICES_CSV + "\t\n",
        ("Title\n" + PRICES_CSV).replace("\n", "\r\r\n"),
        "Names,\n" + PRICES_CSV,
        '"Unclosed title\n' + PRICES_CSV,
        PRICES_CSV.replace("\n", "\n\n , \n").replace("name,unit price", "NAME , UnitPrice"),
        '\ufeffName, and more\n"two\nlines"\n\n' + PRICES_CSV,
        NOTES_CSV.replace("1.5,", '1.5,a 5" nail'),
    ],
)
def test_dialects_give_equal_values(text):
    assert read_prices(write_file(text)) == (NAMES, PRICES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "Title\n\n" + PRICES_CSV.replace("007,-2", '"a\nb",1\n\nc,lots'),
            "price on line 8 is 'lots'",
        ),
        (PRICES_CSV.replace("1250.25", "1,250.25"), "line 4 has 3 cells"),
        (NOTES_CSV.replace("1250.25", "1,250.25"), "line 4 has 4 cells"),
        (PRICES_CSV.replace("007,-2", "-2"), "line 3 has 1 cells"),
        (NOTES_CSV.replace("-2,", "-2"), "line 3 has 2 cells"),
        (NOTES_CSV.replace("1.5,", '1.5,"open'), "line 2 is never closed"),
        (PRICES_CSV.replace("unit price", "cost"), "no column 'unit_price', only name, cost"),
        (NOTES_CSV.replace("note", "Name"), "two columns are called 'name'"),
        ("", "it is empty"),
        ("Title\nItem;Cost\na;1\n", "Line 2 has 'Item, Cost'"),
        ("kind,color\nname,red\nother,blue\nname,green\n", "Line 1 has 'kind, color'"),
        ('name\tunit price\n"Heroes\t1\nVinyl 12"\t2\n', "lines 2 to 3 could be one row"),
        (PRICES_CSV.encode() * 9000 + "é".encode("latin-1"), "not UTF-8"),
        ("name" + ",x" * 20_000, "number of columns"),
    ],
    ids=range(14),
)
def test_malformed_file_error_names_cause(text, message):
    with pytest.raises(rollick.Error, match=f"Cannot load prices.csv.*({message})"):
        read_prices(write_file(text))


@pytest.mark.parametrize("index", [None, ["a", "b", "c"]])
def test_value_equal_to_column_name_does_not_become_header(index):
    pd.DataFrame({"color": [*"rgb"], "ill": ["well", "ill", "well"]}, index).to_csv("data.csv")
    assert tables.read("data.csv", ["ill"]).text("ill") == ["well", "ill", "well"]


@pytest.mark.parametrize("title", ["Patient,,Result", "Survey, by ward, final"])
def test_header_below_title_may_equal_its_values(title):
    source = write_file(f"{title}\nward,age,ill\na,70,ill\nb,65,well\n")
    assert tables.read(source, ["ill"]).text("ill") == ["ill", "well"]


@pytest.mark.parametrize("separator", [",", "\t"])
def test_quotes_around_part_of_cell_are_literal(separator):
    items = ['"Star Wars" 1', '"Star Wars" 2', '"a" "b"', 'Vinyl 12"']
    text = "item,click\n" + "".join(f"{item},1\n" for item in items)
    assert tables.read(write_file(text.replace(",", separator)), ["item"]).text("item") == items


def test_unclosed_quote_in_tsv_is_literal():
    table = tables.read(write_file('item\tclick\n"Heroes\t1\nb\t0\n"c" d\t1\n'), ["item"])
    assert table.text("item") == ['"Heroes', "b", '"c" d']


def test_keep_empty_rows_keeps_rows_but_not_blank_lines():
    table = tables.read(write_file("a,b\n1,2\n,\n\n3,4\n\n"), ["a"], keep_empty_rows=True)
    assert table.text("a") == ["1", "", "3"]
    assert table.where(2) == "line 5"


@pytest.mark.parametrize("title", ["", "Films\n", "Films,,\n,,\n"])
def test_headerless_file_keeps_first_row_with_empty_cells(title):
    source = write_file(title + "m1,Kids,\nm2,Action,1992\nm3,Drama,1991\n")
    assert tables.read(source, ["1"]).text("1") == ["m1", "m2", "m3"]


def test_header_longer_than_csv_module_field_limit_is_accepted():
    titles = [f"measurement_of_the_sensor_number_{index}" for index in range(5000)]
    text = ",".join(titles) + "\n" + ",".join(map(str, range(5000)))
    table = tables.read(write_file(text), titles[-1:])
    assert [column[0] for column in table.numbers(*titles)] == list(range(5000))


def test_path_is_not_a_glob_pattern():
    rows = PRICES_CSV.partition("\n")[2] * MAX_SMALL_TABLE_ROWS
    write_file("name,unit price\nother,0\n", "a1.csv.gz")
    source = write_file(gzip.compress((PRICES_CSV + rows).encode()), "a[1].csv.gz")
    repeat_count = MAX_SMALL_TABLE_ROWS + 1
    assert read_prices(source) == (NAMES * repeat_count, PRICES * repeat_count)


@pytest.mark.parametrize(("prefix", "line"), [("name", "line 1"), (PRICES_CSV * 20, "line 81")])
def test_line_limit_applies_after_decompression(prefix, line):
    content = gzip.compress(prefix.encode()) + gzip.compress(b"x" * 2**22) * 1000
    with pytest.raises(rollick.Error, match=f"{line} is over the limit of 2,000,000 characters"):
        read_prices(write_file(content, "prices.csv.gz"))


@pytest.mark.parametrize("separator", ",;\t|")
def test_values_written_by_pandas_round_trip(separator):
    rng = random.Random(0)
    for _ in range(25):
        columns = generate_columns(rng)
        decimal = rng.choice(".,")
        pd.DataFrame(columns).to_csv(
            "data.csv", sep=separator, decimal=decimal, index=rng.random() < 0.5
        )
        assert_columns_equal("data.csv", columns)


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
def test_values_written_by_csv_module_round_trip(quoting):
    rng = random.Random(1)
    for _ in range(40):
        columns = generate_columns(rng)
        if quoting != csv.QUOTE_MINIMAL:  # under a quoted header, '=x is an escaped formula
            columns["text"] = [text.lstrip("' \t") for text in columns["text"]]
        with open("data.csv", "w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, delimiter=rng.choice(",;\t|"), quoting=quoting)
            writer.writerows([columns, *zip(*columns.values(), strict=True)])
        assert_columns_equal("data.csv", columns)


@pytest.mark.parametrize(
    "ending",
    [
        '"a, ""b""",3\n\n\n',
        '" a ", 3',
        '"",NA\n',
        '"a" "b",3\n',
        'a,"3\nb,4\n',
        "a,3\r\nb,4\n",
        "\na,x\n",
        ",\na,1_0\n",
        "a,1_0\n",
        "a\n",
        'a,"1,164.81"\n',
        "a,1.200\n",
        "a,yes\n",
    ],
)
def test_long_file_is_read_like_short_file(ending):
    """Only a long file can be loaded by DuckDB."""

    def read_ending(row_count):
        source = write_file('\ufeff"name",unit price\n' + "x,1\n" * row_count + ending)
        try:
            table = tables.read(source, ["name"])
            prices = table.numbers("unit_price", gaps=True)[0][row_count:]
            return table.text("name")[row_count:], str(prices), table.is_numeric("unit_price")
        except rollick.Error as error:
            return (
                str(error)
                .replace(f"line {row_count + 2}", "first")
                .replace(f"line {row_count + 3}", "second")
            )

    assert read_ending(MAX_SMALL_TABLE_ROWS) == read_ending(60)


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
@pytest.mark.parametrize("title", ["\ufeff", "Title\n\n\n", '\n"a,b",\n,\n', '"two\nlines"\n'])
def test_long_file_keeps_every_row_below_title(title, line_ending):
    values = [str(value) for value in range(MAX_SMALL_TABLE_ROWS + 1)]
    for suffix in "", ",x":
        text = title + "".join(f"{cell}{suffix}\n" for cell in ['"name"', *values]) + "\n"
        table = tables.read(write_file(text.replace("\n", line_ending)), ["name"])
        assert table.text("name") == values
        assert table.where(0) == f"line {len(title.split(chr(10))) + 1}"


def test_mutated_file_is_read_or_rejected():
    rng, outcomes = random.Random(0), set()
    for _ in range(200):
        source = write_file(mutate_text(f'Title\n{PRICES_CSV}"a, ""b""",3\n', rng))
        try:
            table = tables.read(source, [], maybe=["name"], bare=True)
            assert len(table.text("1")) == len(table)
            assert table.where(len(table) - 1)
            table.numbers("2", gaps=True)
            outcomes.add("read")
        except rollick.Error:
            outcomes.add("rejected")
    assert outcomes == {"read", "rejected"}
