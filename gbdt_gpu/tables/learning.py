"""Inferring the schema of a training table, from the whole of it or from its parts."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gbdt_gpu.tables.cells import Coded, Reader, Typed
from gbdt_gpu.tables.encoding import Naming, level_table
from gbdt_gpu.tables.schema import Column, Schema
from gbdt_gpu.tables.sources import Matrix, Source, SparseMatrix
from gbdt_gpu.tables.stats import ColumnStats, of_coded, of_typed
from gbdt_gpu.tables.table import Encoder, Table, encoder


@dataclass(frozen=True)
class Summary:
    """All that a schema needs of one part. It grows with the categories, and not with the rows."""

    names: list[str] | None
    n_columns: int
    stats: dict[int, ColumnStats]  # the other columns are a matrix's, and so are numbers
    floats: bool  # whether those others are floats


def summarize(
    source: Source, categorical_features: Any = None, rows: np.ndarray | None = None
) -> Summary:
    """Look at `rows` of one part of a table, which may be none of them, or else at all."""
    listed, names = listed_columns(categorical_features, source), _names(source)
    inspected, floats = _inspected(source, listed), False
    if isinstance(source, Matrix):
        floats = source.array.dtype.kind == "f"
        if not floats and not isinstance(source, SparseMatrix):
            inspected = range(source.n_columns)  # another part may have long integers in any
    stats = {}
    for index in inspected:
        with Naming(names[index], index):
            stats[index], _ = _inspect(source.reader(index), index in listed, rows, alone=False)
    return Summary(source.names, source.n_columns, stats, floats)


def schema_of(summaries: Iterable[Summary]) -> Schema:
    """The schema that `learn_table` would give the parts joined. They are read one at a time."""
    first, totals, floats = None, defaultdict[int, ColumnStats](ColumnStats), False
    for number, summary in enumerate(summaries):
        first = first or summary
        _check_columns(first, summary, number)
        floats |= summary.floats
        for index, stats in summary.stats.items():
            totals[index].add(stats)
    if first is None:
        raise ValueError("The table has no rows.")
    names = _names(first)
    columns = _numbers(first)
    for index in sorted(totals):
        totals[index].floats |= floats
        with Naming(names[index], index):
            columns[index] = totals[index].column(names[index])
    return Schema(tuple(columns))


def learn_table(
    source: Source, categorical_features: Any = None, rows: np.ndarray | None = None
) -> Table:
    """Infer each column's kind and categories from `rows`. The table still has every row."""
    listed, names = listed_columns(categorical_features, source), _names(source)
    columns = _numbers(source)
    encoders = {}
    for index in _inspected(source, listed):
        with Naming(names[index], index):
            reader = source.reader(index)
            stats, coded = _inspect(reader, index in listed, rows, alone=True)
            columns[index] = column = stats.column(names[index])
            encoders[index] = _recoder(*coded, column) if coded else encoder(reader, column)
    # A device's columns are encoded on the device.
    return Table(source, Schema(tuple(columns)), encoders if source.device is None else {})


def _names(part: Source | Summary) -> list[Any]:
    return part.names or [None] * part.n_columns


def _numbers(part: Source | Summary) -> list[Column]:
    """A numeric `Column` for each column. Unnamed ones, which may be millions, share one."""
    return list(map(Column, part.names)) if part.names else [Column(None)] * part.n_columns


def _inspected(source: Source, listed: set[int]) -> Iterable[int]:
    """The columns whose cells must be read. A matrix's others are plain numbers."""
    if isinstance(source, Matrix):
        return sorted(listed.union(source.inexact_columns()))
    return range(source.n_columns)


def _inspect(
    reader: Reader, listed: bool, rows: np.ndarray | None, alone: bool
) -> tuple[ColumnStats, tuple[Coded, np.ndarray] | None]:
    """Examine one column. Cells that had to be counted come back too, with their counts."""
    cells, counted = reader(slice(None)), slice(None) if rows is None else rows
    if isinstance(cells, Typed) and not listed:
        return of_typed(cells.take(counted), alone), None
    coded = cells.coded() if isinstance(cells, Typed) else cells
    counts = coded.counts(counted)
    return of_coded(coded, counts, listed), (coded, counts)


def _recoder(coded: Coded, counts: np.ndarray, column: Column) -> Encoder:
    """An encoder that keeps the codes, narrowed, so that a fit hashes its strings once."""
    table = level_table(coded, column, counts)
    codes = coded.codes.astype(np.min_scalar_type(-len(table)))
    return lambda rows: table.take(codes[rows])


def _check_columns(first: Summary, other: Summary, number: int) -> None:
    """Refuse a part whose columns are not those of the first."""
    if _names(first) == _names(other):
        return
    if first.n_columns != other.n_columns and not (first.names and other.names):
        fault = f"has {other.n_columns} columns, and the first has {first.n_columns}"
    elif not (first.names and other.names):
        fault = f"has {'names' if other.names else 'no names'} for its columns, unlike the first"
    elif missing := [name for name in first.names if name not in other.names]:
        fault = f"lacks {missing}"
    elif extra := [name for name in other.names if name not in first.names]:
        fault = f"has {extra}, which the first lacks"
    else:
        fault = "has them in another order than the first"
    raise ValueError(
        f"Every part of a table must have the same columns, but part {number + 1} {fault}."
    )


def listed_columns(features: Any, source: Source | Schema) -> set[int]:
    """The positions of the columns that `categorical_features` lists."""
    if features is None or (isinstance(features, str) and features == "auto"):
        return set()
    if isinstance(features, str) or not np.iterable(features):
        raise ValueError(
            "categorical_features must be 'auto', a list of column names or indices, "
            f"or a boolean mask, not {features!r}."
        )
    items = list(features)
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != source.n_columns:
            raise ValueError(
                f"categorical_features is a mask of length {len(items)}, "
                f"but X has {source.n_columns} columns."
            )
        return set(np.flatnonzero(items).tolist())
    positions: dict[Any, int] = {index: index for index in range(source.n_columns)}
    positions.update({name: index for index, name in enumerate(source.names or ())})
    if unknown := [item for item in items if item not in positions]:
        raise ValueError(
            f"categorical_features lists {unknown}, which X does not have. Its columns are "
            f"numbered 0 to {source.n_columns - 1}{'' if source.names else ' and have no names'}."
        )
    return {positions[item] for item in items}
