"""Access to the rows and columns of arrays, each in its own storage."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeGuard

import numpy as np

from gbdt_gpu.tables.cells import Reader, Rows, as_floats, from_array
from gbdt_gpu.tables.encoding import encode
from gbdt_gpu.tables.schema import Column
from gbdt_gpu.tables.values import EXACT_INTEGERS

MOST_DENSITY = 0.05  # of a sparse table; past this, a byte for every cell is the quicker form


class NoRowsError(ValueError):
    """A table without rows, which only prediction takes."""


class Source(ABC):
    """A user's table, checked and not copied."""

    device: int | None = None

    def __init__(self, shape: tuple[int, ...], names: list[str] | None = None) -> None:
        if shape and shape[0] == 0:
            raise NoRowsError(
                f"X has 0 sample(s) (shape={shape}) while a minimum of 1 is required."
            )
        if len(shape) != 2:
            raise ValueError(
                f"X must have two dimensions, rows and columns, but its shape is {shape}. "
                "Reshape your data: X.reshape(-1, 1) makes one column, X.reshape(1, -1) one row."
            )
        if shape[1] == 0:
            raise ValueError(
                f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required."
            )
        self.n_rows, self.n_columns = shape
        self.names = names

    @abstractmethod
    def reader(self, index: int) -> Reader:
        """A function that reads rows of one column, and that threads may share."""

    def cell_rows(self) -> Sequence[Sequence[Any]] | None:
        """Every row as Python objects, if that is exact and quick for a few rows."""
        return None

    def floats(self) -> np.ndarray | None:
        """The whole table, if it has only numbers and one call gives them."""
        return None

    def like_input(self, result: Any) -> Any:
        """A GPU result in the user's own array type."""
        return result


class Columns(Source):
    """Separate one-dimensional NumPy arrays."""

    def __init__(self, arrays: list[np.ndarray], names: list[str] | None) -> None:
        super().__init__((len(arrays[0]) if arrays else 0, len(arrays)), names)
        self.arrays = arrays

    def reader(self, index: int) -> Reader:
        array = self.arrays[index]
        return lambda rows: from_array(array[rows])


class Matrix(Source):
    """A two-dimensional NumPy array of numbers, which can be read many columns at a time."""

    def __init__(self, array: Any, names: list[str] | None = None) -> None:
        """With `names`, the columns must be in the model's order."""
        super().__init__(array.shape, names)
        self.array = array

    def on_host(self, rows: Rows, columns: slice) -> np.ndarray:
        """Part of the matrix as a dense NumPy array of its own type."""
        return self.array[rows, columns]

    def reader(self, index: int) -> Reader:
        return lambda rows: from_array(self.on_host(rows, slice(index, index + 1))[:, 0])

    def cell_rows(self) -> Sequence[Sequence[Any]] | None:
        return self.array.tolist() if type(self.array) is np.ndarray else None

    def block(self, rows: Rows, columns: slice) -> Any:
        """Part of the matrix as floats, with NaN where it is masked."""
        part = self.on_host(rows, columns)
        if type(part) is np.ndarray:
            return as_floats(part)
        return np.where(np.ma.getmaskarray(part), np.nan, as_floats(np.asarray(part)))

    def blocks(self, rows: Rows, columns: slice) -> Iterator[tuple[int, Any]]:
        """As a `Table`'s, with no column recoded."""
        yield columns.start, self.block(rows, columns)

    def as_float32(self) -> Any:
        """A rounded copy of the array."""
        return self.array.astype(np.float32)

    def recode(self, rows: Rows, index: int, column: Column) -> Any:
        """Encode one column whose values are not yet the floats that the model wants."""
        return encode(self.reader(index)(rows), column)[:, None]

    def inexact_columns(self) -> Iterable[int]:
        """The columns with integers that float64 may round."""
        found: set[int] = set()
        if _has_long_integers(self.array):
            step = max(1, 2**20 // self.n_columns)
            for start in range(0, self.n_rows, step):
                part = np.asarray(self.on_host(slice(start, start + step), slice(None)))
                if _inexact(part.min()) or _inexact(part.max()):
                    found.update(np.flatnonzero(_inexact(part).any(axis=0)).tolist())
        return found


class SparseMatrix(Matrix):
    """A SciPy matrix in compressed rows."""

    absent = 0.0  # the value of an entry that is not stored; NaN for some imported models

    def on_host(self, rows: Rows, columns: slice) -> np.ndarray:
        return self.densified(self.array[rows, columns])

    def columns_at(self, rows: Rows, columns: list[int]) -> np.ndarray:
        """As `block`, for columns that need not be neighbours."""
        return as_floats(self.densified(self.array[rows][:, columns]))

    def densified(self, part: Any, order: str = "C") -> np.ndarray:
        """A sparse part of the table as an array, with `absent` where it has no entry."""
        dense = part.toarray(order)
        if self.absent == 0:
            return dense
        stored, entries = np.zeros_like(dense, bool), part.tocoo()
        stored[entries.row, entries.col] = True
        return np.where(stored, as_floats(dense), self.absent)

    def inexact_columns(self) -> Iterable[int]:
        if not _has_long_integers(self.array):
            return ()
        return np.unique(self.array.indices[_inexact(self.array.data)]).tolist()


class CompressedArray(SparseMatrix):
    """A user's dense array, held as a sparse one. What it leaves out is zero for every model."""


def is_sparse(source: Source) -> TypeGuard[SparseMatrix]:
    """Whether a table is better binned by its entries than by its cells."""
    cells = source.n_rows * source.n_columns
    return isinstance(source, SparseMatrix) and has_few_entries(source.array.nnz, cells)


def has_few_entries(entries: int, cells: int) -> bool:
    return cells > 0 and entries <= MOST_DENSITY * cells


def _has_long_integers(array: Any) -> bool:
    return array.dtype.kind in "iu" and array.dtype.itemsize == 8


def _inexact(integers: Any) -> Any:
    return (integers > EXACT_INTEGERS) | (integers < -EXACT_INTEGERS)
