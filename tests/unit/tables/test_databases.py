"""Reading and writing of SQLite and PostgreSQL tables."""

import contextlib
import random
import sqlite3
from pathlib import Path

import adbc_driver_postgresql.dbapi
import numpy as np
import pytest
from support.postgres import run_postgres_server
from support.tables import (
    NAMES,
    PRICES,
    SPECIAL_TEXTS,
    assert_columns_equal,
    generate_columns,
    mutate_text,
    read_prices,
    send_sigint_soon,
)

import rollick
from rollick import tables
from rollick.tables.databases import DatabaseLocation

pytestmark = pytest.mark.xdist_group("postgres")


@pytest.fixture(scope="module")
def postgres_url():
    with run_postgres_server() as url:
        yield url


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    return "my data.db" if request.param == "sqlite" else request.getfixturevalue("postgres_url")


def execute_statements(database, *statements):
    is_postgres = database.startswith("postgresql")
    connect = adbc_driver_postgresql.dbapi.connect if is_postgres else sqlite3.connect
    with contextlib.closing(connect(database)) as connection:
        with contextlib.closing(connection.cursor()) as cursor:
            for statement in statements:
                cursor.execute(statement)
        connection.commit()


def format_literal(value):
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return "null" if value is None else repr(value)


def test_written_table_is_read_by_name_and_by_query(database):
    location = f'{database}#odd "name"; --'
    tables.write(location, {"Name": NAMES, "unit price": PRICES})
    assert read_prices(location) == (NAMES, PRICES)
    query = '''select "Name", cast("unit price" as numeric) as unit_price from "odd ""name""; --"'''
    assert read_prices(f'{database}#{query} where "unit price" > 0;') == (NAMES[::2], PRICES[::2])
    assert read_prices(f"{database}#-- all rows\n{query}")[0] == NAMES
    assert read_prices(f"{database}#{query} order by 2")[1] == sorted(PRICES)


def test_existing_table_is_replaced_only_on_request(database):
    location = f"{database}#replaced"
    tables.write(location, {"name": NAMES})
    with pytest.raises(rollick.Error, match="already exists"):
        tables.write(location, {"name": ["lost"]})
    tables.write(location, {"name": SPECIAL_TEXTS}, replace=True)
    assert tables.read(location, ["name"]).text("name") == [text.strip() for text in SPECIAL_TEXTS]


def test_column_of_mixed_types_is_rejected_by_name():
    with pytest.raises(rollick.Error, match="all values of 'a'"):
        tables.write("data.db#mixed", {"a": [1, "x"]})


def test_values_inserted_by_sql_round_trip(database):
    rng = random.Random(0)
    for index in range(5):
        columns = generate_columns(rng, 30)
        rows = (", ".join(map(format_literal, row)) for row in zip(*columns.values(), strict=True))
        execute_statements(
            database,
            f'create table t{index} (text text, "big integer" bigint, amount double precision)',
            f"insert into t{index} values ({'), ('.join(rows)})",
        )
        assert_columns_equal(f"{database}#t{index}", columns)


def test_sqlite_real_column_with_empty_text_is_exact():
    execute_statements(
        "data.db", "create table t (a real, b)",
        "insert into t values (1700000001, 1), (1700000499, 2), ('', 3)",
    )  # fmt: skip
    values = tables.read("data.db#t", ["a"]).numbers("a", gaps=True)[0]
    np.testing.assert_array_equal(values, [1700000001, 1700000499, np.nan])


def test_sqlite_column_may_change_type_in_last_row():
    rows = "(1, 1), " * 5000 + "('007', 0.1)"
    execute_statements(
        "data.db", "create table t (name, unit_price)", f"insert into t values {rows}"
    )
    names, prices = read_prices("data.db#t")
    assert (names[0], names[-1], prices[-1]) == ("1", "007", 0.1)


def test_postgres_types_are_read_exactly(postgres_url):
    uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    execute_statements(
        postgres_url,
        "create domain price as money not null",
        "create table types (a money, b price, c numeric, d real, e uuid, f timestamptz, g bigint)",
        "insert into types values "
        f"(12.34, 1234.5, 950, 0.1, '{uuid}', '1970-01-02 01:00+01', null),"
        f"(-1, 2, 1.200, 2, null, '1970-01-01 00:00Z', {2**60 + 1})",
    )
    table = tables.read(f"{postgres_url}#types", ["a"])
    numbers = [column.tolist() for column in table.numbers(*"abcd")]
    assert numbers == [[12.34, -1], [1234.5, 2], [950, 1.2], [0.1, 2]]
    assert table.text("e") == [uuid, ""]
    assert table.times("f").tolist() == [86_400, 0]
    assert table.text("g") == ["", str(2**60 + 1)]


def test_reading_does_not_modify_database(database):
    tables.write(f"{database}#kept", {"name": NAMES, "unit_price": PRICES})
    for query in "with gone as (delete from kept returning *) select * from gone", "absent", "":
        with pytest.raises(rollick.Error) as error:
            read_prices(f"{database}#{query}")
        assert "secret" not in str(error.value)
    assert read_prices(f"{database}#kept") == (NAMES, PRICES)


@pytest.mark.parametrize("source", ["new.db#t", "data.db#/**/ vacuum into 'new.db'"])
def test_reading_does_not_create_sqlite_file(source):
    execute_statements("data.db", "create table t (a)")
    with pytest.raises(rollick.Error, match="Cannot load"):
        read_prices(source)
    assert not Path("new.db").exists()


def test_sigint_during_query_raises_keyboard_interrupt(database):
    execute_statements(database, "create table if not exists placeholder (a int)")
    query = "with recursive n(i) as (select 1 union all select i + 1 from n) select max(i) from n"
    with pytest.raises(KeyboardInterrupt), send_sigint_soon():
        tables.read(f"{database}#{query}", ["1"])


def test_connection_error_omits_password(tmp_path):
    with pytest.raises(rollick.Error) as error:
        read_prices(f"postgresql://tester:hunter%zz@/db?host={tmp_path}#table")
    assert "hunter" not in str(error.value)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter{}hunter@host/db#table",
        "Postgres+psycopg://me:hunter{}hunter@host/db#table",
        "postgresql://host/db?password=hunter{}hunter#table",
        "mysql://me:hunter{}hunter@host/db#table",
    ],
)
def test_location_string_omits_password(url):
    """The URL is only parsed: nothing connects."""
    rng = random.Random(0)
    for _ in range(1000):
        try:
            text = str(DatabaseLocation.from_source(url.format(mutate_text("-", rng))))
        except rollick.Error as error:
            text = str(error)
        assert "hunter" not in text
        assert text != "None"
