"""DuckDB, set up to read a table's columns one by one."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gbdt_gpu.cli.readers.sheet import coded
from gbdt_gpu.tables.cells import Coded

# The search for common subexpressions is quadratic in the columns, and evaluates unused branches.
_SETTINGS = """SET TimeZone = 'UTC'; SET enable_progress_bar = false;
    SET enable_external_file_cache = false; SET parquet_metadata_cache = true;
    SET disabled_optimizers = 'common_subexpressions'"""
CELLS_IN_HAND = 1 << 22
_FEW_ROWS = 1 << 14  # with more, DuckDB factorizes a column sooner than Python does


def connect() -> Any:
    """A database in memory that downloads nothing, leaves no files and works in UTC."""
    import duckdb

    database = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
    return database.execute(_SETTINGS)


class Database:
    """Queries on one file. Nothing from the file is ever part of a query's text."""

    def __init__(self, path: Path) -> None:
        self._path, self._connection = path, connect()
        self.query("SET threads = 1")  # several can hand over a long column shuffled

    def close(self) -> None:
        self._connection.close()

    def query(self, sql: str, fetch: str = "fetchall", **parameters: Any) -> Any:
        import duckdb

        try:
            return getattr(self._connection.execute(sql, parameters), fetch)()
        except duckdb.Error as error:
            cause = re.sub(r"^[\w ]+ Error: ", "", str(error).splitlines()[0])
            raise ValueError(f"Cannot read {self._path}: {cause}") from None

    def define(self, **variables: Any) -> None:
        """Set values for `getvariable`."""
        for name, value in variables.items():
            self.query(f"SET VARIABLE {name} = $value", value=value)


class Columns:
    """Some SQL expressions, by key, over the `n_rows` rows of a `source`."""

    def __init__(
        self, database: Database, source: str, expressions: Mapping[int, str], n_rows: int
    ) -> None:
        self._query, self._source, self._n_rows = database.query, source, n_rows
        self._expressions, self._ready = expressions, dict[int, np.ndarray]()

    def __contains__(self, key: int) -> bool:
        return key in self._expressions

    def array(self, key: int) -> np.ndarray:
        """A column, masked where it is null. Queries start slowly, so one fetches the next too."""
        if key not in self._ready:
            order = list(self._expressions)
            keys = order[order.index(key) :][: max(1, CELLS_IN_HAND // self._n_rows)]
            selected = ", ".join(f"{self._expressions[each]} AS v{each}" for each in keys)
            self._ready.clear()
            found = self._query(f"SELECT {selected} FROM {self._source}", "fetchnumpy")
            self._ready.update(zip(keys, found.values(), strict=True))
        return self._ready.pop(key)

    def coded(self, key: int) -> Coded:
        """A column of text, factorized."""
        if self._n_rows <= _FEW_ROWS:
            return coded(self.array(key).tolist())
        cells = f"""(SELECT {self._expressions[key]} AS text, row_number() OVER () - 1 AS row
            FROM {self._source})"""
        self._query(f"CREATE OR REPLACE TABLE levels AS SELECT DISTINCT text FROM {cells}")
        found = self._query(
            f"""SELECT row, levels.rowid::INTEGER AS code FROM {cells} AS cells
            JOIN levels ON cells.text IS NOT DISTINCT FROM levels.text""",
            "fetchnumpy",
        )
        codes = np.empty(self._n_rows, np.int32)
        codes[found["row"]] = found["code"]
        return Coded(codes, self._query("FROM levels", "fetchnumpy")["text"].tolist())
