"""Tables in files, databases and data frames. docs/tables.md specifies the accepted formats."""

from rollick.tables.reading import read
from rollick.tables.table import Table
from rollick.tables.writing import require_writable, write

__all__ = ["Table", "read", "require_writable", "write"]
