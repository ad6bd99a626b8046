"""A file as a table that DuckDB can query, with its cells still as they were saved."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np

# The search for common subexpressions is quadratic in the columns, and evaluates unused branches.
_SETTINGS = """SET TimeZone = 'UTC'; SET enable_progress_bar = false;
    SET enable_external_file_cache = false; SET parquet_metadata_cache = true;
    SET disabled_optimizers = 'common_subexpressions'"""
CELLS_IN_HAND = 1 << 22


class Sheet(ABC):
    """The SQL relation `sheet`, with `rowid` and the columns c0, c1 and so on.

    Nothing from the file is ever part of a query's text.
    """

    names: list[str]
    types: list[str]
    n_rows: int  # known after `load`
    n_empty_rows = 0
    delimiter: str | None = None  # stays None for a format whose columns have types
    head: Sequence[Sequence[str | None]] = ()  # the first cells of each column of a text file
    signs: set[str]  # of those that DuckDB overlooks in a number, the ones in a text file's rows
    # The columns whose role the format itself fixes.
    target: str | None = None
    query_ids: str | None = None

    def __init__(self, path: Path, expected: Sequence[str], encoding: str) -> None:
        self.path = path
        with ExitStack() as self._resources:
            self._database = self._resources.enter_context(connect())
            self.query("SET threads = 1")  # several can hand over a long column shuffled
            try:
                self._open(expected, encoding)
            except UnicodeError:
                raise ValueError(
                    f"{path} is not {encoding} text. Save it as UTF-8 CSV, or name its encoding, "
                    "as in --encoding cp1252 or --encoding utf-16."
                ) from None
            self._resources = self._resources.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        """Free the database and any temporary files. What is known of the columns stays."""
        self._resources.close()

    @abstractmethod
    def _open(self, expected: Sequence[str], encoding: str) -> None:
        """Find the columns' names and types."""

    def load(self, saved: Collection[int], computed: Mapping[str, str]) -> None:
        """Make sure that `sheet` has the `saved` columns. Only a text file has `computed` ones."""
        if not self.n_rows:
            raise ValueError(f"{self.path} has no rows of data.")

    def _create(self, selected: str, source: str) -> None:
        """Make `sheet`. A small one is kept in memory, where queries start sooner."""
        kind = "TABLE" if self.n_rows * len(self.names) <= CELLS_IN_HAND else "VIEW"
        self.query(
            f"""CREATE OR REPLACE {kind} sheet AS
            SELECT {selected}, row_number() OVER () - 1 AS rowid FROM {source}"""
        )

    def define(self, **variables: Any) -> None:
        """Values for `getvariable`, since a view cannot have parameters."""
        for name, value in variables.items():
            self.query(f"SET VARIABLE {name} = $value", value=value)

    def query(self, sql: str, fetch: str = "fetchall", **parameters: Any) -> Any:
        import duckdb

        try:
            return getattr(self._database.execute(sql, parameters), fetch)()
        except duckdb.Error as error:
            raise ValueError(f"Cannot read {self.path}: {_cause(error)}") from None

    def first(self, sql: str, **parameters: Any) -> Any:
        return self.query(sql, **parameters)[0]

    def fetch(self, expression: str, source: str = "sheet") -> np.ndarray:
        """An expression for every row, masked where it is null."""
        return self.query(f"SELECT {expression} AS value FROM {source}", "fetchnumpy")["value"]

    def fetchers(self, expressions: Mapping[int, str]) -> dict[int, Callable[[], np.ndarray]]:
        """Each query of a wide file is slow to start, so one fetches the next few columns too."""
        order, count = list(expressions), max(1, CELLS_IN_HAND // self.n_rows)
        ready: dict[str, np.ndarray] = {}

        def fetch(place: int) -> np.ndarray:
            if f"v{place}" not in ready:
                wanted = enumerate(order[place : place + count], place)
                selected = ", ".join(f"{expressions[key]} AS v{at}" for at, key in wanted)
                ready.clear()
                ready.update(self.query(f"SELECT {selected} FROM sheet", "fetchnumpy"))
            return ready.pop(f"v{place}")

        return {key: partial(fetch, place) for place, key in enumerate(order)}

    def factorize(self, index: int) -> np.ndarray:
        """Make the table `levels` of a column's `distinct` texts, and give each row's place."""
        self.query(f"CREATE OR REPLACE TABLE levels AS FROM {distinct(index)}")
        found = self.query(
            f"""SELECT sheet.rowid AS row, levels.rowid::INTEGER AS place FROM sheet
            JOIN levels ON c{index}::VARCHAR IS NOT DISTINCT FROM saved""",
            "fetchnumpy",
        )
        places = np.empty(self.n_rows, np.int32)
        places[found["row"]] = found["place"]
        return places

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        """The columns by their names in lower case."""
        places = defaultdict(list)
        for index, name in enumerate(self.names):
            places[tidy(name).casefold()].append(index)
        return places

    def matches(self, name: str) -> list[int]:
        """The columns with this name, or else with this name but for case and spacing."""
        alike = self._places.get(tidy(name).casefold(), [])
        return [index for index in alike if self.names[index] == name] or alike

    def find(self, names: Sequence[str]) -> list[int]:
        found = {name: self.matches(name) for name in names}
        if missing := [name for name in names if not found[name]]:
            raise ValueError(
                f"{self.path} has no column named {listing(missing)}. "
                f"Its columns are {listing(self.names)}."
            )
        if repeated := [name for name in found if len(found[name]) > 1]:
            raise ValueError(f"{self.path} has more than one column named {listing(repeated)}.")
        return [found[name][0] for name in names]


def distinct(index: int) -> str:
    """SQL for each text that a column holds, with its earliest row and its number of rows."""
    return f"""(SELECT c{index}::VARCHAR AS saved, min(rowid) AS earliest, count(*) AS n
        FROM sheet GROUP BY saved)"""


def connect() -> Any:
    """A database in memory that downloads nothing, leaves no files and works in UTC."""
    import duckdb

    database = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
    return database.execute(_SETTINGS)


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip()


def listing(items: Sequence[Any], limit: int = 20) -> str:
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(map(repr, items[:limit])) + more


def _cause(error: Exception) -> str:
    """DuckDB's account of the fault, without its advice on options that we do not have."""
    if "when sniffing" in str(error):
        return "it does not split into columns. Look for an unterminated quote."
    text = re.split(r"Possible (?:fixes|Solution)|\nLINE ", str(error))[0]
    text = re.sub(r"^[\w ]+ Error: ", "", text)
    return ". ".join(line.strip(". ")[:200] for line in text.splitlines() if line.strip()) + "."
