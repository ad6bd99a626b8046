"""Reading a sparse table as its entries alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csc_array, csr_array, hstack

from gbdt_gpu.tables import Source, Table
from gbdt_gpu.tables.cells import as_floats
from gbdt_gpu.tables.derived import Derivations, Derived, WithDerived, host_blocks
from gbdt_gpu.tables.sources import MOST_DENSITY, CompressedArray, SparseMatrix
from gbdt_kernels.rules.records import BINS


def compressed(source: Source) -> Source:
    """A short array of floats that are nearly all zero, as a sparse matrix; or else the source.

    With fewer rows than a feature has bins, padding the edges would cost more than the table.
    """
    array: Any = getattr(source, "array", None)
    short = type(array) is np.ndarray and array.dtype in ("f4", "f8") and len(array) < BINS
    if short and np.count_nonzero(array) <= MOST_DENSITY * array.size:
        return CompressedArray(csr_array(array))
    return source


def sparse_values(
    table: Table,
    rows: slice | np.ndarray,
    derived: Sequence[Derived] = (),
    wanted: np.ndarray | None = None,
) -> csc_array:
    """A copy of some rows' features as floats. Those not `wanted` have no entries.

    An entry that is not stored has the source's `absent` value, and a zero is stored only if not.
    """
    source, own = table.source, len(table.schema.columns)
    assert isinstance(source, SparseMatrix)
    width = own + len(derived)
    plain = np.full(width, wanted is None)
    plain[[] if wanted is None else wanted] = True
    computed = [
        feature for feature in (*table.schema.recoded, *range(own, width)) if plain[feature]
    ]
    plain[computed] = False

    matrix = source.array
    if not isinstance(rows, slice) or rows != slice(0, table.n_rows):
        matrix = matrix[rows]
    if not plain[:own].all():
        matrix = matrix[:, np.flatnonzero(plain)]
    values = csc_array(matrix)
    values.sum_duplicates()
    values.data = as_floats(values.data)
    if source.absent == 0:
        values.eliminate_zeros()
    places = np.flatnonzero(plain)
    if computed:
        blocks = WithDerived(table, Derivations(table.schema, derived))
        columns = [
            csc_array(block) if source.absent == 0 else _present(block)
            for feature in computed
            for _, block in host_blocks(blocks, rows, slice(feature, feature + 1))
        ]
        places = np.append(places, computed)
        order = np.argsort(places)
        values, places = hstack([values, *columns], format="csc")[:, order], places[order]
    return compact(_placed(values, places, width))


def _present(block: np.ndarray) -> csc_array:
    """The cells that are not NaN as entries, zeros and all."""
    present = ~np.isnan(block)
    return csc_array((block[present], np.nonzero(present)), shape=block.shape)


def compact(matrix: csc_array) -> csc_array:
    """The same matrix, with its rows in order, and with short indices if they will do."""
    matrix.sort_indices()
    if matrix.nnz <= np.iinfo(np.int32).max:
        matrix.indptr = matrix.indptr.astype(np.int32, copy=False)
        matrix.indices = matrix.indices.astype(np.int32, copy=False)
    return matrix


def _placed(matrix: csc_array, places: Any, width: int) -> csc_array:
    """Put the columns at rising `places` among empty ones."""
    sizes = np.zeros(width + 1, matrix.indptr.dtype)
    sizes[1:][places] = np.diff(matrix.indptr)
    starts = np.cumsum(sizes, dtype=sizes.dtype)
    return csc_array((matrix.data, matrix.indices, starts), shape=(matrix.shape[0], width))
