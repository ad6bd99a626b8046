"""A fold's bins on the GPU, as a list of its table's rows. Kernels index them as dense columns."""

import operator
from typing import Any, NamedTuple

from numba.extending import overload

from gbdt_kernels.rules.primitives import Array


class ListedRows(NamedTuple):
    """Some rows of a table's features, followed by features that only these rows have."""

    table: Array  # uint8 [feature, the table's row]
    rows: Array  # int32 by padded row
    own: Array  # uint8 [feature, padded row]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.table) + len(self.own), len(self.rows)

    def __getitem__(self, features: Any) -> Array:
        """Copy the bins of a slice of the table's features."""
        return self.table[features].take(self.rows, axis=1)


def _bin_at(bins: Any, index: Any) -> int:
    feature, row = index[0], index[1]
    if feature < len(bins.table):
        return bins.table[feature, bins.rows[row]]
    return bins.own[feature - len(bins.table), row]


@overload(operator.getitem, jit_options={"_nrt": False, "forceinline": True})
def _index(bins: Any, index: Any) -> Any:
    return _bin_at if getattr(bins, "instance_class", None) is ListedRows else None
