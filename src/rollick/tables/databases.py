"""SQLite and PostgreSQL tables, addressed as DATABASE#TABLE or DATABASE#QUERY."""

import contextlib
import os
import re
import sqlite3
from collections.abc import Iterator
from typing import Any, NamedTuple

from rollick.errors import Error, require_extra
from rollick.files import to_path
from rollick.tables.columns import MemoryColumnStore, validate_column_count
from rollick.tables.interrupts import run_interruptibly

POSTGRES_SCHEME = "postgresql://"
_URL = re.compile(r"\s*((?:jdbc:)?([a-z]\w++)[\w+.-]*+)://(.*)", re.IGNORECASE | re.DOTALL)
_SQLITE_PATH = re.compile(r"(.*?\.(?:db|sqlite3?))(?:#(.*))?", re.IGNORECASE | re.DOTALL)
_QUERY = re.compile(r"\s*(--|/\*|(select|with|values)[\s(*])", re.IGNORECASE)
# The driver returns `money` in cents and some other types as opaque bytes, so those become text.
_POSTGRES_BINARY_TYPES = {"smallint", "integer", "bigint", "double precision", "boolean"}
_POSTGRES_DECIMAL_TYPES = {"money", "numeric", "real"}


class DatabaseLocation(NamedTuple):
    """A table or a query in a database. `str()` of it never contains a password."""

    database: str  # a SQLite path or a PostgreSQL URL
    table_or_query: str

    @classmethod
    def from_source(cls, source: Any) -> "DatabaseLocation | None":
        """Parse DATABASE#TABLE or DATABASE#QUERY, or return None for any other source.

        Raises:
            Error: The URL scheme is unsupported, or the table is missing.
        """
        text = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
        if match := _URL.fullmatch(text):
            if match[2].lower() not in ("postgres", "postgresql"):  # the rest may hold a password
                raise Error(
                    f"{match[1]:.30}:// is not a supported scheme for a table. Use a file, "
                    f"FILE.db#TABLE for SQLite, or {POSTGRES_SCHEME}USER@HOST/DATABASE#TABLE."
                )
            database, _, table_or_query = f"{POSTGRES_SCHEME}{match[3]}".partition("#")
            location = cls(database, table_or_query)
        elif match := _SQLITE_PATH.fullmatch(text):
            location = cls(match[1], match[2] or "")
        else:
            return None
        if not location.table_or_query.strip():
            example = f"{location.redacted_database}#my_table"
            raise Error(f"Name a table in the database too, as in {example}.")
        return location

    @property
    def is_postgres(self) -> bool:
        """Whether the database is PostgreSQL, not SQLite."""
        return self.database.startswith(POSTGRES_SCHEME)

    @property
    def redacted_database(self) -> str:
        """The database without the user, the password or the URL parameters, which may hold one."""
        if not self.is_postgres:
            return self.database
        address = re.split(r"[?&]\w*password=", self.database.removeprefix(POSTGRES_SCHEME))[0]
        return POSTGRES_SCHEME + address.rpartition("@")[2].partition("?")[0]

    @property
    def qualified_name(self) -> list[str]:
        """The table name, after its schema if a PostgreSQL location has one."""
        return self.table_or_query.split(".", 1) if self.is_postgres else [self.table_or_query]

    @property
    def query(self) -> str:
        """The SQL query that returns the rows."""
        text = self.table_or_query.strip().rstrip(";")
        if _QUERY.match(text):
            return text
        identifiers = ('"' + part.replace('"', '""') + '"' for part in self.qualified_name)
        return f"select * from {'.'.join(identifiers)}"

    def may_contain(self, source: "DatabaseLocation") -> bool:
        """Return whether `source` is this table, or a query that names it."""
        databases = {
            x.redacted_database if x.is_postgres else to_path(x.database).resolve()
            for x in (self, source)
        }
        name = rf"(?<!\w){re.escape(self.qualified_name[-1])}(?!\w)"
        return len(databases) == 1 and bool(re.search(name, source.table_or_query, re.IGNORECASE))

    def __str__(self) -> str:
        # A # in the password splits it between the two fields.
        has_split_password = "@" in self.table_or_query or (
            "#" in self.table_or_query and "password=" in self.database
        )
        if self.is_postgres and has_split_password:
            return "the database"
        return f"{self.redacted_database}#{self.table_or_query:.100}"


def fetch_columns(location: DatabaseLocation) -> tuple[list[str], MemoryColumnStore]:
    """Run the query on a read-only connection, and return the header and the columns.

    Raises:
        Error: The connection or the query fails.
    """
    return _fetch_postgres(location) if location.is_postgres else _fetch_sqlite(location)


