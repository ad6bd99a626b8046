"""Users' containers, read as blocks of floats under a schema."""

from gbdt_gpu.tables.containers import as_source
from gbdt_gpu.tables.learning import Summary, learn_table, schema_of, summarize
from gbdt_gpu.tables.schema import Column, Schema
from gbdt_gpu.tables.sources import Source
from gbdt_gpu.tables.table import Table, read_table

__all__ = [
    "Column",
    "Schema",
    "Source",
    "Summary",
    "Table",
    "as_source",
    "learn_table",
    "read_table",
    "schema_of",
    "summarize",
]
