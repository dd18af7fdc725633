"""Columns in DuckDB, which keeps long tables within a memory limit."""

import shutil
import tempfile
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from rollick.errors import Error
from rollick.system import get_cpu_count
from rollick.tables.columns import SPACES, MemoryColumnStore
from rollick.tables.interrupts import run_interruptibly
from rollick.tables.number_formats import NUMBER_WORDS

BASE_MEGABYTES, COLUMN_MEGABYTES, MAX_THREADS = 400, 8, 4
OUT_OF_MEMORY = "there is too little memory for the table. Use fewer columns or rows."
_FLOAT_TYPES = {"FLOAT", "DOUBLE"}
_INTEGER_TYPES = {"TINYINT", "SMALLINT", "INTEGER", "BIGINT"}
_NUMBER_TYPES = {"BOOLEAN", *_FLOAT_TYPES, *_INTEGER_TYPES, *(f"U{x}" for x in _INTEGER_TYPES)}


class DuckDBSession:
    """An in-memory database that downloads nothing, and spills to a private directory.

    Its methods raise `Error` for a failed query, and KeyboardInterrupt on Ctrl-C.
    """

    def __init__(self, column_count: int = 1):
        import duckdb

        spill_directory = tempfile.mkdtemp(prefix="rollick-")
        config: Any = {"autoinstall_known_extensions": False, "temp_directory": spill_directory}
        self._connection = duckdb.connect(config=config)
        weakref.finalize(self._connection, shutil.rmtree, spill_directory, ignore_errors=True)
        self.execute_query("set enable_progress_bar = false")
        self.limit_memory(column_count)

    def limit_memory(self, column_count: int) -> None:
        """Set a memory limit that fits one buffer for each column and thread."""
        thread_count = min(get_cpu_count(), MAX_THREADS)
        megabytes = BASE_MEGABYTES + COLUMN_MEGABYTES * column_count * thread_count
        self.execute_query(f"set threads = {thread_count}; set memory_limit = '{megabytes}MB'")

    def run_operation(self, operation: Callable[[Any], Any]) -> Any:
        """Return `operation(connection)`."""
        import duckdb

        connection = self._connection
        try:
            return run_interruptibly(lambda: operation(connection), cancel=connection.interrupt)
        except duckdb.OutOfMemoryException as error:
            raise Error(OUT_OF_MEMORY) from error
        except duckdb.Error as error:
            raise Error(str(error).partition("\n")[0]) from error

    def register_source(self, frame: Any) -> None:
        """Expose an Arrow stream or a dict of arrays as the view `source`."""
        self.run_operation(lambda connection: connection.register("source", frame))

    def execute_query(self, query: str, parameters: dict[str, Any] | None = None) -> None:
        """Execute a statement that returns no rows."""
        self.run_operation(lambda connection: connection.execute(query, parameters))

    def fetch_value(self, query: str) -> Any:
        """Return the first value of the first row."""
        return self.run_operation(lambda connection: connection.execute(query).fetchone()[0])

    def fetch_arrays(self, query: str) -> list[np.ndarray]:
        """Return an array for each result column, masked where it is null."""
        arrays = self.run_operation(lambda connection: connection.execute(query).fetchnumpy())
        return list(arrays.values())


class DuckDBColumnStore:
    """A `ColumnStore` over the table `cells` of `session`, with columns c0, c1 and so on."""

    def __init__(self, session: DuckDBSession):
        self.session = session
        types = session.run_operation(lambda connection: connection.table("cells").types)
        self._types = [str(column_type) for column_type in types]
        self.row_count: int = session.fetch_value("select count(*) from cells")

    @classmethod
    def from_texts(cls, texts: list[str]) -> "DuckDBColumnStore":
        """Create a store whose only column contains `texts`."""
        session = DuckDBSession()
        session.register_source({"c0": np.array(texts, object)})
        session.execute_query("create table cells as from source")
        return cls(session)

    def has_number_type(self, index: int) -> bool:
        return self._types[index] in _NUMBER_TYPES

    def has_fixed_decimal_point(self, index: int) -> bool:
        return not self._types[index].startswith(("VARCHAR", "ENUM"))

    def parse_plain_numbers(self, index: int, decimal_mark: str) -> np.ndarray | None:
        if self.has_number_type(index):
            return np.ma.filled(self.evaluate_expression(f"c{index}::double"), np.nan)
        text = self._get_text_expression(index)
        # The cast would accept 1_000.
        number = f"case when not contains({text}, '_') then {text} end"
        if decimal_mark == ",":
            number = f"case when not contains({text}, '.') then replace({number}, ',', '.') end"
        words = " ".join(f"when '{word}' then '{x}'::double" for word, x in NUMBER_WORDS.items())
        values = self.evaluate_expression(
            f"coalesce(try_cast({number} as double), case lower({text}) {words} end)"
        )
        return None if np.ma.is_masked(values) else np.ma.getdata(values)

    def join_texts(self, index: int, row_limit: int) -> str:
        texts = f"select {self._get_text_expression(index)} as text from cells where text <> ''"
        query = f"select string_agg(distinct text, chr(0)) from ({texts} limit {row_limit})"
        return self.session.fetch_value(query) or ""

    def encode_texts(self, index: int) -> tuple[list[str], np.ndarray]:
        text = self._get_text_expression(index)
        self.session.execute_query(
            "create or replace type labels as enum "
            f"(select {text} from cells group by 1 order by min(rowid))"
        )
        labels = self.session.fetch_value("select enum_range(null::labels)")
        return labels, self.evaluate_expression(f"enum_code({text}::labels)::integer")

    def get_clean_text_expression(self, index: int) -> str:
        """Return the SQL equivalent of `clean_text` for a column."""
        return f"nfc_normalize(trim({self._get_text_expression(index)}, '{SPACES}'))"

    def evaluate_expression(self, expression: str, row_limit: int | None = None) -> np.ndarray:
        """Return the value of a SQL expression in each row, masked where it is null."""
        query = f"select {expression} as value from cells" + f" limit {row_limit}" * bool(row_limit)
        return self.session.fetch_arrays(query)[0]

    def remove_empty_rows(self) -> np.ndarray:
        """Remove the rows in which every cell is empty, and return their former indices."""
        conditions = (
            f"c{i} is null" if self.has_number_type(i) else f"trim(concat(c{i}), '{SPACES}') = ''"
            for i in range(len(self._types))
        )
        empty_rows = f"from cells where {' and '.join(conditions)}"
        (rows,) = self.session.fetch_arrays(f"select rowid {empty_rows} order by rowid")
        if len(rows):
            self.session.execute_query(f"delete {empty_rows}")
            self.row_count -= len(rows)
        return rows

    def copy_to_memory(self) -> MemoryColumnStore:
        """Fetch all columns, in one query."""
        indices = range(len(self._types))
        expressions = (
            f"c{i}" if self.has_number_type(i) else f"{self._get_text_expression(i)} as c{i}"
            for i in indices
        )
        arrays = self.session.fetch_arrays(f"select {', '.join(expressions)} from cells")
        fixed_point_indices = [i for i in indices if self.has_fixed_decimal_point(i)]
        return MemoryColumnStore.from_values(arrays, fixed_point_indices)

    def _get_text_expression(self, index: int) -> str:
        text = f"c{index}::text"
        if self._types[index] in _FLOAT_TYPES or self._types[index].startswith("DECIMAL"):
            # An integer id becomes a float in a column with missing values, and must still match.
            text = f"regexp_replace(nullif({text}, 'nan'), '\\.0+$', '')"
        return f"coalesce({text}, '')"
