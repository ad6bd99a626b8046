"""A list of dicts, one for each row, such as JSON gives."""

import contextlib
import datetime as dt
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, final

import numpy as np

from gbdt_gpu.tables.cells import Reader, from_array
from gbdt_gpu.tables.schema import Column, Schema
from gbdt_gpu.tables.sources import Source


@final
class Records(Source):
    """Rows as dicts. The columns are all the keys that occur, and an absent key is a null."""

    def __init__(self, rows: Sequence[Any]) -> None:
        for number, row in enumerate(rows):
            if not isinstance(row, Mapping):
                raise TypeError(f"X is a list of dicts, but row {number} is {row!r:.80}.")
        self._rows, self._keys = rows, list(dict.fromkeys(chain.from_iterable(rows)))
        super().__init__((len(rows), len(self._keys)), list(map(str, self._keys)))

    def reader(self, index: int) -> Reader:
        key = self._keys[index]
        return _reader([row.get(key) for row in self._rows])

    def under(self, schema: Schema) -> Source:
        """The model's columns alone. Refuses rows whose keys are plainly not meant for it."""
        if (names := schema.names) is None:
            raise ValueError(
                "X is a list of dicts, but the model's columns have no names to match their keys. "
                "Pass each row as a list of its values, in the order of training."
            )
        key_of = dict(zip(self.names or (), self._keys, strict=True))
        spelled = schema.names_among(key_of)
        keys = [key_of.get(name, name) for name in spelled]
        if not key_of.keys() >= set(spelled):
            _check_spelling(spelled, key_of)
        for number, row in enumerate(self._rows):
            if row.keys().isdisjoint(keys):
                raise ValueError(
                    f"Row {number} has none of the model's columns, such as {names[:5]}. "
                    f"Its keys are {list(row)[:5]}."
                )
        cells = [list(map(row.get, keys)) for row in self._rows]
        for index in schema.timed:
            for row in cells:
                row[index] = _parsed_time(row[index], schema.columns[index])
        return _CellRows(cells, names)


class _CellRows(Source):
    """Rows as lists of Python objects."""

    def __init__(self, rows: list[list[Any]], names: list[str]) -> None:
        super().__init__((len(rows), len(names)), names)
        self._rows = rows

    @cached_property
    def _columns(self) -> list[Sequence[Any]]:
        return list(zip(*self._rows, strict=True))

    def reader(self, index: int) -> Reader:
        return _reader(self._columns[index])

    def cell_rows(self) -> Sequence[Sequence[Any]]:
        return self._rows


def _reader(cells: Sequence[Any]) -> Reader:
    array = np.fromiter(cells, object, len(cells))  # `np.array` would unpack a nested list
    return lambda rows: from_array(array[rows])


def _check_spelling(names: list[str], keys: Mapping[str, Any]) -> None:
    """Refuse a key that is an absent column but for its case or punctuation."""

    def bare(name: str) -> str:
        return "".join(filter(str.isalnum, name.casefold()))

    unknown = {bare(key): key for key in keys.keys() - set(names)}
    for name in names if unknown else ():
        if name not in keys and bare(name) in unknown:
            raise ValueError(
                f"X has the key {unknown[bare(name)]!r}, but the model spells that column {name!r}."
            )


def _parsed_time(cell: Any, column: Column) -> Any:
    """Read ISO 8601 text as a time, which JSON lacks. Other text gets its error later."""
    if isinstance(cell, str):
        with contextlib.suppress(ValueError):
            return (dt.time if "time" in column.accepts else dt.datetime).fromisoformat(cell)
    return cell
