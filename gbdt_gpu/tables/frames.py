"""pandas, Polars and Arrow tables, with each library's quickest way to a few rows."""

import sys
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gbdt_gpu.tables.cells import (
    Reader,
    as_floats,
    from_array,
)
from gbdt_gpu.tables.sources import Source

_POLARS_FEW_ROWS = 8  # that Python converts before `to_numpy` has woken its threads
_POLARS_NUMBERS = {"Float32", "Float64", "Int8", "Int16", "Int32", "Int64", "UInt8", "UInt32"}


class Frame(Source):
    """A data frame of any library, whose column labels become text."""

    def __init__(self, native: Any, labels: Sequence[Any]) -> None:
        super().__init__(native.shape, list(map(str, labels)))
        self.native = native


class PandasFrame(Frame):
    """A pandas DataFrame."""

    def __init__(self, native: Any) -> None:
        super().__init__(native, native.columns.tolist())

    @cached_property
    def _columns(self) -> list[Any]:
        return [series for _, series in self.native.items()]

    def reader(self, index: int) -> Reader:
        series = self._columns[index]
        if isinstance(series.dtype, np.dtype) and series.dtype.kind != "O":
            array = series.to_numpy()
            return lambda rows: from_array(array[rows])
        if hasattr(series.dtype, "pyarrow_dtype"):
            return _reader(sys.modules["pyarrow"].chunked_array(series.array.__arrow_array__()))
        return _reader(series.rename(None))

    def cell_rows(self) -> Sequence[Sequence[Any]]:
        # A lone categorical column with a null would have its integers and intervals made floats.
        frame = self.native.astype(object) if self.n_columns == 1 else self.native
        return frame.to_numpy(dtype=object).tolist()

    def floats(self) -> np.ndarray | None:
        array = self.native.to_numpy()
        return as_floats(array) if array.dtype.kind in "biuf" else None


class PolarsFrame(Frame):
    """A Polars DataFrame."""

    def __init__(self, native: Any) -> None:
        super().__init__(native, native.columns)

    def reader(self, index: int) -> Reader:
        return _reader(self.native.to_series(index))

    def cell_rows(self) -> Sequence[Sequence[Any]] | None:
        # Python's times would drop nanoseconds.
        timed = any(dtype.is_temporal() for dtype in self.native.dtypes)
        return None if timed else self.native.rows()

    def floats(self) -> np.ndarray | None:
        # Polars would count a date among integers as one of them.
        if not {type(kind).__name__ for kind in self.native.dtypes} <= _POLARS_NUMBERS:
            return None
        if self.n_rows <= _POLARS_FEW_ROWS:
            return np.array(self.native.rows(), np.float64)
        return as_floats(self.native.to_numpy())


class ArrowFrame(Frame):
    """An Arrow Table or RecordBatch."""

    def __init__(self, native: Any) -> None:
        super().__init__(native, native.column_names)

    def reader(self, index: int) -> Reader:
        return _reader(sys.modules["pyarrow"].chunked_array(self.native.column(index)))

    def cell_rows(self) -> Sequence[Sequence[Any]] | None:
        if any(map(sys.modules["pyarrow"].types.is_temporal, self.native.schema.types)):
            return None
        return list(zip(*(column.to_pylist() for column in self.native.columns), strict=True))

    def floats(self) -> np.ndarray | None:
        types, kinds = sys.modules["pyarrow"].types, set(self.native.schema.types)
        if not all(types.is_floating(kind) or types.is_integer(kind) for kind in kinds):
            return None
        columns = [column.to_numpy(zero_copy_only=False) for column in self.native.columns]
        return np.array(columns, np.float64).T


def _reader(native: Any) -> Reader:
    from gbdt_gpu.tables.series import series_reader  # Narwhals takes a while to import

    return series_reader(native)
