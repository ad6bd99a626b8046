"""A node's cells that have rows, in few bytes, for a network.

A *parcel* has one node's sums in one run of columns. Its first word holds its label and its
length. The rest is a stream of bits: the node's total, and then each cell as its distance from the
one before and its sums, until a distance of 0. Each number takes only the bits that it needs,
after their count.
"""

from numba.cpython.unsafe.numbers import leading_zeros
from numpy import uint32

from gbdt_kernels.cpu.compiler import routine
from gbdt_kernels.cpu.simd import lanes, repeat
from gbdt_kernels.cpu.sparse_sums import as_cell
from gbdt_kernels.rules.primitives import Array, Number, rule
from gbdt_kernels.rules.records import Tree
from gbdt_kernels.rules.sparse_cells import ABOVE, BELOW, HESSIAN, ROWS, SUMS, Cells

WIDTH_BITS = 6  # that say how many bits a number has
LENGTH_BITS = 32
WORDS_PER_CELL = 5  # at most


def parcel_words(cells: int) -> int:
    """The most words in a parcel of this many cells."""
    return WORDS_PER_CELL * (cells + 3)


@rule
def _put(words: Array, bit: int, value: int, width: int) -> int:
    """Write at `bit`, where the rest of its word is zeros, and return the bit that follows."""
    words[uint32(bit >> 6)] |= value << (bit & 63)
    words[uint32((bit >> 6) + 1)] = value >> 1 >> 63 - (bit & 63)  # a shift of 64 is undefined
    return bit + width


@rule
def _get(words: Array, bit: int, width: int) -> int:
    rest = 63 - (bit & 63)
    low = words[uint32(bit >> 6)] >> (bit & 63) & ~(-1 << rest << 1)
    return (low | words[uint32((bit >> 6) + 1)] << rest << 1) & (1 << width) - 1


@rule
def _put_cell(words: Array, bit: int, step: int, sums: Number) -> int:
    numbers, widths = (step, sums[ABOVE], -sums[BELOW], sums[HESSIAN], sums[ROWS]), 0
    for k in range(len(numbers)):
        widths |= 64 - leading_zeros(numbers[k]) << k * WIDTH_BITS
    bit = _put(words, bit, widths, len(numbers) * WIDTH_BITS)
    for k in range(len(numbers)):
        bit = _put(words, bit, numbers[k], 64 - leading_zeros(numbers[k]))
    return bit


@rule
def _get_number(words: Array, bit: int, widths: int, k: int) -> tuple[int, int]:
    width = widths >> k * WIDTH_BITS & (1 << WIDTH_BITS) - 1
    return bit + width, _get(words, bit, width)


@rule
def _get_cell(words: Array, bit: int, sign: int) -> tuple[int, int, Number]:
    """Return the bit that follows, the cell's distance, and its sums times `sign`."""
    widths = _get(words, bit, (1 + SUMS) * WIDTH_BITS)
    bit, step = _get_number(words, bit + (1 + SUMS) * WIDTH_BITS, widths, 0)
    bit, above = _get_number(words, bit, widths, 1)
    bit, below = _get_number(words, bit, widths, 2)
    bit, hessian = _get_number(words, bit, widths, 3)
    bit, rows = _get_number(words, bit, widths, 4)
    return bit, step, as_cell(sign * above, -sign * below, sign * hessian, sign * rows)


@rule
def label_of(cells: Cells, stripe: int, index: int) -> int:
    """The label of a node's parcels for one of their owner's stripes."""
    return index * len(cells.first_column) + stripe


@rule
def _put_run(words: Array, bit: int, last: int, histogram: Array, run: range) -> tuple[int, int]:
    """Move those of some cells that have rows. `last` is the last cell that was written."""
    for cell in run:
        own = lanes(SUMS * cell, SUMS)
        if histogram[own][ROWS]:
            bit, last = _put_cell(words, bit, cell - last, histogram[own]), cell
            histogram[own] = 0
    return bit, last


@rule
def _begin(words: Array, total: Number) -> int:
    words[1] = 0
    return _put_cell(words, 64, 0, total)


@rule
def _end(words: Array, bit: int, label: int) -> int:
    length = (_put_cell(words, bit, 0, repeat(0, SUMS)) >> 6) + 2  # a reader looks ahead
    words[0] = label << LENGTH_BITS | length
    return length


@rule
def pack_columns(
    cells: Cells, columns: range, label: int, histogram: Array, counts: Array, words: Array
) -> int:
    """Move some columns from a histogram that begins with them to a parcel, and give its length.

    `counts` is empty, or marks the columns that have rows. It is cleared too.
    """
    base, last = cells.columns[columns.start].first_cell, -1
    bit = _begin(words, histogram[lanes(len(histogram) - SUMS, SUMS)])
    for k in columns:
        if len(counts):
            if not counts[uint32(k)]:
                continue
            counts[uint32(k)] = 0
        run = range(cells.columns[k].first_cell - base, cells.columns[k + 1].first_cell - base)
        bit, last = _put_run(words, bit, last, histogram, run)
    return _end(words, bit, label)


@rule
def pack_all(label: int, histogram: Array, words: Array) -> int:
    """As `pack_columns`, for all of some cells that have no total."""
    bit = _begin(words, repeat(0, SUMS))
    return _end(words, _put_run(words, bit, -1, histogram, range(len(histogram) // SUMS))[0], label)


@routine
def add_parcels(
    tree: Tree, cells: Cells, stripe: int, parcels: Array, index: int, sign: int,
    histogram: Array, counts: Array,
) -> None:  # fmt: skip
    """As `add_rows`, from the node's parcels among some that are laid end to end."""
    owners = cells.owners[cells.columns[cells.first_column[stripe]].first_cell :]
    total, start = lanes(len(histogram) - SUMS, SUMS), 0
    while start < len(parcels):
        words = parcels[start:]
        start += words[0] & (1 << LENGTH_BITS) - 1
        if words[0] >> LENGTH_BITS != label_of(cells, stripe, index):
            continue
        bit, _, sums = _get_cell(words, 64, sign)
        histogram[total], cell = histogram[total] + sums, -1
        bit, step, sums = _get_cell(words, bit, sign)
        while step:
            cell += step
            histogram[lanes(SUMS * cell, SUMS)] = histogram[lanes(SUMS * cell, SUMS)] + sums
            if len(counts):
                counts[owners[uint32(cell)]] += sums[ROWS]
            bit, step, sums = _get_cell(words, bit, sign)
