"""The user's own files, in and out."""

from calibkit.tables.read import load_table, read_table
from calibkit.tables.table import Table, Typed
from calibkit.tables.write import check_fits, export, write_table

__all__ = ["Table", "Typed", "check_fits", "export", "load_table", "read_table", "write_table"]
