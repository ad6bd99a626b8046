"""Reading one column of a pandas, Polars or Arrow table.

Narwhals does what they share. Each library's own calls do what it lacks: hash factorisation, and
exact times of day.
"""

from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import get_polars, get_pyarrow

from gbdt_gpu.tables.cells import (
    Cells,
    Coded,
    Reader,
    Rows,
    Typed,
    from_array,
    from_objects,
)
from gbdt_gpu.tables.values import CellError


def series_reader(native: Any) -> Reader:
    """A reader of a library's own series or chunked array."""
    series = nw.from_native(native, series_only=True)
    dtype = series.dtype
    read = _read_typed if _is_typed(dtype) else _read_coded

    def reader(rows: Rows) -> Cells:
        if dtype.is_nested():
            raise CellError(f"has the nested type {dtype}. Give each part its own column")
        if isinstance(rows, slice) and rows.indices(len(native)) == (0, len(native), 1):
            return _with_order(read(series, dtype), series)
        return read(_take(series, rows), dtype)

    return reader


def _with_order(cells: Cells, series: Any) -> Cells:
    """Note the order of a whole column's levels, if its type gives them one."""
    if not (isinstance(cells, Coded) and cells.categorical):
        return cells
    native = series.to_native()
    if series.implementation.is_pyarrow():
        if native.type.ordered:
            cells.order = native.combine_chunks().dictionary.to_pylist()
    elif series.dtype == nw.Enum:  # as Narwhals calls an ordered category of pandas too
        cells.order = list(native.dtype.categories)
    return cells


def _is_typed(dtype: Any) -> bool:
    if dtype in (nw.Int128, nw.UInt128):  # NumPy has no such type
        return False
    return dtype.is_integer() or dtype.is_float() or dtype.is_temporal() or dtype == nw.Boolean


def _take(series: Any, rows: Rows) -> Any:
    """Some rows of a series, by slice or by position."""
    native = series.to_native()
    if series.implementation.is_pyarrow() and not isinstance(rows, slice):
        native = _without_views(native).take(rows)
    else:
        native = getattr(native, "iloc", native)[rows]
    return nw.from_native(native, series_only=True)


def _read_typed(series: Any, dtype: Any) -> Cells:
    """Read numbers, booleans or times with no loss of precision."""
    if dtype == nw.Time:
        native = series.to_native()
        if series.implementation.is_pyarrow():
            native = native.cast(get_pyarrow().time64("ns"))
        counts: Any = _read_typed(
            nw.from_native(native, series_only=True).cast(nw.Int64), nw.Int64()
        )
        return Typed(counts.values.view("m8[ns]"), counts.null, time_of_day=True)
    if dtype.is_temporal() or not series.null_count():
        cells = from_array(series.to_numpy())
        cells.zone = getattr(dtype, "time_zone", None) or ""
        return cells
    if dtype.is_float() and not series.implementation.is_pandas():
        return Typed(series.to_numpy())
    # Filling keeps the type: integers with nulls would otherwise be rounded to floats.
    filled = series.fill_null(False if dtype == nw.Boolean else 0)
    return Typed(filled.to_numpy(), series.is_null().to_numpy())


def _read_coded(series: Any, dtype: Any) -> Cells:
    """Read text, categories or objects as codes, by the library's own hashing."""
    native = series.to_native()
    categorical = dtype in (nw.Categorical, nw.Enum)
    if series.implementation.is_pandas():
        try:
            codes, levels = native.factorize()
        except TypeError:  # an unhashable cell, which gets our own message
            return from_objects(native.tolist())
        return Coded.of(codes, levels.tolist(), categorical)
    if series.implementation.is_pyarrow():
        return _factorize_arrow(native, categorical)
    if dtype == nw.String:
        # A private mapping numbers the strings from zero and leaves the user's categoricals alone.
        polars = get_polars()
        mapping = polars.Categories.random()
        encoded = native.cast(polars.Categorical(mapping))
        return Coded(_polars_codes(encoded), mapping.to_series().to_list())
    if categorical:
        levels = native.unique().drop_nulls()
        ids = _polars_codes(levels)
        positions = np.full(ids.max(initial=0) + 2, -1, np.int32)
        positions[ids] = np.arange(len(ids))
        return Coded(positions.take(_polars_codes(native)), levels.to_list(), categorical)
    return from_objects(native.to_list())


def _polars_codes(native: Any) -> np.ndarray:
    codes = native.to_physical().cast(get_polars().Int32)
    return (codes.fill_null(-1) if codes.has_nulls() else codes).to_numpy()


def _factorize_arrow(native: Any, categorical: bool) -> Cells:
    types = get_pyarrow().types
    if types.is_null(native.type) or isinstance(native.type, get_pyarrow().BaseExtensionType):
        return from_objects(native.to_pylist())
    encoded = _without_views(native).dictionary_encode().combine_chunks()
    codes = encoded.indices.cast("int32").fill_null(-1).to_numpy()
    return Coded.of(codes, encoded.dictionary.to_pylist(), categorical)


def _without_views(native: Any) -> Any:
    """Convert Arrow's string views, for which it has few kernels, to plain strings."""
    return native.cast("large_string") if native.type == "string_view" else native
