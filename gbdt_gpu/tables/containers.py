"""Recognising the user's container."""

import sys
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from gbdt_gpu.tables.device import DeviceMatrix
from gbdt_gpu.tables.frames import ArrowFrame, PandasFrame, PolarsFrame
from gbdt_gpu.tables.records import Records
from gbdt_gpu.tables.sources import Columns, Matrix, Source, SparseMatrix
from gbdt_gpu.tables.values import EXACT_INTEGERS


def is_dask(value: Any) -> bool:
    """Whether `X` is a Dask collection."""
    return hasattr(value, "__dask_graph__")


def as_source(X: Any) -> Source:
    """Wrap and check a table of any supported type."""
    source = _from_array(X) if isinstance(X, np.ndarray) else _from_other(X)
    if isinstance(source, Matrix) and source.array.dtype.kind == "c":
        raise ValueError("Complex data not supported: pass real and imaginary parts as columns.")
    if source.names and len(set(source.names)) < source.n_columns:
        repeated = [name for name, count in Counter(source.names).items() if count > 1]
        raise ValueError(f"X has more than one column with each of these names: {repeated}.")
    return source


def _from_other(X: Any) -> Source:
    if isinstance(X, Source):
        return X
    if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
        return Records(X)
    if _is(X, "pandas", "DataFrame"):
        return PandasFrame(X)
    if _is(X, "polars", "DataFrame"):
        return PolarsFrame(X)
    if _is(X, "pyarrow", "Table") or _is(X, "pyarrow", "RecordBatch"):
        return ArrowFrame(X)
    if _is(X, "scipy.sparse", "sparray") or _is(X, "scipy.sparse", "spmatrix"):
        return SparseMatrix(X.tocsr() if X.ndim == 2 else X)
    if _is(X, "torch", "Tensor"):
        torch, X = sys.modules["torch"], X.detach()
        if X.dtype == torch.bfloat16:  # neither NumPy nor CuPy has this type
            X = X.float()
        return DeviceMatrix(X, torch) if X.is_cuda else _from_array(X.cpu().numpy())
    if hasattr(X, "__cuda_array_interface__"):
        return DeviceMatrix(X)
    if isinstance(X, Mapping):
        return _from_mapping(X)
    if _is(X, "polars", "LazyFrame"):
        raise TypeError("X is a lazy frame. Call its collect() method first.")
    if _is(X, "gbdt_gpu.dataset.dataset", "Dataset"):
        raise TypeError("This reads the columns' own values, so pass the table and not a Dataset.")
    if is_dask(X):
        raise TypeError(
            "X is a Dask collection, which only fit and the predict methods take. "
            "Call its compute() method first."
        )
    array = _to_array(X)
    if array.ndim == 0:
        raise TypeError(f"X must be a data frame, an array or a list of rows, not {type(X)}.")
    return _from_array(array)


def _is(X: Any, module: str, name: str) -> bool:
    """`isinstance` without importing: a library that is not loaded cannot have made X."""
    return isinstance(X, getattr(sys.modules.get(module), name, ()))


def _from_array(array: np.ndarray) -> Source:
    if isinstance(array, np.ma.MaskedArray):
        array = np.ma.array(np.asarray(array), mask=np.ma.getmask(array))
    else:
        array = np.asarray(array)
    if array.dtype.names:
        return _from_mapping({name: array[name] for name in array.dtype.names})
    if array.dtype.kind in "biufc" or array.ndim != 2 or not array.size:
        return Matrix(array)
    return Columns(list(array.T), None)


def _from_mapping(columns: Mapping[Any, Any]) -> Source:
    """Wrap a dict from each column's name to its values."""
    arrays = [c if isinstance(c, np.ndarray) else _to_array(c) for c in columns.values()]
    for name, array in zip(columns, arrays, strict=True):
        if array.ndim == 0:
            raise ValueError(
                f"X is a dict of columns, but {name!r} is a single value. "
                "If the dict is one row, put it in a list."
            )
        if array.ndim != 1 or array.shape != arrays[0].shape:
            raise ValueError(
                f"Column {name!r} has shape {array.shape}, "
                "but columns must be one-dimensional and of equal length."
            )
    return Columns(arrays, list(map(str, columns)))


def _to_array(data: Any) -> np.ndarray:
    """As `np.asarray`, but a list keeps its objects where NumPy would alter them."""
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError("The rows of X are not all of the same length.") from error
    if isinstance(data, list | tuple):
        # NumPy turns numbers beside text into text, and rounds long integers beside floats.
        kind = array.dtype.kind
        if kind in "SU" or (kind == "f" and (abs(array) >= np.float64(EXACT_INTEGERS)).any()):
            return np.array(data, dtype=object)
    return array
