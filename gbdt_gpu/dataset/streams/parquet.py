"""Parquet files as batches."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

PARQUET_SUFFIXES = (".parquet", ".pq")
CELLS_PER_BATCH = 1 << 21
READ_BYTES = 1 << 16  # for each column; with no buffer, Arrow reads a whole row group
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class File(NamedTuple):
    """One Parquet file of a table."""

    path: Path
    partition: dict[str, Any]  # from folders named like year=2024, each of which is a column


def parquet_files(paths: Paths) -> list[File]:
    """List the files under `paths`, in order. Within a folder, part-2 comes before part-10."""
    files = []
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if not path.is_dir():
            files.append(File(path.resolve(strict=True), {}))
            continue
        # Writers mark what is not data, such as _SUCCESS and .part-0.crc, by its first letter.
        inside = [each.relative_to(path) for each in path.rglob("*") if each.is_file()]
        data = [each for each in inside if all(part[0] not in "._" for part in each.parts)]
        data = [each for each in data if each.suffix.lower() in (*PARQUET_SUFFIXES, "")]
        if not data:
            raise ValueError(f"The folder {path} has no Parquet files.")
        files += [File(path.resolve() / p, _partition(p)) for p in sorted(data, key=_natural)]
    for key in {key for file in files for key in file.partition}:
        holders = [file.partition for file in files if file.partition.get(key) is not None]
        if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", each[key]) for each in holders):
            for each in holders:
                each[key] = int(each[key])
    return files


def _natural(path: Path) -> tuple[list[Any], Path]:
    pieces = re.split(r"([0-9]+)", path.as_posix())
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], path


def _partition(path: Path) -> dict[str, Any]:
    pairs = [map(unquote, folder.split("=", 1)) for folder in path.parts[:-1] if "=" in folder]
    return {key: None if value == NULL_PARTITION else value for key, value in pairs}


def check_same_columns(first: Path, names: list[str], other: Path, others: list[str]) -> None:
    if odd := sorted(set(names) ^ set(others)):
        raise ValueError(f"{first} and {other} have different columns: only one has {odd}.")


def names_in(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


class ParquetBatches:
    """Parquet files as an iterable of record batches.

    Arrow reads them, and not DuckDB, since it gives each column the type that pandas saved.
    """

    def __init__(self, paths: Paths, drop: str | Iterable[str]) -> None:
        self.files, self.drop = parquet_files(paths), names_in(drop)

    def __iter__(self) -> Iterator[Any]:
        try:
            import pyarrow as pa
            import pyarrow.parquet as pq
        except ImportError as error:
            raise ImportError("This needs pyarrow: pip install 'gbdt-gpu[parquet]'") from error

        expected = None
        for path, partition in self.files:
            try:
                with pq.ParquetFile(path, buffer_size=READ_BYTES, pre_buffer=False) as file:
                    stored = _stored_names(file.schema_arrow)
                    added = [key for key in partition if key not in (*stored, *self.drop)]
                    if expected is None:
                        _check_dropped(path, self.drop, [*file.schema_arrow.names, *partition])
                    read = [name for name in stored if name not in self.drop]
                    expected = expected or read + added
                    check_same_columns(self.files[0].path, expected, path, read + added)
                    rows = max(1, CELLS_PER_BATCH // max(1, len(expected)))
                    for batch in file.iter_batches(rows, columns=read, use_threads=False):
                        for key in added:
                            batch = batch.append_column(key, pa.repeat(partition[key], len(batch)))
                        yield batch
            except pa.ArrowInvalid as error:
                raise ValueError(f"Cannot read {path}: {error}") from error
        pa.default_memory_pool().release_unused()  # or it keeps its buffers throughout the fit


def _stored_names(schema: Any) -> list[str]:
    """List a file's columns, without the index that pandas saves beside them."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in schema.names if name not in index]


def _check_dropped(path: Path, drop: Iterable[str], names: list[str]) -> None:
    if absent := [name for name in drop if name not in names]:
        raise ValueError(f"{path} has no column named {absent}. Its columns are {names}.")
