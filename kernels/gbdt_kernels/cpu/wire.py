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
WIDTH_BITS = 6  # a width is 1 to 64, and is written less one
GROUPS_PER_WORD = 3  # whose widths share a word of the header


@rule
def _header_words(slots: int, lines: int) -> int:
    return slots * ((lines + GROUP - 1) // GROUP) // GROUPS_PER_WORD + 1


def most_words(slots: int, lines: int) -> int:
    """The longest message that `pack` may write."""
    return _header_words(slots, lines) + (3 * slots * lines + 2) * BLOCK


@rule
def _place_of_width(group: int, which: int) -> tuple[int, int]:
    """The word and the bit in the header. Groups are numbered over the whole message."""
    return group // GROUPS_PER_WORD, (group % GROUPS_PER_WORD * 3 + which) * WIDTH_BITS


@rule
def _width(group: Array, which: int, before: Number) -> int:
    """The bits, with a sign, that hold each difference in a group of lines."""
    changes, any_change = repeat(1, BLOCK), 0  # where a bit differs from the one below it
    for line in range(len(group)):
        values = group[line, which][lanes(0, BLOCK)]
        step, before = values - before, values
        changes = changes | step ^ step << 1
    for lane in range(BLOCK):
        any_change |= changes[lane]
    return 64 - leading_zeros(any_change)


@kernel
def pack(pool: Array, slots: Array, start: int, stop: int, message: Array) -> int:
    """Write some lines of the `slots` of a pool [slot, line, sum, lane]. Return the words used.

    Adding half its range makes a difference unsigned.
    """
    at, number, filled = _header_words(len(slots), stop - start), 0, 0
    word = repeat(uint64(0), BLOCK)
    for place in range(at):
        message[place] = 0
    for slot in slots:
        lines = pool[slot, start:stop]
        for first in range(0, len(lines), GROUP):
            group = lines[first : first + GROUP]
            for which in range(3):
                before = lines[max(first - 1, 0), which][lanes(0, BLOCK)] & select(first > 0, -1, 0)
                width, (place, shift) = _width(group, which, before), _place_of_width(number, which)
                message[place] |= width - 1 << shift
                for line in range(len(group)):
                    values = group[line, which][lanes(0, BLOCK)]
                    bits, before = cast(values - before + (1 << width - 1), uint64), values
                    word, is_full = word | bits << filled, filled + width >> 6
                    message[lanes(at, BLOCK)] = cast(word, int64)
                    word = word & is_full - 1 | bits >> 1 >> 63 - filled  # 64 would be undefined
                    at, filled = at + is_full * BLOCK, filled + width & 63
            number += 1
    message[lanes(at, BLOCK)], message[lanes(at + BLOCK, BLOCK)] = cast(word, int64), 0
    return at + 2 * BLOCK  # the reader looks one word ahead


@rule
def _add_group(
    message: Array, words: Array, bit: int, number: int, which: int, values: Number, group: Array
) -> tuple[int, Number]:
    """Add one sum of a group, given the `values` before it. Return the next bit, and its last."""
    place, shift = _place_of_width(number, which)
    width = (message[place] >> shift & (1 << WIDTH_BITS) - 1) + 1
    half = 1 << width - 1
    for line in range(len(group)):
        at, skipped = (bit >> 6) * BLOCK, bit & 63
        low, high = cast(words[lanes(at, BLOCK)], uint64), words[lanes(at + BLOCK, BLOCK)]
        bits = (cast(low >> skipped, int64) | high << 1 << 63 - skipped) & 2 * half - 1
        values, bit = values + (bits - half), bit + width
        group[line, which][lanes(0, BLOCK)] = group[line, which][lanes(0, BLOCK)] + values
    return bit, values


@kernel
def add_packed(pool: Array, slots: Array, start: int, stop: int, message: Array) -> None:
    """Add to some lines of a pool what `pack` wrote."""
    words, number, bit = message[_header_words(len(slots), stop - start) :], 0, 0
    for slot in slots:
        lines = pool[slot, start:stop]
        g = h = count = repeat(0, BLOCK)
        for first in range(0, len(lines), GROUP):
            group = lines[first : first + GROUP]
            bit, g = _add_group(message, words, bit, number, G, g, group)
            bit, h = _add_group(message, words, bit, number, H, h, group)
            bit, count = _add_group(message, words, bit, number, COUNT, count, group)
            number += 1
