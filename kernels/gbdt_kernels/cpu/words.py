"""The row-major copy of the bins that histograms read: a word a row for each block of features.

Where that block leaves room in its bytes, the features of the following blocks are *bundled* in:
a byte holds several bins, as the digits of one number. One addition then counts a row in them all,
and the joint histogram is taken apart afterwards.
"""

from typing import NamedTuple

import numpy as np
from numpy import int64

from gbdt_kernels.cpu.compiler import kernel, routine
from gbdt_kernels.cpu.simd import CACHE_LINE, aligned_zeros, lanes, repeat
from gbdt_kernels.cpu.thread_pool import bind, in_parallel, parts_for, span_of_part
from gbdt_kernels.rules.primitives import Array, Number, cast, rule
from gbdt_kernels.rules.records import BINS, BLOCK, Layout, record_type

RUN = CACHE_LINE // BLOCK  # words that share a cache line, and so are summed together
MAX_BLOCKS = 8  # in a word, as a byte holds 8 flags
MAX_WORD_LINES = 2 * BINS  # a bundled feature has fewer bins than its host, so 17 at the most
WIDTH = 64  # rows that are packed at once
WORDS_PER_PART = 20_000
VACANT = -1

# One digit of some of a word's bytes. It counts in `unit`s, and has `radix` values.
# `bundled_features` has the position of the feature in each byte, or VACANT.
DIGIT = record_type(unit="i4", radix="i4", bundled_features=("i4", BLOCK))
Digit = tuple[int, int, list[int]]


class Words(NamedTuple):
    """The packed bins, and which blocks and bundled features each word holds."""

    words: Array  # int64 [run, row * stride + word in the run]; see `stride_of`
    first_block: Array  # int32 by word, and one past the last
    first_digit: Array  # likewise
    digits: Array  # DIGIT, by rising unit in each byte
    first_line: Array  # as in `Layout`
    lowest: Array  # int32 by block: the bin that 0 stands for; 1 if it has no missing value
    last_lanes: int  # that the last word uses
    # int32 [2, word], never rising: the largest node that searches a word by its rows; and the
    # largest that does so although its histogram must be built for its sibling.
    most_rows: Array


def word_memory(blocks: int, rows: int) -> np.ndarray:
    """Room for `Words.words`, even if no feature is bundled."""
    return aligned_zeros(
        (-(-blocks // RUN), rows * min(RUN, 1 << (blocks - 1).bit_length())), np.int64
    )


@rule
def stride_of(words: Words, run: int) -> int:
    """The words that a row takes in one run: a power of two, so it is in one cache line."""
    stride = 1
    while stride < min(RUN, len(words.first_block) - 1 - run * RUN):
        stride *= 2
    return stride


def arrange(layout: Layout, count: int, complete: np.ndarray, memory: np.ndarray) -> Words:
    """Plan the words of `count` features. `complete` says which features have no missing value."""
    lowest = complete[layout.features].reshape(-1, BLOCK).all(axis=1).astype(np.int32)
    radices = (layout.bins - lowest.repeat(BLOCK))[:count].tolist()
    first_block, first_digit, digits = [0], [0], []
    while (host := first_block[-1] * BLOCK) < count:
        own, stop = _bundle(radices, host, min(host + MAX_BLOCKS * BLOCK, count))
        while stop < count and stop % BLOCK:  # a block moves in whole, or not at all
            own, stop = _bundle(radices, host, stop - stop % BLOCK)
        digits += own
        first_block.append(-(-stop // BLOCK))
        first_digit.append(len(digits))
    return Words(
        memory, np.array(first_block, np.int32), np.array(first_digit, np.int32),
        np.array(digits, DIGIT), layout.first_line, lowest, count - first_block[-2] * BLOCK,
        np.zeros((2, len(first_block) - 1), np.int32),
    )  # fmt: skip


def _bundle(radices: list[int], host: int, limit: int) -> tuple[list[Digit], int]:
    """Digits for the positions that follow the block at `host`, and the first that has none.

    Bytes that are about equally full share a digit, since taking one apart costs the same for all.
    """
    filled = radices[host : host + BLOCK]
    digits: list[Digit] = []
    position = host + len(filled)
    while position < limit:
        radix, least = max(radices[position : min(position + BLOCK, limit)]), min(filled)
        most = min(least + least // 4, BINS // radix)
        chosen = [byte for byte in range(BLOCK) if filled[byte] <= most][: limit - position]
        if not chosen:
            break
        unit, bundled_features = max(filled[byte] for byte in chosen), [VACANT] * BLOCK
        for byte in chosen:
            filled[byte], bundled_features[byte], position = unit * radix, position, position + 1
        digits.append((unit, radix, bundled_features))
    return digits, position


@rule
def _values(X_binned: Array, features: Array, words: Words, position: int, first: int) -> Number:
    """The bins of WIDTH rows of one feature, counted from its block's lowest."""
    return X_binned[features[position]][lanes(first, WIDTH)] - words.lowest[position // BLOCK]


@routine
def _pack_part(part: int, parts: int, X_binned: Array, features: Array, words: Words) -> None:
    """Pack the words of one part's rows."""
    start, stop = span_of_part(X_binned.shape[1], part, parts, WIDTH)
    count = len(words.first_block) - 1
    for run in range(0, count, RUN):
        own, stride = words.words[run // RUN], stride_of(words, run // RUN)
        for first in range(start, stop, WIDTH):
            for word in range(run, min(run + RUN, count)):
                packed, host = repeat(0, WIDTH), words.first_block[word] * BLOCK
                for byte in range(BLOCK):
                    value = _values(X_binned, features, words, host + byte, first)
                    for at in range(words.first_digit[word], words.first_digit[word + 1]):
                        unit = words.digits[at].unit
                        bundled = words.digits[at].bundled_features[byte]
                        if bundled != VACANT:
                            bins = _values(X_binned, features, words, bundled, first)
                            value = value + bins * unit
                    packed = packed | cast(value, int64) << 8 * byte
                for row in range(WIDTH):
                    own[(first + row) * stride + word - run] = packed[row]


@kernel
def pack_words(thread_pool: Array, X_binned: Array, features: Array, words: Words) -> None:
    """Fill `words.words` from the bins, as `arrange` planned."""
    parts = parts_for(thread_pool, words.words.size, WORDS_PER_PART)
    in_parallel(thread_pool, parts, bind(_pack_part, (X_binned, features, words)))
