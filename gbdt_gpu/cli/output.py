"""Write predictions, whole or not at all."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from gbdt_gpu.cli.sheet import connect
from gbdt_gpu.files import atomic_write
from gbdt_gpu.streams.parquet import PARQUET_SUFFIXES

Columns = list[tuple[str, np.ndarray]]
_CHUNK_ROWS = 50_000
_FORMULA = re.compile(r"\s*[-+=@](?![\d.,]*$)|[\t\r]")


def write_columns(columns: Columns, path: Path | None) -> None:
    names = [name for name, _ in columns]
    for name in {name for name in names if names.count(name) > 1}:
        raise ValueError(f"The output would have two columns named {name!r}. See --keep.")
    if path is None:
        _write_text(columns, sys.stdout, ",")
        return
    with atomic_write(path) as temporary:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            _write_parquet(columns, temporary)
        else:
            with temporary.open("w", encoding="utf-8", newline="") as file:
                _write_text(columns, file, "\t" if path.suffix.lower() == ".tsv" else ",")


def _write_text(columns: Columns, file: TextIO, delimiter: str) -> None:
    """The csv module takes three times as long."""
    file.write(delimiter.join(_quoted(name) for name, _ in columns) + "\n")
    for start in range(0, len(columns[0][1]), _CHUNK_ROWS):
        parts = [_cells(values[start : start + _CHUNK_ROWS]) for _, values in columns]
        file.write("\n".join(map(delimiter.join, zip(*parts, strict=True))) + "\n")


def _cells(values: np.ndarray) -> Iterable[str]:
    cells, write = values.tolist(), repr if values.dtype.kind in "biuf" else _quoted
    if values.dtype.kind == "f" and not np.ma.is_masked(values):
        return map(repr, cells)
    written = {cell: '""' if cell is None else write(cell) for cell in set(cells)}
    return map(written.__getitem__, cells)


def _quoted(cell: Any) -> str:
    """Text that a spreadsheet will not run as a formula, even if it splits at semicolons."""
    text = str(cell)
    return '"' + "'" * bool(_FORMULA.match(text)) + text.replace('"', '""') + '"'


def _write_parquet(columns: Columns, path: Path) -> None:
    import duckdb

    arrays, selected = {}, []
    for index, (name, values) in enumerate(columns):
        data = np.ascontiguousarray(values, dtype=object if values.dtype.kind == "U" else None)
        arrays[f"c{index}"], arrays[f"null{index}"] = data, np.ma.getmaskarray(values)
        value = duckdb.SQLExpression(f"CASE WHEN NOT null{index} THEN c{index} END")
        selected.append(value.alias(name))
    database = connect()
    try:
        database.register("result", arrays)
        database.table("result").select(*selected).write_parquet(str(path.resolve()))
    except duckdb.Error as error:
        raise OSError(f"Cannot write the predictions: {error}") from None
