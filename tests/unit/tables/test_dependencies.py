"""An output table that an input reads is rejected, however the input reaches it."""

import contextlib
import os
import sqlite3

import adbc_driver_postgresql.dbapi
import pytest
from support.postgres import run_postgres_server

import rollick
import rollick.tables
from rollick.files import validate_output
from rollick.tables.dependencies import TableOutput

pytestmark = pytest.mark.xdist_group("dependencies")

SCHEMA = (
    "create table base (state text, reward integer)",
    "create index base_state on base (state)",
    "create table other (state text, base integer)",
    "insert into other values ('a', 1)",
    "create view direct as select * from base",
    "create view nested as select * from direct",
    "create view indexed as select state from base where state = 'a'",
    "create view joined as select other.* from other join base using (state)",
    "create view unrelated as select state, base from other",
)
POSTGRES_FUNCTION = (
    "create function read_base() returns setof base language plpgsql as "
    "'begin return query select * from base; end'"
)


def create_schema(connection, statements):
    with contextlib.closing(connection), contextlib.closing(connection.cursor()) as cursor:
        for statement in statements:
            cursor.execute(statement)
        connection.commit()


def validate_replacement(destination, *inputs):
    validate_output(TableOutput.from_destination(destination), replace=True, inputs=inputs)


@pytest.fixture(scope="module")
def postgres_url():
    with run_postgres_server() as url:
        create_schema(adbc_driver_postgresql.dbapi.connect(url), (*SCHEMA, POSTGRES_FUNCTION))
        yield url


@pytest.fixture
def sqlite_path():
    create_schema(sqlite3.connect("data.db"), SCHEMA)
    return "data.db"


@pytest.fixture(params=["sqlite_path", "postgres_url"])
def database(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(
    "source", ["base", "direct", "nested", "indexed", "joined", "select count(*) from nested"]
)
def test_output_that_the_source_reads_is_rejected(database, source):
    with pytest.raises(rollick.Error, match="is an input"):
        validate_replacement(f"{database}#base", None, "log.csv", f"{database}#{source}")


def test_independent_output_is_accepted(database):
    validate_replacement(f"{database}#base", f"{database}#unrelated")
    validate_replacement(f"{database}#other", f"{database}#nested")
    validate_replacement(f"{database}#new_table", f"{database}#nested")
    validate_replacement("new.db#base", f"{database}#nested")


def test_sqlite_file_is_identified_through_a_hard_link(sqlite_path):
    os.link(sqlite_path, "link.db")
    with pytest.raises(rollick.Error, match="is an input"):
        validate_replacement("link.db#BASE", f"{sqlite_path}#nested")


def test_postgres_table_is_identified_through_a_function_and_another_url(postgres_url):
    output = postgres_url.replace("/postgres?", "/?dbname=postgres&") + "#public.base"
    with pytest.raises(rollick.Error, match="is an input"):
        validate_replacement(output, f"{postgres_url}#select * from read_base()")


def test_existing_table_requires_replace(database):
    rollick.tables.require_writable(f"{database}#new_table")
    rollick.tables.require_writable(f"{database}#base", replace=True)
    with pytest.raises(rollick.Error, match="exists already"):
        rollick.tables.require_writable(f"{database}#base")
