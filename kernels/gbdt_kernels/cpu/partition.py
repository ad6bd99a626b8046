"""Dividing a node's rows between its children. Rows stay in order, so later reads stream."""

from gbdt_kernels.cpu.compiler import routine
from gbdt_kernels.cpu.simd import count_true, lanes, store_chosen
from gbdt_kernels.cpu.thread_pool import ROWS_PER_PART, bind, in_parallel, parts_for, span_of_part
from gbdt_kernels.cpu.workspace import RowSpace
from gbdt_kernels.rules.planner import is_searched, place_children, samples_rows
from gbdt_kernels.rules.primitives import Array, Record, rule
from gbdt_kernels.rules.records import BINS, Tree
from gbdt_kernels.rules.routing import above_threshold, goes_right

WIDTH = 16


@rule
def _copy(source: Array, target: Array) -> None:
    whole = len(source) // WIDTH * WIDTH
    for first in range(0, whole, WIDTH):
        target[lanes(first, WIDTH)] = source[lanes(first, WIDTH)]
    for at in range(whole, len(source)):
        target[at] = source[at]


@routine
def _sort_flagged(part: int, parts: int, rows: Array, space: RowSpace) -> None:
    """Take one part's rows apart by their flags, which are 0 for left."""
    start, stop = span_of_part(len(rows), part, parts, WIDTH)
    own, flags = rows[start:stop], space.flags[start:stop]
    # The first part's left rows are already in their place.
    left_rows, right_rows = space.spill[0, start:] if part else rows, space.spill[1, start:]
    left, whole = 0, len(own) // WIDTH * WIDTH
    for at in range(0, whole, WIDTH):
        some, right = own[lanes(at, WIDTH)], flags[lanes(at, WIDTH)]
        store_chosen(left_rows, left, some, right == 0)
        store_chosen(right_rows, at - left, some, right > 0)
        left += count_true(right == 0)
    for at in range(whole, len(own)):
        left_rows[left] = right_rows[at - left] = own[at]
        left += flags[at] == 0
    space.lefts[part, 0] = left


@routine
def _merge_part(part: int, parts: int, rows: Array, spill: Array, lefts: Array) -> None:
    """Copy one part's left and right rows from `spill` to their final places."""
    start, stop = span_of_part(len(rows), part, parts, WIDTH)
    before = total = 0
    for other in range(parts):
        before += lefts[other, 0] if other < part else 0
        total += lefts[other, 0]
    if part:
        _copy(spill[0, start : start + lefts[part, 0]], rows[before:])
    _copy(spill[1, start : stop - lefts[part, 0]], rows[total + start - before :])


@routine
def _merge(thread_pool: Array, parts: int, rows: Array, space: RowSpace) -> int:
    """Put the parts' left rows before their right ones, and count the left."""
    in_parallel(thread_pool, parts, bind(_merge_part, (rows, space.spill, space.lefts)))
    total = 0
    for part in range(parts):
        total += space.lefts[part, 0]
    return total


@routine
def _split_part(
    part: int, parts: int, split: Record, column: Array, rows: Array, space: RowSpace
) -> None:
    """Flag each of one part's rows by its side of the split, and take them apart."""
    start, stop = span_of_part(len(rows), part, parts, WIDTH)
    own, flags = rows[start:stop], space.flags[start:stop]
    if split.categorical:
        for at in range(len(own)):
            flags[at] = space.sides[column[own[at]]]
    else:
        for at in range(len(own)):
            flags[at] = column[own[at]]
        for at in range(len(own)):  # apart from the fetching, so that it is done in vectors
            flags[at] = above_threshold(split, flags[at])
    _sort_flagged(part, parts, rows, space)


@rule
def partition(thread_pool: Array, tree: Tree, parent: int, column: Array, space: RowSpace) -> None:
    """Put the rows that go left first. `column` is that of the node's split."""
    node, split = tree.nodes[parent], tree.found[parent]
    rows = space.order[node.start : node.start + node.held]
    for bin_ in range(BINS if split.categorical else 0):
        space.sides[bin_] = goes_right(split, bin_)
    parts = parts_for(thread_pool, len(rows), ROWS_PER_PART)
    in_parallel(thread_pool, parts, bind(_split_part, (split, column, rows, space)))
    place_children(tree, parent, _merge(thread_pool, parts, rows, space))


@routine
def _sample_part(part: int, parts: int, tree: Tree, searched: Array, space: RowSpace) -> None:
    """List one part's rows, and take apart those that are in the tree's sample."""
    start, stop = span_of_part(len(space.order), part, parts, WIDTH)
    own, flags = space.order[start:stop], space.flags[start:stop]
    for at in range(len(own)):
        own[at] = start + at
    if samples_rows(tree.settings[0]):
        words = searched[start:stop]
        for at in range(len(own)):
            flags[at] = not is_searched(tree, words[at], start + at)
        _sort_flagged(part, parts, space.order, space)


@rule
def sample_rows(thread_pool: Array, tree: Tree, searched: Array, space: RowSpace) -> int:
    """List first the rows that a tree's search takes, and return how many there are."""
    parts, count = parts_for(thread_pool, len(space.order), ROWS_PER_PART), len(space.order)
    in_parallel(thread_pool, parts, bind(_sample_part, (tree, searched, space)))
    if samples_rows(tree.settings[0]):
        count = _merge(thread_pool, parts, space.order, space)
    return count
