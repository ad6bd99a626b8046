"""Which way a binned row goes."""

from numpy import uint8

from gbdt_kernels.rules.primitives import Array, Number, Record, cast, rule


@rule
def above(bins: Number, last: int, missing_right: int) -> Number:
    """Whether bins go right of a threshold whose `last` bin goes left.

    Missing is bin 0, so taking 1 from a byte wraps it round to the far right.
    """
    return cast((bins - missing_right) & 255, uint8) > cast(last - missing_right, uint8)


@rule
def above_threshold(split: Record, bins: Number) -> Number:
    return above(bins, split.bin, split.missing_right)


@rule
def goes_right(split: Record, bin_: int) -> bool:
    """Whether a bin goes right at a split of either kind."""
    if split.categorical:
        return split.categories[bin_ >> 3] >> (bin_ & 7) & 1 == 0
    return above_threshold(split, bin_)


@rule
def find_leaf(splits: Array, first: int, count: int, X_binned: Array, row: int) -> int:
    """Walk one row down the tree of `count` splits that starts at `first`."""
    at = 0 if count else ~0
    while at >= 0:
        split = splits[first + at]
        at = split.right if goes_right(split, X_binned[split.feature, row]) else split.left
    return ~at
