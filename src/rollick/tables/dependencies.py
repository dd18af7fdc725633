"""Whether a database table exists, and whether an input reads it, directly or through views.

The database resolves the names itself, so views, aliases, quoting and other spellings of the
database's address need no parsing here.
"""

import contextlib
import dataclasses
import sqlite3
from collections.abc import Iterable
from typing import Any

from rollick.errors import Error
from rollick.files import to_path
from rollick.tables.databases import DatabaseLocation, _connect_adbc, _get_sqlite_uri


@dataclasses.dataclass(frozen=True, repr=False)
class TableOutput:
    """A database table, as the destination that `files.validate_output` takes."""

    location: DatabaseLocation

    @classmethod
    def from_destination(cls, destination: Any) -> "TableOutput | None":
        """Parse DATABASE#TABLE, or return None for any other destination."""
        location = DatabaseLocation.from_source(destination)
        return cls(location) if location else None

    def is_existing(self) -> bool:
        """Return whether the database has a table or a view of this name.

        Raises:
            Error: The database cannot be opened.
        """
        has_table = _has_postgres_table if self.location.is_postgres else _has_sqlite_table
        try:
            return has_table(self.location)
        except (Error, sqlite3.Error) as error:
            raise Error(f"Cannot write {self}: {error}") from None

    def find_reader(self, inputs: Iterable[Any]) -> str | None:
        """Return the first DATABASE#TABLE or DATABASE#QUERY in `inputs` that reads this table.

        Raises:
            Error: The query of an input fails.
        """
        output = self.location
        reads_table = _reads_postgres_table if output.is_postgres else _reads_sqlite_table
        for source in filter(None, map(DatabaseLocation.from_source, inputs)):
            if source.is_postgres != output.is_postgres:
                continue
            try:
                if output.may_contain(source) or reads_table(source, output):
                    return str(source)
            except (Error, sqlite3.Error) as error:
                raise Error(f"Cannot check whether {source} reads {output}: {error}") from None
        return None

    def __str__(self) -> str:
        return str(self.location)


def _has_sqlite_table(location: DatabaseLocation) -> bool:
    if not to_path(location.database).exists():
        return False
    uri = _get_sqlite_uri(location, "ro")
    with contextlib.closing(sqlite3.connect(uri, uri=True)) as connection:
        query = "select 1 from sqlite_master where tbl_name = ? collate nocase"
        return bool(connection.execute(query, location.qualified_name).fetchall())


def _has_postgres_table(location: DatabaseLocation) -> bool:
    with _connect_adbc(location) as connection, connection.cursor() as cursor:
        return _fetch_relation_id(cursor, location) is not None


def _fetch_relation_id(cursor: Any, location: DatabaseLocation) -> int | None:
    name = ".".join('"' + part.replace('"', '""') + '"' for part in location.qualified_name)
    cursor.execute("select to_regclass($1::text)::oid::bigint", (name,))
    return cursor.fetchone()[0]


def _reads_sqlite_table(source: DatabaseLocation, output: DatabaseLocation) -> bool:
    """The compiled query opens the root page of each table or index that it reads."""
    source_path, output_path = to_path(source.database), to_path(output.database)
    if not (source_path.exists() and output_path.exists() and source_path.samefile(output_path)):
        return False
    with contextlib.closing(sqlite3.connect(_get_sqlite_uri(source, "ro"), uri=True)) as connection:
        output_rows = connection.execute(
            "select rootpage from sqlite_master where tbl_name = ? collate nocase",
            output.qualified_name,
        )
        output_pages = {page for (page,) in output_rows}
        if not output_pages:
            return False
        instructions = connection.execute(f"explain {source.query}").fetchall()
    return any(
        opcode in ("OpenRead", "ReopenIdx") and page in output_pages
        for _, opcode, _, page, *_ in instructions
    )


def _reads_postgres_table(source: DatabaseLocation, output: DatabaseLocation) -> bool:
    """A transaction keeps a lock on every relation that it has read, even inside a function."""
    with _connect_adbc(output) as connection, connection.cursor() as output_cursor:
        relation_id = _fetch_relation_id(output_cursor, output)
        if relation_id is None:
            return False
        with _connect_adbc(source) as source_connection, source_connection.cursor() as cursor:
            cursor.execute("set transaction read only")
            cursor.execute(
                f"select pg_backend_pid(), count(source.*) from ({source.query}\n) source"
            )
            process_id, _ = cursor.fetchone()
            # On another server or database, this process holds no such lock.
            output_cursor.execute(
                "select count(*) from pg_locks join pg_database on pg_database.oid = database "
                f"where datname = current_database() and pid = {process_id:d} "
                f"and relation::bigint = {relation_id:d}"
            )
            return output_cursor.fetchone()[0] > 0
