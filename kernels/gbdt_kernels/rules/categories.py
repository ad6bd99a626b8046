"""Splitting a set of categories: sort them by mean gradient, and cut near either end.

Missing is a category too.
"""

from typing import NamedTuple

from numpy import float32, int32

from gbdt_kernels.rules.gain import ZERO, Search, open_search, split_gain, split_key
from gbdt_kernels.rules.primitives import Array, Record, cast, rule, view
from gbdt_kernels.rules.random_splits import drawn_cut
from gbdt_kernels.rules.records import BINS, COUNT, G, H, Tree

ONE_AGAINST_REST = 4  # with at most this many bins, each is tried alone, without smoothing
MAX_CHOSEN = 32  # more categories on the chosen side would mostly fit noise
LEFT_OUT = (1 << 31) - 1


class Cuts(NamedTuple):
    """Which sets of one feature's categories a node tries."""

    search: Search
    alone: bool  # each category is a set; otherwise a set is some from one end of the order
    shortest: int
    longest: int
    step: int  # the fewest rows from one set to the next, and from a set to all
    only: int  # the one category to try alone, or -1


@rule
def sort_key(tree: Tree, g: int, h: int, count: int, bin_: int, bins: int) -> int:
    """The key by which a bin is sorted: its smoothed mean gradient, with the bin as its low byte.

    A bin with too few rows to judge gets LEFT_OUT.
    """
    if bins <= ONE_AGAINST_REST:
        return -bin_ * BINS | bin_  # the rarest first: in a tie, unseen values follow the commoner
    if count < tree.settings[0].category_rows:
        return LEFT_OUT
    hessian = cast(h, float32) + tree.state[0].category_smoothing
    bits = view(cast(g, float32) / hessian, int32)
    ordered = bits ^ (bits >> 31 & LEFT_OUT)  # integers now compare as the floats do
    return ordered & -BINS | bin_


@rule
def _drawn_category(node: Record, feature: int, bins: int, counts: Array) -> int:
    """One of the bins that hold some of the node's rows."""
    occupied = 0
    for bin_ in range(bins):
        occupied += counts[bin_] > 0
    bin_, skipped = -1, drawn_cut(node.path, feature, occupied)
    while skipped >= 0:
        bin_ += 1
        skipped -= counts[bin_] > 0
    return bin_


@rule
def open_cuts(
    tree: Tree, node: Record, feature: int, bins: int, counts: Array, kept: int, g: int, h: int
) -> Cuts:
    """Begin on a feature with the sums `g` and `h`, of whose bins `kept` are not left out.

    A random split tries one category alone, or else one number of them from either end.
    """
    alone = bins <= ONE_AGAINST_REST
    search = open_search(tree, node, g, h, ZERO if alone else tree.state[0].category_l2)
    step = 1 if alone else tree.settings[0].category_step
    longest = 1 if alone else min(MAX_CHOSEN, (kept + 1) // 2)
    shortest, only = 1, -1
    if tree.settings[0].random_splits:
        if alone:
            only = _drawn_category(node, feature, bins, counts)
        elif kept:
            shortest = longest = 1 + drawn_cut(node.path, feature, longest)
    return Cuts(search, alone, shortest, longest, step, only)


@rule
def is_tried(cuts: Cuts, length: int, bin_: int, count: int, tried: int) -> bool:
    """Whether to try a set that ends in `bin_` and has `count` rows, after one of `tried` rows."""
    is_drawn = (length >= cuts.shortest) & ((cuts.only < 0) | (cuts.only == bin_))
    is_apart = (count - tried >= cuts.step) & (count <= cuts.search.count - cuts.step)
    return is_drawn & is_apart & (count >= cuts.search.min_rows)


@rule
def search_categories(
    tree: Tree, node: Record, feature: int, bins: int, cells: Array, order: Array, kept: int,
    best: Record,
) -> None:  # fmt: skip
    """Improve `best` with the best set of one feature's categories.

    `cells` is int64 [G, H or COUNT, bin], and `order[:kept]` are the bins that are not left out, by
    rising sort key.
    """
    total_g = total_h = 0
    for bin_ in range(bins):
        total_g, total_h = total_g + cells[G, bin_], total_h + cells[H, bin_]
    cuts = open_cuts(tree, node, feature, bins, cells[COUNT], kept, total_g, total_h)

    # A run takes categories from one place in the order, a growing set of them to the left.
    first = last = -1
    for run in range(kept if cuts.alone else 2):
        start, stride = (run, 1) if cuts.alone or run == 0 else (kept - 1, -1)
        g = h = count = tried = 0
        for at in range(start, start + stride * cuts.longest, stride):
            bin_ = order[at]
            g, h, count = g + cells[G, bin_], h + cells[H, bin_], count + cells[COUNT, bin_]
            if not is_tried(cuts, abs(at - start) + 1, bin_, count, tried):
                continue
            tried = count
            key = split_key(split_gain(cuts.search, g, h, count, ZERO), feature, 0, 0)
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
