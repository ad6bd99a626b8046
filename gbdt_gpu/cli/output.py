"""Write predictions, whole or not at all."""

import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from gbdt_gpu.cli.readers.sheet import connect
from gbdt_gpu.dataset.streams.parquet import PARQUET_SUFFIXES
from gbdt_gpu.model.atomic import atomic_write

Columns = list[tuple[str, np.ndarray]]
# The cells come quoted already.
_TO_TEXT = """COPY lines TO $path (FORMAT csv, COMPRESSION none, DELIMITER $between, QUOTE '',
    ESCAPE '', NULL '""', HEADER false, PREFIX $header, SUFFIX E'\\n', USE_TMP_FILE false)"""
_FORMULA = re.compile(r"\s*([=@]|[-+](?![\d.,]*$))|[\t\r]")


def write_columns(columns: Columns, path: Path | None) -> None:
    names = [name for name, _ in columns]
    for name in {name for name in names if names.count(name) > 1}:
        raise ValueError(f"The output would have two columns named {name!r}. See --keep.")
    if path is not None:
        with atomic_write(path) as temporary:
            _write(columns, temporary, path.suffix.lower())
        return
    with tempfile.TemporaryDirectory() as folder:
        _write(columns, temporary := Path(folder, "predictions"), ".csv")
        with temporary.open(encoding="utf-8", newline="") as file:
            shutil.copyfileobj(file, sys.stdout)


def _write(columns: Columns, path: Path, suffix: str) -> None:
    """In place, or DuckDB would swap in a file with other permissions."""
    import duckdb

    arrays, selected = {}, []
    if as_text := suffix not in PARQUET_SUFFIXES:
        columns = [(_quoted(name), _cells(values)) for name, values in columns]
    for index, (name, values) in enumerate(columns):
        data = np.ascontiguousarray(values, dtype=object if values.dtype.kind == "U" else None)
        arrays[f"c{index}"], arrays[f"null{index}"] = data, np.ma.getmaskarray(values)
        value = duckdb.SQLExpression(f"CASE WHEN NOT null{index} THEN c{index} END")
        selected.append(value.alias(f"c{index}" if as_text else name))
    try:
        with connect() as database:
            database.register("result", arrays)
            result = database.table("result").select(*selected)
            if not as_text:
                result.write_parquet(str(path), use_tmp_file=False)
                return
            delimiter = "\t" if suffix == ".tsv" else ","
            header = delimiter.join(name for name, _ in columns) + "\n"
            result.create_view("lines")
            database.execute(_TO_TEXT, {"path": str(path), "between": delimiter, "header": header})
    except duckdb.Error as error:
        raise OSError(f"Cannot write the predictions: {error}") from None


def _cells(values: np.ndarray) -> np.ndarray:
    """Numbers are left to DuckDB, which writes them four times as fast as Python does."""
    if values.dtype.kind in "iuf":
        return values.astype(np.float64) if values.dtype.kind == "f" else values
    cells, write = values.tolist(), repr if values.dtype.kind == "b" else _quoted
    written = {cell: '""' if cell is None else write(cell) for cell in set(cells)}
    return np.fromiter(map(written.__getitem__, cells), object, len(cells))


def _quoted(cell: Any) -> str:
    """Text that a spreadsheet will not run as a formula, even if it splits at semicolons."""
    text = str(cell)
    return '"' + "'" * bool(_FORMULA.match(text)) + text.replace('"', '""') + '"'