def store_columns(location: DatabaseLocation, columns: dict[str, Any], replace: bool) -> None:
    """Create a table in one transaction, so that a failure leaves the database unchanged.

    Raises:
        Error: The table exists and `replace` is False, a column mixes types, or the write fails.
    """
    with _connect_adbc(location) as connection, connection.cursor() as cursor:
        import pyarrow

        arrays = {}
        for title, values in columns.items():
            try:
                arrays[title] = pyarrow.array(values)
            except (pyarrow.ArrowException, OverflowError) as error:
                raise Error(f"no SQL type holds all values of {title!r} ({error}).") from None
        *schema, name = location.qualified_name
        options = {"db_schema_name": schema[0]} if schema else {}
        mode = "replace" if replace else "create"
        run_interruptibly(
            lambda: cursor.adbc_ingest(name, pyarrow.table(arrays), mode, **options),
            cancel=cursor.adbc_cancel,
        )
        connection.commit()


def _fetch_sqlite(location: DatabaseLocation) -> tuple[list[str], MemoryColumnStore]:
    """SQLite types each value separately. `sqlite3` preserves that, where Arrow would round."""
    try:
        uri = _get_sqlite_uri(location, "ro")
        with contextlib.closing(
            sqlite3.connect(uri, uri=True, check_same_thread=False)
        ) as connection:
            connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # VACUUM INTO would write a file
            cursor = connection.cursor()
            rows = run_interruptibly(
                lambda: cursor.execute(location.query).fetchall(), cancel=connection.interrupt
            )
            header = [column[0] for column in cursor.description or ()]
    except sqlite3.Error as error:
        raise Error(f"{error}.") from None
    validate_column_count(len(header))
    columns = [[row[index] for row in rows] for index in range(len(header))]
    return header, MemoryColumnStore.from_values(columns)


def _fetch_postgres(location: DatabaseLocation) -> tuple[list[str], MemoryColumnStore]:
    with _connect_adbc(location) as connection, connection.cursor() as cursor:

        def fetch_arrow_table(query: str) -> Any:
            def run_query() -> Any:
                cursor.execute(query)
                return cursor.fetch_arrow_table()

            return run_interruptibly(run_query, cancel=cursor.adbc_cancel)

        cursor.execute("set transaction read only")
        cursor.execute("set local datestyle = 'ISO'")
        cursor.execute("set local extra_float_digits = 3")
        subquery = f"({location.query}\n)"
        header = fetch_arrow_table(f"select * from {subquery} as source limit 0").column_names
        validate_column_count(len(header))
        aliases = [f"c{index}" for index in range(len(header))]
        source = f"{subquery} as source({', '.join(aliases)})"
        # The outer join yields one row of nulls, and CASE resolves a domain to its base type.
        type_names = ", ".join(f"pg_typeof(case when true then {x} end)::text" for x in aliases)
        type_row = fetch_arrow_table(
            f"select {type_names} from (select) as one "
            f"left join (select * from {source} limit 0) as empty on true"
        )
        types = [column[0].as_py() for column in type_row.columns]
        expressions = ", ".join(map(_get_postgres_expression, aliases, types))
        rows = fetch_arrow_table(f"select {expressions} from {source}")
    # NumPy would convert integers with nulls to floats.
    columns = [x.to_pylist() if x.null_count else x.to_numpy() for x in rows.columns]
    decimal_indices = [i for i, name in enumerate(types) if name in _POSTGRES_DECIMAL_TYPES]
    return header, MemoryColumnStore.from_values(columns, decimal_indices)


def _get_postgres_expression(column: str, type_name: str) -> str:
    if type_name in _POSTGRES_BINARY_TYPES:
        return column
    return f"{column}::numeric::text" if type_name == "money" else f"{column}::text"


def _get_sqlite_uri(location: DatabaseLocation, mode: str) -> str:
    return f"{to_path(location.database).resolve().as_uri()}?mode={mode}"


@contextlib.contextmanager
def _connect_adbc(location: DatabaseLocation) -> Iterator[Any]:
    with require_extra("databases"):
        import adbc_driver_manager
        import adbc_driver_postgresql.dbapi as postgres
        import adbc_driver_sqlite.dbapi as sqlite
        import pyarrow
    try:
        if location.is_postgres:
            connection = postgres.connect(location.database)
        else:
            connection = sqlite.connect(_get_sqlite_uri(location, "rwc"))
        with connection:
            yield connection
    except (adbc_driver_manager.Error, pyarrow.ArrowException, OSError) as error:
        raise Error(_redact_passwords(str(error), location)) from None


def _redact_passwords(message: str, location: DatabaseLocation) -> str:
    """The PostgreSQL client quotes a URL that it cannot parse, in whole or in part."""
    url = f"{location.database}#{location.table_or_query}"
    passwords = re.findall(r"://[^:/@]*:(.*)@", url) + re.findall(r"password=([^&#]*)", url)
    for password in passwords:
        for fragment in filter(None, re.split(r"[@/#?:]", password)):
            message = message.replace(fragment, "***")
    return " ".join(message.split())[:500]
