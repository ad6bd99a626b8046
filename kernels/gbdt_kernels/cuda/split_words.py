"""A split as one word, which a thread fetches in one load as it walks down a tree.

From its low end, the word has a byte each for `missing_right` and `bin`, and two bytes each for
`feature`, `left` and `right`. Its low half is the *test*.
"""

from numpy import int32, int64

from gbdt_kernels.cuda.instructions import halves, pick_bytes
from gbdt_kernels.rules.primitives import Array, Record, cast, rule, select
from gbdt_kernels.rules.routing import above, goes_right

UNPACKED = 255  # in place of a bin, for a split that must be read whole


@rule
def split_word(split: Record) -> int:
    children = split.right << 16 | split.left & 0xFFFF
    test = cast(select(split.categorical > 0, UNPACKED, split.bin), int64) << 8
    return children << 32 | test | split.feature << 16 | cast(split.missing_right, int64)


@rule
def next_node(splits: Array, split: int, test: int, children: int, bin_: int) -> int:
    last = pick_bytes(test, 0, 0x4441)
    right = above(bin_, last, test)
    if last == UNPACKED:
        right = goes_right(splits[split], bin_)
    return pick_bytes(children, 0, select(right, 0xBB32, 0x9910))  # from 8 up, a byte's sign


@rule
def walk_words(splits: Array, words: Array, first: int, X_binned: Array, row: int) -> int:
    """As `find_leaf`, for a tree that has some splits."""
    at = cast(0, int32)
    while at >= 0:
        test, children = halves(words[first + at])
        at = next_node(splits, first + at, test, children, X_binned[test >> 16, row])
    return ~cast(at, int64)
