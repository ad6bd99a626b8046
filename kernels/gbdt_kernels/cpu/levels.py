"""The distinct values of columns that have few."""

from numpy import float64, int64, uint64

from gbdt_kernels.cpu.compiler import kernel_with_strided
from gbdt_kernels.rules.primitives import Array, rule, view
from gbdt_kernels.rules.records import BINS

SLOT_BITS = 10  # of a hash set that is at most a quarter full
TILE = 256  # rows whose cache lines stay at hand while their features take turns


@rule
def _add(slots: Array, value: float) -> bool:
    """Put a number in a hash set whose free slots are NaN, and say whether it is new."""
    bits = view(value, int64)
    slot = (bits ^ bits >> 32) * 0x2545F4914F6CDD1D >> 64 - SLOT_BITS
    while True:
        at = uint64(slot & (1 << SLOT_BITS) - 1)
        if slots[at] == value:
            return False
        if slots[at] != slots[at]:
            slots[at] = value
            return True
        slot += 1


@kernel_with_strided("values")
def note_levels(values: Array, slots: Array, counts: Array, extremes: Array) -> None:
    """Add `values` [row, feature] to each feature's set, until it has BINS, and to its extremes."""
    for first in range(0, len(values), TILE):
        tile = values[first : first + TILE]
        for feature in range(values.shape[1]):
            own, count = slots[feature], counts[feature]
            low, high = extremes[feature, 0], extremes[feature, 1]
            for row in range(len(tile)):
                value = float64(tile[row, feature]) + 0.0
                if count == BINS and not (value < low or value > high):
                    continue
                if count == BINS or (value == value and _add(own, value)):
                    count = min(count + 1, BINS)
                    low, high = min(low, value), max(high, value)
            counts[feature], extremes[feature, 0], extremes[feature, 1] = count, low, high
