"""Write a command's result, whole or not at all."""

import contextlib
import os
import re
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gbdt_gpu.cli.readers.database import connect
from gbdt_gpu.dataset.streams.parquet import PARQUET_SUFFIXES
from gbdt_gpu.model.atomic import atomic_write

STDOUT = Path("-")
# Suffixes that promise a format. Any other, such as .txt or .out, takes the command's usual one.
_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}
TABLE_SUFFIXES = {".csv", ".tsv", ".tab", *PARQUET_SUFFIXES, *_COMPRESSIONS}
PAGE_SUFFIXES = {".html", ".htm"}
_OTHER_SUFFIXES = """.7z .arrow .avro .bz2 .db .docx .dta .duckdb .feather .h5 .hdf5 .ipc .json
    .jsonl .lz4 .md .ndjson .npy .npz .ods .onnx .orc .pdf .pickle .pkl .png .rds .sav .sqlite .svg
    .tar .tgz .xls .xlsb .xlsm .xlsx .xml .xz .yaml .yml .zip"""
Columns = list[tuple[str, np.ndarray]]
# The cells come quoted already.
_TO_TEXT = """COPY lines TO $path (FORMAT csv, COMPRESSION $compression, DELIMITER $between,
    QUOTE '', ESCAPE '', NULL '""', HEADER false, PREFIX $header, SUFFIX E'\\n',
    USE_TMP_FILE false)"""
_FORMULA = re.compile(r"\s*([=@]|[-+](?![\d.,]*$))|[\t\r]")


def check_output(output: Path, *inputs: Path, suffixes: set[str] | None = None) -> None:
    """Fail before the work, not after it. `suffixes` are those of the formats that it may have."""
    if output == STDOUT:
        return
    if output.is_dir():
        raise ValueError(f"The output {output} is a folder. Name a file.")
    if not output.parent.is_dir():
        raise ValueError(f"The output's folder {output.parent} does not exist.")
    for each in inputs:
        source = os.fstat(0) if str(each) == "-" else each.stat()
        if output.is_file() and os.path.samestat(output.stat(), source):
            raise ValueError(f"The output {output} is also an input. Choose another name.")
        if each.is_dir() and output.resolve().is_relative_to(each.resolve()):
            raise ValueError(f"The output {output} is inside the input's folder. Put it elsewhere.")
    suffix, compression = _format(output)
    promised = {suffix, compression} & {*TABLE_SUFFIXES, *PAGE_SUFFIXES, *_OTHER_SUFFIXES.split()}
    if suffixes and (promised - suffixes or (compression and suffix in PARQUET_SUFFIXES)):
        raise ValueError(
            f"This command cannot write a {suffix}{compression} file. End the output's name with "
            f"one of {', '.join(sorted(suffixes))}."
        )


def is_stdout(output: Path) -> bool:
    """Whether it is `-`, or any name of the standard output, such as /dev/stdout."""
    return output == STDOUT or (output.exists() and os.path.samestat(output.stat(), os.fstat(1)))


@contextlib.contextmanager
def writing(output: Path) -> Iterator[Path]:
    """Give a temporary path to write. It then replaces a file, or is appended to a stream."""
    # Such names as /dev/stderr and /dev/fd/3 stand for what the shell has opened.
    folder = output.parent.resolve()
    opened = folder == Path("/dev") or folder == Path("/dev/fd").resolve()
    if not (is_stdout(output) or opened or (output.exists() and not output.is_file())):
        with atomic_write(output) as temporary:
            yield temporary
        return
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        yield (temporary := Path(scratch, "output"))
        stream = sys.stdout.buffer if is_stdout(output) else stack.enter_context(output.open("ab"))
        shutil.copyfileobj(stack.enter_context(temporary.open("rb")), stream)
        stream.flush()


def write_columns(columns: Columns, output: Path) -> None:
    """Write named columns in the format that the output's name asks for, or else as CSV."""
    import duckdb

    names, (suffix, compression) = [name for name, _ in columns], _format(output)
    for name in {name for name in names if names.count(name) > 1}:
        raise ValueError(f"The output would have two columns named {name!r}. See --keep.")
    if as_text := suffix not in PARQUET_SUFFIXES:
        columns = [(name, _cells(values)) for name, values in columns]
    arrays, selected, aliases = {}, [], [uuid.uuid4().hex for _ in names]
    for index, (_, values) in enumerate(columns):
        data = np.ascontiguousarray(values, dtype=object if values.dtype.kind == "U" else None)
        arrays[f"c{index}"], arrays[f"null{index}"] = data, np.ma.getmaskarray(values)
        selected.append(f'CASE WHEN NOT null{index} THEN c{index} END AS "{aliases[index]}"')
    try:
        # DuckDB writes in place, or it would swap in a file with other permissions.
        with writing(output) as path, connect() as database:
            database.register("result", arrays)
            result = database.sql(f"SELECT {', '.join(selected)} FROM result")
            if as_text:
                result.create_view("lines")
                between = "\t" if suffix in (".tsv", ".tab") else ","
                header = between.join(map(_quoted, names)) + "\n"
                settings = {"path": str(path), "between": between, "header": header}
                settings["compression"] = _COMPRESSIONS.get(compression, "none")
                database.execute(_TO_TEXT, settings)
            else:
                result.write_parquet(str(path), use_tmp_file=False)
                _rename_columns(path, dict(zip(aliases, names, strict=True)))
    except duckdb.Error as error:
        raise OSError(f"Cannot write the predictions: {error}") from None


def _format(output: Path) -> tuple[str, str]:
    """The suffix of the format, and that of its compression or none."""
    last = output.suffix.lower()
    return (Path(output.stem).suffix.lower(), last) if last in _COMPRESSIONS else (last, "")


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
