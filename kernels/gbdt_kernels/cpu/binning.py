"""Values to bins."""

from gbdt_kernels.cpu.compiler import kernel_with_strided
from gbdt_kernels.cpu.simd import CACHE_LINE, count_true, every_nth, lanes, prefetch
from gbdt_kernels.rules.primitives import Array, select
from gbdt_kernels.rules.records import MISSING

FAN = 16  # edges that one vector compare passes; two levels cover all 256
TILE = 128  # rows whose cache lines stay at hand while their features take turns


@kernel_with_strided("values")
def bin_values(values: Array, edges: Array, X_binned: Array, start: int) -> None:
    """Write the bins of `values` [row, feature] to `X_binned` [feature, start + row]."""
    along = CACHE_LINE // values.itemsize  # features that share a line, and so share its fetching
    for first in range(0, len(values), TILE):
        tile, upcoming = values[first : first + TILE], values[first + TILE : first + 2 * TILE]
        for feature in range(values.shape[1]):
            fine = edges[feature]
            coarse = every_nth(fine, FAN - 1, FAN)
            column = X_binned[feature, start + first :]
            for row in range(feature % along, len(upcoming), along):
                prefetch(upcoming[row], feature)
            for row in range(len(tile)):
                value = tile[row, feature]
                passed = FAN * count_true(coarse < value)
                passed += count_true(fine[lanes(passed, FAN)] < value)
                column[row] = select(value == value, passed + 1, MISSING)
