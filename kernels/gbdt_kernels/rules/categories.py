"""Splitting a set of categories: sort them by mean gradient, and cut near either end.

`cells` is int64 [G, H or COUNT, bin] for one feature of one node. Missing is a category too.
"""

from numpy import float32, int32

from gbdt_kernels.rules.gain import ZERO, open_search, split_gain, split_key
from gbdt_kernels.rules.primitives import Array, Record, cast, rule, view
from gbdt_kernels.rules.random_splits import drawn_cut
from gbdt_kernels.rules.records import BINS, COUNT, G, H, Tree

ONE_AGAINST_REST = 4  # with at most this many bins, each is tried alone, without smoothing
MAX_CHOSEN = 32  # more categories on the chosen side would mostly fit noise
LEFT_OUT = (1 << 31) - 1


@rule
def sort_key(tree: Tree, cells: Array, bin_: int, bins: int) -> int:
    """The key by which a bin is sorted: its smoothed mean gradient, as a distinct int32.

    A bin with too few rows to judge gets LEFT_OUT.
    """
    if bins <= ONE_AGAINST_REST:
        return -bin_  # the rarest first: in a tie, unseen values follow the commoner side
    if cells[COUNT, bin_] < tree.settings[0].category_rows:
        return LEFT_OUT
    hessian = cast(cells[H, bin_], float32) + tree.state[0].category_smoothing
    bits = view(cast(cells[G, bin_], float32) / hessian, int32)
    ordered = bits ^ (bits >> 31 & LEFT_OUT)  # integers now compare as the floats do
    return ordered & -BINS | bin_


@rule
def _drawn_category(node: Record, feature: int, bins: int, cells: Array) -> int:
    """One of the bins that hold some of the node's rows."""
    occupied = 0
    for bin_ in range(bins):
        occupied += cells[COUNT, bin_] > 0
    bin_, skipped = -1, drawn_cut(node.path, feature, occupied)
    while skipped >= 0:
        bin_ += 1
        skipped -= cells[COUNT, bin_] > 0
    return bin_


@rule
def search_categories(
    tree: Tree, node: Record, feature: int, bins: int, cells: Array, order: Array, kept: int,
    best: Record,
) -> None:  # fmt: skip
    """Improve `best` with the best set of one feature's categories.

    `order[:kept]` are the bins that are not left out, by rising sort key. A random split tries
    one category alone, or else one number of them from either end.
    """
    total_g = total_h = 0
    for bin_ in range(bins):
        total_g, total_h = total_g + cells[G, bin_], total_h + cells[H, bin_]
    alone = bins <= ONE_AGAINST_REST
    penalty = ZERO if alone else tree.state[0].category_l2
    search = open_search(tree, node, total_g, total_h, penalty)
    step = 1 if alone else tree.settings[0].category_step
    longest = 1 if alone else min(MAX_CHOSEN, (kept + 1) // 2)
    shortest, only = 1, -1
    if tree.settings[0].random_splits:
        if alone:
            only = _drawn_category(node, feature, bins, cells)
        elif kept:
            shortest = longest = 1 + drawn_cut(node.path, feature, longest)

    # A run takes categories from one place in the order, a growing set of them to the left.
    first = last = -1
    for run in range(kept if alone else 2):
        start, stride = (run, 1) if alone or run == 0 else (kept - 1, -1)
        g = h = count = tried = 0
        for at in range(start, start + stride * longest, stride):
            bin_ = order[at]
            g, h, count = g + cells[G, bin_], h + cells[H, bin_], count + cells[COUNT, bin_]
            if abs(at - start) + 1 < shortest or 0 <= only != bin_:
                continue
            if count < search.min_rows or min(count - tried, search.count - count) < step:
                continue
            tried = count
            key = split_key(split_gain(search, g, h, count, ZERO), feature, 0, 0)
            if key > best.key:
                best.key, best.left_g, best.left_h, best.left_count = key, g, h, count
                first, last = min(start, at), max(start, at)
    if first < 0:
        return
    best.g, best.h, best.categorical = total_g, total_h, True
    for byte in range(BINS // 8):
        best.categories[byte] = 0
    for at in range(first, last + 1):
        best.categories[order[at] >> 3] |= 1 << (order[at] & 7)
