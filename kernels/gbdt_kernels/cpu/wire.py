"""Histograms in fewer bytes, for a network. This runs on the host for both devices.

Each sum of a line goes as its difference from the line before, in as few bits as its group of lines
needs. Every lane packs its bits into words of its own, so all of this works on vectors. It has no
branch, 64-bit maximum or arithmetic shift, which together made it three times slower with AVX2.
"""

from numba.cpython.unsafe.numbers import leading_zeros
from numpy import int64, uint64

from gbdt_kernels.cpu.compiler import kernel
from gbdt_kernels.cpu.simd import lanes, repeat
from gbdt_kernels.rules.primitives import Array, Number, cast, rule, select
from gbdt_kernels.rules.records import BLOCK, COUNT, G, H

GROUP = 8  # lines


@rule
def _line_before(lines: Array, first: int, which: int) -> Number:
    return select(first > 0, -1, 0) & lines[max(first - 1, 0), which][lanes(0, BLOCK)]


@rule
def _width(group: Array, which: int, before: Number) -> int:
    """The bits, with a sign, that hold each difference in a group of lines."""
    changes, any_change = repeat(1, BLOCK), 0  # where a bit differs from the one below it
    for line in range(len(group)):
        values = group[line, which][lanes(0, BLOCK)]
        changes, before = changes | values - before ^ values - before << 1, values
    for lane in range(BLOCK):
        any_change |= changes[lane]
    return 64 - leading_zeros(any_change)


@kernel
def pack(pool: Array, slots: Array, start: int, stop: int, widths: Array, words: Array) -> int:
    """Write some lines of the `slots` of a pool [slot, line, sum, lane]. Return the words used.

    `widths` is [slot, group, sum]. Adding half its range makes a difference unsigned.
    """
    at, filled, word = 0, 0, repeat(uint64(0), BLOCK)
    for number, slot in enumerate(slots):
        lines = pool[slot, start:stop]
        for first in range(0, len(lines), GROUP):
            group = lines[first : first + GROUP]
            for which in range(3):
                before = _line_before(lines, first, which)
                widths[number, first // GROUP, which] = width = _width(group, which, before)
                for line in range(len(group)):
                    values = group[line, which][lanes(0, BLOCK)]
                    bits, before = cast(values - before + (1 << width - 1), uint64), values
                    words[lanes(at, BLOCK)] = word = word | bits << filled
                    is_full = filled + width >> 6
                    word = word & is_full - 1 | bits >> 1 >> 63 - filled  # 64 would be undefined
                    at, filled = at + is_full * BLOCK, filled + width & 63
    words[lanes(at, BLOCK)], words[lanes(at + BLOCK, BLOCK)] = word, 0
    return at + 2 * BLOCK  # the reader looks one word ahead


@kernel
def add_packed(
    pool: Array, slots: Array, start: int, stop: int, widths: Array, words: Array
) -> None:
    """Add to some lines of a pool what `pack` wrote."""
    bit = 0
    for number, slot in enumerate(slots):
        lines = pool[slot, start:stop]
        g = h = count = repeat(0, BLOCK)
        for first in range(0, len(lines), GROUP):
            group, own = lines[first : first + GROUP], widths[number, first // GROUP]
            bit, g = _add_group(words, bit, own[G], g, group, G)
            bit, h = _add_group(words, bit, own[H], h, group, H)
            bit, count = _add_group(words, bit, own[COUNT], count, group, COUNT)


@rule
def _add_group(
    words: Array, bit: int, width: int, values: Number, group: Array, which: int
) -> tuple[int, Number]:
    """Add one sum of a group, given the `values` before it. Return the next bit, and its last."""
    half = 1 << width - 1
    for line in range(len(group)):
        at, skipped = (bit >> 6) * BLOCK, bit & 63
        low, high = words[lanes(at, BLOCK)], words[lanes(at + BLOCK, BLOCK)]
        bits = cast(low >> skipped | high << 1 << 63 - skipped, int64) & 2 * half - 1
        values, bit = values + (bits - half), bit + width
        group[line, which][lanes(0, BLOCK)] = group[line, which][lanes(0, BLOCK)] + values
    return bit, values
