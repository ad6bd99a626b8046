"""Writing named columns as CSV, TSV or Parquet."""

import os
import re
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from gbdt_gpu.cli.output import COMPRESSIONS, suffixes_of, writing
from gbdt_gpu.cli.readers.database import connect
from gbdt_gpu.dataset.streams.parquet import PARQUET_SUFFIXES

Columns = list[tuple[str, np.ndarray]]
# The cells come quoted already. Both formats are written in place, or DuckDB would swap in a file
# with other permissions.
_TO_TEXT = """COPY lines TO $path (FORMAT csv, COMPRESSION $compression, DELIMITER $between,
    QUOTE '', ESCAPE '', NULL '""', HEADER false, PREFIX $header, SUFFIX E'\\n',
    USE_TMP_FILE false)"""
_FORMULA = re.compile(r"\s*([=@]|[-+](?![\d.,]*$))|[\t\r]")


def write_columns(columns: Columns, output: Path) -> None:
    """Write named columns in the format that the output's name asks for, or else as CSV."""
    import duckdb

    names, (suffix, compression) = [name for name, _ in columns], suffixes_of(output)
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"The output would have two columns named {repeated[0]!r}. See --keep.")
    try:
        with writing(output) as path, connect() as database:
            if suffix in PARQUET_SUFFIXES:
                _write_parquet(database, columns, path)
            else:
                delimiter = "\t" if suffix in (".tsv", ".tab") else ","
                _write_text(database, columns, path, delimiter, compression)
    except duckdb.Error as error:
        raise OSError(f"Cannot write the predictions: {error}") from None


def _write_text(
    database: Any, columns: Columns, path: Path, delimiter: str, compression: str
) -> None:
    _relation(database, [_cells(values) for _, values in columns]).create_view("lines")
    settings = {
        "path": str(path),
        "between": delimiter,
        "header": delimiter.join(_quoted(name) for name, _ in columns) + "\n",
        "compression": COMPRESSIONS.get(compression, "none"),
    }
    database.execute(_TO_TEXT, settings)


def _write_parquet(database: Any, columns: Columns, path: Path) -> None:
    names, arrays = zip(*columns, strict=True)
    relation = _relation(database, list(arrays))
    relation.write_parquet(str(path), use_tmp_file=False)
    _rename_columns(path, dict(zip(relation.columns, names, strict=True)))


def _relation(database: Any, columns: list[np.ndarray]) -> Any:
    """The columns as a DuckDB relation, under random names, and null where they are masked."""
    arrays, selected = {}, []
    for index, values in enumerate(columns):
        data = np.ascontiguousarray(values, dtype=object if values.dtype.kind == "U" else None)
        arrays[f"c{index}"], arrays[f"null{index}"] = data, np.ma.getmaskarray(values)
        selected.append(f'CASE WHEN NOT null{index} THEN c{index} END AS "{uuid.uuid4().hex}"')
    database.register("result", arrays)
    return database.sql(f"SELECT {', '.join(selected)} FROM result")


def _rename_columns(path: Path, names: dict[str, str]) -> None:
    """Rename columns in a Parquet file's footer, since DuckDB would write a and A as a and A_1."""

    def encoded(name: str) -> bytes:
        """As Thrift has it: the length in groups of seven bits, and then the text."""
        size = len(text := name.encode())
        shifts = range(0, size.bit_length() or 1, 7)
        return bytes(size >> at & 127 | 128 * (size >> at > 127) for at in shifts) + text

    with path.open("r+b") as file:
        file.seek(-8, os.SEEK_END)
        size = int.from_bytes(file.read(4), "little")
        start = file.seek(-8 - size, os.SEEK_END)
        footer = file.read(size)
        for old, new in names.items():
            footer = footer.replace(encoded(old), encoded(new))
        file.truncate(file.seek(start))
        file.write(footer + len(footer).to_bytes(4, "little") + b"PAR1")


def _cells(values: np.ndarray) -> np.ndarray:
    """Quote text for CSV. DuckDB writes the numbers, four times as fast as Python does."""
    if values.dtype.kind in "iuf":
        return values.astype(np.float64) if values.dtype.kind == "f" else values
    cells, write = values.tolist(), repr if values.dtype.kind == "b" else _quoted
    written = {cell: '""' if cell is None else write(cell) for cell in set(cells)}
    return np.fromiter(map(written.__getitem__, cells), object, len(cells))


def _quoted(cell: Any) -> str:
    """Text that a spreadsheet will not run as a formula, even if it splits at semicolons."""
    text = str(cell)
    return '"' + "'" * bool(_FORMULA.match(text)) + text.replace('"', '""') + '"'
