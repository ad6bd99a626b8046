"""A sparse table's bins on the GPU, which kernels index just as they do dense columns."""

import operator
from typing import Any, NamedTuple

from numba.extending import overload
from numpy import int64

from gbdt_kernels.rules.primitives import Array, cast


class SparseTable(NamedTuple):
    """Compressed rows, each with its features in order."""

    starts: Array  # by row, and one past the last
    features: Array
    codes: Array  # uint8: an entry's bin XOR its feature's bin of zero
    zero_bins: Array

    def __getitem__(self, index: Any) -> int:  # type: ignore[override]
        """The bin at [feature, row]."""
        return _bin_at(self, index)


def _bin_at(table: Any, index: Any) -> int:
    feature, row = index[0], cast(index[1], int64)
    zero = cast(table.zero_bins[feature], int64)
    low, high = table.starts[row] + 0, table.starts[row + 1] + 0
    while low < high:
        middle = (low + high) >> 1
        found = table.features[middle]
        if found == feature:
            return table.codes[middle] ^ zero
        low, high = (middle + 1, high) if found < feature else (low, middle)
    return zero


@overload(operator.getitem, jit_options={"_nrt": False, "forceinline": True})
def _index(table: Any, index: Any) -> Any:
    return _bin_at if getattr(table, "instance_class", None) is SparseTable else None
