"""Tell a file's format from its first bytes, and open it."""

import bz2
import gzip
import lzma
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from gbdt_gpu.cli.readers.delimited import DelimitedSheet
from gbdt_gpu.cli.readers.parquet import ParquetSheet
from gbdt_gpu.cli.readers.sheet import Sheet
from gbdt_gpu.cli.readers.svmlight import SvmlightSheet, is_svmlight
from gbdt_gpu.dataset.streams.parquet import PARQUET_SUFFIXES

_COMPRESSIONS: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh\d1AY": bz2, rb"\xfd7zXZ": lzma}
_OTHER_FORMATS = {
    rb"PK\x03\x04": "an Excel workbook or another ZIP archive",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    rb"ARROW1|FEA1": "an Arrow or Feather file",
    rb"SQLite format": "an SQLite database",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x89HDF": "an HDF5 file",
    rb"\x80[\x02-\x05]": "a pickle",
    rb'\[?\s*\{\s*"': "JSON",
    rb"(?i)<(\?xml|!doctype|html|table)": "XML or HTML",
    rb"(?s).{257}ustar\W": "a tar archive",
}


@contextmanager
def open_sheet(
    path: Path, expected: Sequence[str] = (), encoding: str = "utf-8", keep_empty: bool = False
) -> Iterator[Sheet]:
    """Open a file, a pipe or a folder as a table.

    A text file's header is the line that has the most `expected` names. Its rows of empty cells
    are skipped, unless `keep_empty` and they come before its last row of data.
    """
    with ExitStack() as resources:
        source = resources.enter_context(seekable(path))
        start = b"PAR1" if source.is_dir() else _start(source)
        for signature, name in _OTHER_FORMATS.items():
            if re.match(signature, start):
                raise ValueError(f"{path} is {name}. Save its table as CSV or Parquet.")
        sheet: Sheet
        try:
            if re.match(rb"PAR1(?![ -~\s])", start) or path.suffix.lower() in PARQUET_SUFFIXES:
                sheet = ParquetSheet(path, source, resources)
            elif is_svmlight(source, encoding):
                sheet = SvmlightSheet(path, source, encoding)
            else:
                sheet = DelimitedSheet(path, source, resources, encoding, expected, keep_empty)
        except UnicodeError:
            raise ValueError(
                f"{path} is not {encoding} text. Save it as UTF-8 CSV, or name its encoding, "
                "as in --encoding cp1252 or --encoding utf-16."
            ) from None
        if not sheet.n_rows:
            raise ValueError(f"{path} has no rows of data.")
        yield sheet


@contextmanager
def seekable(path: Path) -> Iterator[Path]:
    """Give the path itself, or a temporary copy if it is `-`, a pipe or compressed."""
    with tempfile.TemporaryDirectory() as folder:
        source = path
        if str(path) == "-" or not (path.is_file() or path.is_dir()):
            name = sys.stdin.fileno() if str(path) == "-" else path
            source = _copy(open(name, "rb", closefd=name is path), Path(folder, "piped"))  # noqa: SIM115
        for signature, library in _COMPRESSIONS.items():
            if source.is_file() and re.match(signature, _start(source)):
                try:
                    source = _copy(library.open(source), Path(folder, library.__name__))
                except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
                    raise ValueError(f"Cannot decompress {path}: {error}") from None
        yield source


def _copy(stream: Any, path: Path) -> Path:
    with stream, path.open("wb") as file:
        shutil.copyfileobj(stream, file)
    return path


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(512)
