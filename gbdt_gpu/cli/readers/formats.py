"""Tell a file's format."""

from collections.abc import Sequence
from pathlib import Path

from gbdt_gpu.cli.readers.delimited import DelimitedSheet
from gbdt_gpu.cli.readers.parquet import ParquetSheet
from gbdt_gpu.cli.readers.sheet import Sheet
from gbdt_gpu.cli.readers.svmlight import SvmlightSheet, is_svmlight
from gbdt_gpu.dataset.streams.parquet import PARQUET_SUFFIXES


def open_sheet(path: Path, expected: Sequence[str] = (), encoding: str = "utf-8") -> Sheet:
    """The header of a text file is the first line that has one of the `expected` names."""
    if path.is_dir() or path.suffix.lower() in PARQUET_SUFFIXES:
        return ParquetSheet(path, expected, encoding)
    kind = SvmlightSheet if is_svmlight(path, encoding) else DelimitedSheet
    return kind(path, expected, encoding)
