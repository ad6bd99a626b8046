"""Summing a node's rows into cumulative histograms.

A cell costs one addition. With one limb, a row's gradient, hessian and count ride in one 64-bit
word; with more, the gradient has a second word to itself. The fields would overflow after TILE
rows, and are then flushed to int64 sums.
"""

import numpy as np
from numpy import uint64

from gbdt_kernels.cpu.compiler import routine
from gbdt_kernels.cpu.simd import lanes, prefetch, repeat, unzip, zipped
from gbdt_kernels.cpu.words import RUN, VACANT, Words, stride_of
from gbdt_kernels.rules.fixed_point import LIMB_BITS, histogram_grad_hess
from gbdt_kernels.rules.primitives import Array, Number, Record, rule, select
from gbdt_kernels.rules.records import BLOCK, COUNT, MISSING, G, H

COUNT_BITS = 11
TILE = (1 << COUNT_BITS) - 1
G_SHIFT = 2 * COUNT_BITS + LIMB_BITS
DOUBLE = 2 * BLOCK
STRETCH = 32  # rows between bursts of prefetching
DENSE = 3  # the hardware streams a node that spans fewer than this many words for each of its rows
# Where the parts of a tile's scratch begin.
GRAD_HESS, PACKED, WORDS = 0, TILE + 1, 3 * (TILE + 1)
TILE_SCRATCH = WORDS + RUN * (TILE + 1)
JOINT, BUNDLED = range(2)  # the two sets of cells
COLUMNS = np.arange(DOUBLE)  # of a line of cells


@rule
def _gather(grad_hess: Array, words: Array, stride: int, rows: Array, tile: Array) -> None:
    """Copy what the rows hold side by side, so that each is fetched once and then streams."""
    own_grad_hess, own_words = tile[GRAD_HESS:], tile[WORDS:]
    for at in range(len(rows)):
        row = rows[at]
        own_grad_hess[at] = grad_hess[row]
        if stride == 1:
            own_words[at] = words[row]
        elif stride == 2:
            own_words[lanes(2 * at, 2)] = words[lanes(2 * row, 2)]
        elif stride == 4:
            own_words[lanes(4 * at, 4)] = words[lanes(4 * row, 4)]
        else:
            own_words[lanes(RUN * at, RUN)] = words[lanes(RUN * row, RUN)]


@rule
def pack(state: Record, grad_hess: Array, count: int, packed: Array) -> None:
    """Write what each row adds to a cell."""
    for first in range(0, count, BLOCK):
        g, h = histogram_grad_hess(state, grad_hess[lanes(first, BLOCK)])
        if state.limbs == 1:
            packed[lanes(first, BLOCK)] = g << G_SHIFT | h << COUNT_BITS | 1
        else:
            packed[lanes(2 * first, DOUBLE)] = zipped(g, h << COUNT_BITS | 1)


@rule
def accumulate(
    words: Array,
    stride: int,
    packed: Array,
    start: int,
    stop: int,
    used: int,
    wide: bool,
    cells: Array,
) -> None:
    """Add each row's packed gradient to the cell of each of the bins in its word.

    Where speculation is restricted, as on many cloud machines, a load waits for the address of
    every earlier store. Fetching each row's word a turn early saves a third of the time there.
    """
    word = words[uint64(start * stride)]
    if wide:
        for at in range(start, stop):
            following, pair = words[uint64((at + 1) * stride)], packed[lanes(2 * at, 2)]
            for lane in range(BLOCK):
                if lane >= used:
                    break
                cell = lanes(2 * ((word >> 8 * lane & 255) * BLOCK + lane), 2)
                cells[cell] = cells[cell] + pair
            word = following
    else:
        for at in range(start, stop):
            following, value = words[uint64((at + 1) * stride)], packed[uint64(at)]
            for lane in range(BLOCK):
                if lane >= used:
                    break
                cells[(word >> 8 * lane & 255) * BLOCK + lane] += value
            word = following


@rule
def _store(lines: Array, line: int, first: bool, g: Number, h: Number, count: Number) -> None:
    """Write the sums to one line of a histogram if `first`, or else add them to it."""
    block = lanes(0, BLOCK)
    if not first:
        g, h = g + lines[line, G][block], h + lines[line, H][block]
        count = count + lines[line, COUNT][block]
    lines[line, G][block], lines[line, H][block], lines[line, COUNT][block] = g, h, count


@rule
def flush(cells: Array, wide: bool, first: bool, lines: Array) -> None:
    """Move the running totals of `cells` to `lines`, and clear them for the next tile."""
    words, doubles = repeat(0, BLOCK), repeat(0, DOUBLE)
    for line in range(len(lines)):
        if wide:
            doubles = doubles + cells[lanes(DOUBLE * line, DOUBLE)]
            cells[lanes(DOUBLE * line, DOUBLE)] = 0
            g, words = unzip(doubles)
            h = words >> COUNT_BITS & (1 << 64 - COUNT_BITS) - 1
        else:
            words = words + cells[lanes(BLOCK * line, BLOCK)]
            cells[lanes(BLOCK * line, BLOCK)] = 0
            g, h = words >> G_SHIFT, (words & (1 << G_SHIFT) - 1) >> COUNT_BITS
        _store(lines, line, first, g, h, words & TILE)


