"""Sending rows to their leaves, in training and in prediction.

A small tree is not walked. Its splits are replayed in order on many rows at once, whose leaf
numbers stay in vector registers.
"""

from collections.abc import Callable

from numba.core.registry import cpu_target
from numpy import int32, uint8, uint32

from gbdt_kernels.cpu import without_avx512
from gbdt_kernels.cpu.compiler import routine
from gbdt_kernels.cpu.simd import CACHE_LINE, count_true, lanes, prefetch, repeat, store_chosen
from gbdt_kernels.rules.primitives import Array, Number, Record, cast, rule, select
from gbdt_kernels.rules.records import BINS, ROW_PADDING
from gbdt_kernels.rules.routing import above, goes_right

MAX_REPLAYED = 255  # splits, so that a leaf's number is a byte
NARROW = 64  # rows, which fill one vector
# Rows whose bins and leaf numbers fit in the registers together. More would spill to the stack.
IN_REGISTERS = 128 if without_avx512.applies(cpu_target.target_context) else 256
WIDTH = 16
WALKERS = ROW_PADDING + WIDTH  # int32s of scratch


@routine
def _walk(
    splits: Array, X_binned: Array, start: int, count: int, leaves: Array, walkers: Array
) -> None:
    """Find the leaves of `count` rows in a tree that is too large to replay.

    All the rows take a step in turn, so that none waits on its own last one. A walker is a split's
    number, and then a byte for its row.
    """
    for row in range(count):
        walkers[row] = row
    while count:
        for at in range(count):
            split, row = splits[uint32(walkers[at] >> 8)], walkers[at] & 255
            right = goes_right(split, X_binned[uint32(split.feature), uint32(start + row)])
            child = split.left + right * (split.right - split.left)
            walkers[at], leaves[row] = child << 8 | row, ~child
        walkers[lanes(count, WIDTH)], kept = -1, 0
        for at in range(0, count, WIDTH):
            some = walkers[lanes(at, WIDTH)]
            store_chosen(walkers, kept, some, some >= 0)
            kept += count_true(some >= 0)
        count = kept


@rule
def _outside_categories(split: Record, bins: Number) -> Number:
    """`goes_right` of a categorical split as 0 or 1, for a vector, which cannot index a table."""
    own_byte = bins & 0
    for byte in range(BINS // 8):
        if split.categories[byte]:
            own_byte = select(bins >> 3 == byte, split.categories[byte], own_byte)
    return own_byte >> (bins & 7) & 1 ^ 1


def _finder(rows: int) -> Callable[..., None]:
    """A function that finds the leaves of up to `rows` rows in one tree."""
    width = min(rows, IN_REGISTERS)

    def find(
        splits: Array, X_binned: Array, start: int, count: int, leaves: Array, walkers: Array
    ) -> None:
        """Write the leaves of `count` rows from `start`. There must be room for `rows`."""
        if len(splits) > MAX_REPLAYED:
            _walk(splits, X_binned, start, count, leaves, walkers)
            return
        for first in range(0, rows, width):
            numbers = repeat(uint8(0), width)
            for k in range(len(splits)):
                split = splits[k]
                column = X_binned[uint32(split.feature)]
                bins = column[lanes(start + first, width)]
                for line in range(0, width, CACHE_LINE):  # too many streams for the hardware
                    prefetch(column, start + first + rows + line)
                last, missing_right = split.bin, split.missing_right
                if split.categorical:  # it gives bytes, since AVX2 passes a mask on lane by lane
                    bins, last, missing_right = _outside_categories(split, bins), uint8(0), uint8(0)
                moves = (numbers == split.leaf) & above(bins, last, missing_right)
                numbers = select(moves, uint8(k + 1), numbers)
            leaves[lanes(first, width)] = cast(numbers, int32)

    find.__name__ = find.__qualname__ = f"find_{rows}_leaves"
    return rule(find)


find_leaves, find_few_leaves = _finder(ROW_PADDING), _finder(NARROW)
