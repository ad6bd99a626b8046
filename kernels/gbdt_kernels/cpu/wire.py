"""Histograms in fewer bytes, for a network. This runs on the host for both devices.

Each sum of a line goes as its difference from the line before, in as few bits as its group of lines
needs. Every lane packs its bits into words of its own, so all of this works on vectors.
"""

from numba.cpython.unsafe.numbers import leading_zeros
from numpy import int64, uint64

from gbdt_kernels.cpu.compiler import kernel
from gbdt_kernels.cpu.simd import lanes, repeat
from gbdt_kernels.rules.primitives import Array, Number, cast, rule
from gbdt_kernels.rules.records import BLOCK

GROUP = 8  # lines


@rule
def _width(group: Array, which: int, before: Number) -> int:
    """The bits, with a sign, that hold each difference in a group of lines."""
    sizes, size = repeat(0, BLOCK), 0
    for line in range(len(group)):
        values = group[line, which][lanes(0, BLOCK)]
        sizes, before = sizes | max(values - before, before - values), values
    for lane in range(BLOCK):
        size |= sizes[lane]
    return 65 - leading_zeros(size)


@kernel
def pack(lines: Array, widths: Array, words: Array) -> int:
    """Write `lines` [line, sum, lane] and their `widths` [sum, group]. Return the words used."""
    at, filled, word = 0, 0, repeat(uint64(0), BLOCK)
    for which in range(3):
        before = repeat(0, BLOCK)
        for start in range(0, len(lines), GROUP):
            group = lines[start : start + GROUP]
            widths[which, start // GROUP] = width = _width(group, which, before)
            for line in range(len(group)):
                values = group[line, which][lanes(0, BLOCK)]
                bits, before = cast(values - before, uint64) << 64 - width >> 64 - width, values
                word, filled = word | bits << filled, filled + width
                if filled >= 64:
                    words[lanes(at, BLOCK)] = word
                    at, filled = at + BLOCK, filled - 64
                    word = bits >> width - filled - 1 >> 1  # in two steps, since 64 is undefined
    words[lanes(at, BLOCK)] = word
    return at + 2 * BLOCK  # the reader looks one word ahead


@kernel
def add_packed(widths: Array, words: Array, lines: Array) -> None:
    """Add to `lines` what `pack` wrote."""
    bit = 0
    for which in range(3):
        values = repeat(0, BLOCK)
        for line in range(len(lines)):
            at, skipped, width = (bit >> 6) * BLOCK, bit & 63, widths[which, line // GROUP]
            low, high = words[lanes(at, BLOCK)], words[lanes(at + BLOCK, BLOCK)]
            bits = cast(low >> skipped | high << 63 - skipped << 1, int64)
            values, bit = values + (bits << 64 - width >> 64 - width), bit + width
            lines[line, which][lanes(0, BLOCK)] = lines[line, which][lanes(0, BLOCK)] + values
