"""A sparse table's bins on the GPU, which kernels index just as they do dense columns."""

import operator
from typing import Any, NamedTuple

from numba.extending import overload
from numpy import int64

from gbdt_kernels.rules.primitives import Array, cast
from gbdt_kernels.rules.sparse_cells import count_below


class SparseTable(NamedTuple):
    """Compressed rows, each with its features in order."""

    starts: Array  # by row, and one past the last
    features: Array
    codes: Array  # uint8: an entry's bin XOR its feature's bin of zero
    zero_bins: Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.zero_bins), len(self.starts) - 1

    def __getitem__(self, index: Any) -> int:  # type: ignore[override]
        """The bin at [feature, row]."""
        return _bin_at(self, index)


def _bin_at(table: Any, index: Any) -> int:
    feature, row = index[0], cast(index[1], int64)
    zero = cast(table.zero_bins[feature], int64)
    start, stop = table.starts[row] + 0, table.starts[row + 1] + 0
    at = start + count_below(table.features, start, stop, feature)
    return table.codes[at] ^ zero if at < stop and table.features[at] == feature else zero


@overload(operator.getitem, jit_options={"_nrt": False, "forceinline": True})
def _index(table: Any, index: Any) -> Any:
    return _bin_at if getattr(table, "instance_class", None) is SparseTable else None
