"""A line search's passes. `tree` is the one STATE of the tree whose leaves they count."""

import functools
from collections.abc import Callable
from typing import Any

from numpy import int64, uint64

from gbdt_kernels.cpu.compiler import routine
from gbdt_kernels.cpu.jobs import Call, bound
from gbdt_kernels.cpu.simd import lanes
from gbdt_kernels.cpu.thread_pool import ROWS_PER_PART, bind, in_parallel, parts_for, span_of_part
from gbdt_kernels.rules.draws import DRAWS, is_sampled
from gbdt_kernels.rules.leaf_reductions import (
    Pass,
    Search,
    Tally,
    begins_with,
    choose_digit,
    first_counter,
    move_leaf,
    next_digit,
    weight_wanted,
)
from gbdt_kernels.rules.primitives import Array, cast, named_after
from gbdt_kernels.rules.records import BLOCK, ROW_PADDING, Rows


def _on_vectors(reduction: Callable[..., Any]) -> Callable[..., None]:
    def count_part(
        part: int, parts: int, rows: Rows, now: Pass, tally: Tally, seed: int, scratch: Array
    ) -> None:
        cells = scratch[part, 0]
        amounts = scratch[part, 1]
        extras = scratch[part, 2]
        sums = tally.counters[part]
        start, stop = span_of_part(now.rows, part, parts, ROW_PADDING)
        for first in range(start, stop, ROW_PADDING):
            found = tally.leaves[first:]
            for at in range(ROW_PADDING):
                cells[at] = tally.own[uint64(found[at])]
            for at in range(0, ROW_PADDING, BLOCK):
                here = lanes(at, BLOCK)
                cell, amounts[here], extras[here] = reduction(
                    rows, lanes(first + at, BLOCK), now, tally, cells[here]
                )
                cells[here] = cell + first_counter(tally.digit_bits, cast(found[here], int64))
            if now.sample_below < DRAWS:
                for at in range(ROW_PADDING):
                    used = is_sampled(seed, now.sample_below, now.sampling_group_ids, first + at)
                    amounts[at], extras[at] = amounts[at] * used, extras[at] * used
            for at in range(min(ROW_PADDING, stop - first)):
                cell = cells[at]
                sums[uint64(cell)] += amounts[at]
                sums[uint64(cell + 1)] += extras[at]

    return routine(named_after(reduction, count_part))


@routine
def _count_next_digits(
    part: int, parts: int, rows: Rows, now: Pass, tally: Tally, seed: int, scratch: Array
) -> None:
    """First list the rows that count, which takes no branch."""
    listed, sums = scratch[part, 0], tally.counters[part]
    start, stop = span_of_part(now.rows, part, parts, ROW_PADDING)
    for first in range(start, stop, ROW_PADDING):
        count = 0
        for row in range(uint64(first), uint64(min(first + ROW_PADDING, stop))):
            listed[uint64(count)] = row
            count += begins_with(tally, row, now, tally.own[uint64(tally.leaves[row])])
        for at in range(count):
            row = listed[at]
            leaf = tally.leaves[row]
            digit, amount, _ = next_digit(rows, row, now, tally, tally.own[leaf])
            used = is_sampled(seed, now.sample_below, now.sampling_group_ids, row)
            sums[first_counter(tally.digit_bits, leaf) + digit] += amount * used


@functools.cache
def reduce_by_leaf(reduction: Callable[..., Any]) -> Callable[..., Call]:
    """A kernel that applies a leaf reduction. `scratch` is int64 [thread, 3, ROW_PADDING]."""
    count_part = _count_next_digits if reduction is next_digit else _on_vectors(reduction)

    def count(
        thread_pool: Array, rows: Rows, now: Pass, tally: Tally, tree: Array, scratch: Array
    ) -> None:
        if not tally.is_needed[0]:
            return
        parts = parts_for(thread_pool, now.rows, ROWS_PER_PART)
        in_parallel(thread_pool, parts, bind(count_part, (rows, now, tally, tree[0].seed, scratch)))
        for part in range(1, parts):
            total, own = tally.counters[0], tally.counters[part]
            for cell in range(first_counter(tally.digit_bits, tree[0].splits + 1)):
                total[cell], own[cell] = total[cell] + own[cell], 0

    return bound(named_after(reduction, count))


@bound
def choose_digits(
    thread_pool: Array, now: Pass, tally: Tally, search: Search, tree: Array, found: Array
) -> None:
    """Find the next digit of each leaf's quantile."""
    for leaf in range(tree[0].splits + 1):
        own, total = tally.counters[0, first_counter(tally.digit_bits, leaf) :], 0
        for digit in range(1 << tally.digit_bits):
            total += own[digit]
        wanted = weight_wanted(now, tally, search, leaf, total)
        choose_digit(now, tally, search, leaf, 0, wanted, found)
        for digit in range(1 << tally.digit_bits):
            own[digit] = 0


@bound
def move_leaves(
    thread_pool: Array, rows: Rows, now: Pass, tally: Tally, search: Search, tree: Array,
    found: Array, steps_left: Array,
) -> None:  # fmt: skip
    """Take one of Newton's steps in every leaf, unless all have settled."""
    if search.steps_left[0]:
        have_settled = True
        for leaf in range(tree[0].splits + 1):
            have_settled &= move_leaf(rows, now, tally, search, leaf, found)
        search.steps_left[0] = steps_left[0] = 0 if have_settled else search.steps_left[0] - 1