@rule
def _unbundle(words: Words, digit: Record, top: int, wide: bool, cells: Array) -> None:
    """Sum a leading digit out of `cells[JOINT]`, and move its totals to `cells[BUNDLED]`.

    The bundled features' cells begin at line `top` of the histogram.
    """
    joint, apart, span = cells[JOINT], cells[BUNDLED], BLOCK << wide
    size, taken = digit.unit * span, 0
    for byte in range(BLOCK):
        taken |= (digit.bundled_features[byte] != VACANT) << byte
    for half in range(0, span, BLOCK):
        chosen = taken >> (COLUMNS[lanes(half, BLOCK)] >> wide + 0) & 1 > 0
        for value in range(digit.radix):
            total = repeat(0, BLOCK)
            for at in range(half, size, span):
                own, rest = lanes(value * size + at, BLOCK), lanes(at, BLOCK)
                sums = joint[own]
                total = total + sums
                if value:
                    joint[own] = select(chosen, 0, sums)
                    joint[rest] = joint[rest] + select(chosen, sums, 0)
            for lane in range(BLOCK):
                bundled = digit.bundled_features[half + lane >> wide]
                if bundled != VACANT:
                    line = words.first_line[bundled // BLOCK] - top + value
                    apart[line * span + (bundled % BLOCK << wide) + (lane & wide)] += total[lane]


@rule
def _flush_word(
    words: Words, word: int, cells: Array, wide: bool, first: bool, histogram: Array
) -> None:
    """Flush the cells of all a word's blocks to `histogram`, which begins at its first line."""
    host = words.first_block[word]
    top, bundled_top = words.first_line[host], words.first_line[host + 1]
    for at in range(words.first_digit[word + 1] - 1, words.first_digit[word] - 1, -1):
        _unbundle(words, words.digits[at], bundled_top, wide, cells)
    for block in range(host, words.first_block[word + 1]):
        low, high, source = words.first_line[block], words.first_line[block + 1], cells[JOINT]
        lines, lowest = histogram[low - top : high - top], words.lowest[block]
        if lowest:
            _store(lines, MISSING, True, repeat(0, BLOCK), repeat(0, BLOCK), repeat(0, BLOCK))
        if block > host:
            source = cells[BUNDLED, (low - bundled_top) * BLOCK << wide :]
        flush(source, wide, first, lines[lowest:])


@routine
def sum_rows(
    state: Record, grad_hess: Array, words: Words, first_word: int, last_word: int, rows: Array,
    tile: Array, cells: Array, histogram: Array,
) -> None:  # fmt: skip
    """Fill `histogram`, which begins at the first line of some words of one run."""
    wide, stride = state.limbs > 1, stride_of(words, first_word // RUN)
    run, count = words.words[first_word // RUN], last_word - first_word
    top, packed = words.first_line[words.first_block[first_word]], tile[PACKED:]
    for start in range(0, max(len(rows), 1), TILE):
        own, upcoming = rows[start : start + TILE], rows[start + TILE : start + 2 * TILE]
        size, own_grad_hess, own_words = len(own), tile[GRAD_HESS:], tile[WORDS:]
        if size and own[-1] - own[0] < size and own[-1] + BLOCK < len(grad_hess):  # no gaps
            own_grad_hess, own_words = grad_hess[own[0] :], run[own[0] * stride :]
        else:
            _gather(grad_hess, run, stride, own, tile)
        pack(state, own_grad_hess, size, packed)
        burst, fetched = STRETCH // count + 1, 0
        if len(upcoming) and (upcoming[-1] - upcoming[0]) * stride < DENSE * TILE:
            upcoming = upcoming[:0]
        for word in range(first_word, last_word):
            source = own_words[word % RUN :]
            used = words.last_lanes if word == len(words.first_block) - 2 else BLOCK
            for at in range(0, size, STRETCH):
                for row in upcoming[fetched : fetched + burst]:
                    prefetch(run, row * stride)
                    prefetch(grad_hess, row)
                fetched, stop = fetched + burst, min(at + STRETCH, size)
                if used >= BLOCK - 1:  # a constant spares the usual case its tests
                    accumulate(source, stride, packed, at, stop, BLOCK, wide, cells[JOINT])
                else:
                    accumulate(source, stride, packed, at, stop, used, wide, cells[JOINT])
            lines = histogram[words.first_line[words.first_block[word]] - top :]
            _flush_word(words, word, cells, wide, start == 0, lines)
