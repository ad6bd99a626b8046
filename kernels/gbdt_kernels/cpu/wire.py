"""Histograms in fewer bytes, for a network. This runs on the host for both devices.

Each sum of a line goes as its eight differences from the line before, in the narrowest integers
that hold them. `words` is one buffer, seen as int8, int16, int32 and int64.
"""

from numpy import int8, int16, int32, int64

from gbdt_kernels.cpu.compiler import kernel
from gbdt_kernels.cpu.simd import count_true, lanes, repeat
from gbdt_kernels.rules.primitives import Array, Number, cast, rule
from gbdt_kernels.rules.records import BLOCK

Views = tuple[Array, ...]


@rule
def _write(values: Number, words: Views, at: int) -> int:
    """Return the bytes of a value, which are also the 64-bit words of all eight."""
    size = max(values, -1 - values)
    if count_true(size >> 7 > 0) == 0:
        words[0][lanes(8 * at, BLOCK)] = cast(values, int8)
        return 1
    if count_true(size >> 15 > 0) == 0:
        words[1][lanes(4 * at, BLOCK)] = cast(values, int16)
        return 2
    if count_true(size >> 31 > 0) == 0:
        words[2][lanes(2 * at, BLOCK)] = cast(values, int32)
        return 4
    words[3][lanes(at, BLOCK)] = values
    return 8


@rule
def _read(words: Views, at: int, width: int) -> Number:
    if width == 1:
        return cast(words[0][lanes(8 * at, BLOCK)], int64)
    if width == 2:
        return cast(words[1][lanes(4 * at, BLOCK)], int64)
    if width == 4:
        return cast(words[2][lanes(2 * at, BLOCK)], int64)
    return words[3][lanes(at, BLOCK)]


@kernel
def pack(lines: Array, widths: Array, words: Views) -> int:
    """Write `lines` [line, sum, lane] and their `widths` [sum, line]. Return the words used."""
    at = 0
    for which in range(3):
        before = repeat(0, BLOCK)
        for line in range(len(lines)):
            values = lines[line, which][lanes(0, BLOCK)]
            widths[which, line] = width = _write(values - before, words, at)
            before, at = values, at + width
    return at


@kernel
def add_packed(widths: Array, words: Views, lines: Array) -> None:
    at = 0
    for which in range(3):
        values = repeat(0, BLOCK)
        for line in range(len(lines)):
            values = values + _read(words, at, widths[which, line])
            lines[line, which][lanes(0, BLOCK)] = lines[line, which][lanes(0, BLOCK)] + values
            at += widths[which, line]
