"""A Parquet file, or a folder of them."""

import base64
import glob
import json
import struct
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np

from gbdt_gpu.cli.readers.database import Columns, Database
from gbdt_gpu.cli.readers.sheet import Sheet, coded
from gbdt_gpu.cli.readers.stored import Values
from gbdt_gpu.dataset.streams.parquet import check_same_columns, parquet_files
from gbdt_gpu.tables.cells import Coded

_FILES = "read_parquet(getvariable('paths'), hive_partitioning = false, union_by_name = true)"
_ARROW_DURATION, _ARROW_UNITS = 18, ("s", "ms", "us", "ns")  # from Arrow's Schema.fbs


class ParquetSheet(Sheet):
    """Its columns keep their own types, unless training had others."""

    def __init__(self, path: Path, source: Path, resources: ExitStack) -> None:
        self.path, database = path, resources.enter_context(closing(Database(path)))
        files = parquet_files(source)
        paths = [glob.escape(str(file.path)) for file in files]
        database.define(paths=paths)
        names = "SELECT name FROM parquet_schema($path) OFFSET 1"
        saved = [[name for (name,) in database.query(names, path=each)] for each in paths]
        for file, others in zip(files, saved, strict=True):
            check_same_columns(files[0].path, saved[0], file.path, others)
        described = database.query(f"DESCRIBE FROM {_FILES}")
        self.names, self._types = [row[0] for row in described], [row[1] for row in described]
        if len(saved[0]) == len(self.names):  # DuckDB renames those that differ only in case
            self.names = saved[0]
        columns = {index: f"#{index + 1}" for index in range(len(self.names))}
        for key in dict.fromkeys(key for file in files for key in file.partition):
            if key not in self.names:
                index, values = len(self.names), [file.partition.get(key) for file in files]
                database.define(**{f"c{index}": values})
                columns[index] = f"getvariable('c{index}')[file_index::BIGINT + 1]"
                self.names.append(key)
                self._types.append("BIGINT" if int in map(type, values) else "VARCHAR")
        [[self.n_rows]] = database.query(f"SELECT count(*) FROM {_FILES}")

        notes = dict(database.query("SELECT key, value FROM parquet_kv_metadata($p)", p=paths[0]))
        index_names = json.loads(notes.get(b"pandas", "{}")).get("index_columns", [])
        self.row_labels = {at for at, name in enumerate(self.names) if name in index_names}
        self._units = _duration_units(notes[b"ARROW:schema"]) if b"ARROW:schema" in notes else {}
        # Older writers do not mark their strings as text, and a decimal rounds best from its text.
        textual = ("VARCHAR", "BLOB", "DECIMAL")
        typed = {i: sql for i, sql in columns.items() if not self._types[i].startswith(textual)}
        self._fetcher = partial(Columns, database, _FILES, n_rows=self.n_rows)
        self._casts = {index: f"{sql}::VARCHAR" for index, sql in columns.items()}
        self._typed = self._fetcher(typed)
        self._texts = self._fetcher({i: sql for i, sql in self._casts.items() if i not in typed})

    def texts(self, index: int) -> Coded:
        if unit := self._units.get(self.names[index]):
            spans = self._typed.array(index).astype(f"m8[{unit}]").astype("m8[us]").tolist()
            return coded([None if span is None else str(span) for span in spans])
        texts = self._texts if index in self._texts else self._fetcher({index: self._casts[index]})
        return texts.coded(index)

    def values(self, index: int, kind: str | None) -> Values | None:
        if self._types[index] in ("VARCHAR", "BLOB"):
            return self.texts(index) if kind in (None, "label", "text") else None
        if kind == "text" or index not in self._typed:
            return None
        values, unit = self._typed.array(index), self._units.get(self.names[index])
        # A model that took durations for numbers in training goes on doing so.
        return values.astype(f"m8[{unit}]") if unit and kind != "number" else values

    def verbatim(self, index: int) -> np.ndarray:
        numeric = self._types[index].endswith(("INT", "INTEGER", "FLOAT", "DOUBLE"))
        if numeric and self.names[index] not in self._units:
            return self._typed.array(index)
        return super().verbatim(index)


def _duration_units(encoded: bytes) -> dict[str, str]:
    """The unit of each column of durations, by name.

    Parquet has no such type, so writers save integers and note it in an Arrow schema. That is a
    FlatBuffer, which DuckDB does not read.
    """
    data = base64.b64decode(encoded).removeprefix(b"\xff" * 4)[4:]

    def number(code: str, at: int) -> int:
        return struct.unpack_from(f"<{code}", data, at)[0]

    def follow(at: int) -> int:
        return at + number("I", at)

    def field(table: int, slot: int) -> int:
        """Where a table's field is, or 0 if it has its default value."""
        layout, entry = table - number("i", table), 4 + 2 * slot
        offset = number("H", layout + entry) if entry < number("H", layout) else 0
        return offset and table + offset

    units, columns = {}, follow(field(follow(field(follow(0), 2)), 1))  # Message.header.fields
    for index in range(number("I", columns)):
        column = follow(columns + 4 + 4 * index)
        if data[field(column, 2)] == _ARROW_DURATION:
            name, unit = follow(field(column, 0)), field(follow(field(column, 3)), 0)
            text = data[name + 4 : name + 4 + number("I", name)].decode()
            units[text] = _ARROW_UNITS[number("h", unit) if unit else 1]
    return units
