"""Adding up a line search's counters, leaf by leaf."""

import functools
from collections.abc import Callable
from typing import Any

from numpy import int64, uint64

from gbdt_kernels.cpu.compiler import kernel, routine
from gbdt_kernels.cpu.simd import count_true, lanes
from gbdt_kernels.cpu.thread_pool import ROWS_PER_PART, bind, in_parallel, parts_for, span_of_part
from gbdt_kernels.rules.draws import DRAWS, is_sampled
from gbdt_kernels.rules.leaf_reductions import COUNTERS, Pass
from gbdt_kernels.rules.primitives import Array, cast, named_after
from gbdt_kernels.rules.records import BLOCK, ROW_PADDING, Rows


@functools.cache
def reduce_by_leaf(reduction: Callable[..., Any]) -> Callable[..., None]:
    """A kernel that applies a leaf reduction. `counters` is [thread, leaf * COUNTERS]."""

    def count_part(
        part: int, parts: int, rows: Rows, now: Pass, leaves: Array, own: Array, scratch: Array,
        counters: Array,
    ) -> None:  # fmt: skip
        cells = scratch[part, 0]
        amounts = scratch[part, 1]
        extras = scratch[part, 2]
        sums = counters[part]
        start, stop = span_of_part(now.rows, part, parts, ROW_PADDING)
        for first in range(start, stop, ROW_PADDING):
            found = leaves[first:]
            for at in range(ROW_PADDING):
                cells[at] = own[found[at]]
            for at in range(0, ROW_PADDING, BLOCK):
                here = lanes(at, BLOCK)
                cell, amounts[here], extras[here] = reduction(
                    rows, lanes(first + at, BLOCK), now, cells[here]
                )
                cells[here] = cell + cast(found[here], int64) * COUNTERS
            if now.sample_below < DRAWS or stop - first < ROW_PADDING:
                for at in range(ROW_PADDING):
                    used = is_sampled(
                        now.seed, now.sample_below, now.sampling_group_ids, first + at
                    )
                    used &= first + at < stop
                    amounts[at], extras[at] = amounts[at] * used, extras[at] * used
            for at in range(0, ROW_PADDING, BLOCK):
                here = lanes(at, BLOCK)
                if count_true(amounts[here] | extras[here] == 0) == BLOCK:
                    continue
                cell = cells[here]  # early, so that no load waits for a store
                for lane in range(BLOCK):
                    sums[uint64(cell[lane])] += amounts[at + lane]
                    sums[uint64(cell[lane] + 1)] += extras[at + lane]

    def count(
        thread_pool: Array,
        rows: Rows,
        now: Pass,
        leaves: Array,
        own: Array,
        scratch: Array,
        counters: Array,
    ) -> None:
        job = bind(count_part, (rows, now, leaves, own, scratch, counters))
        in_parallel(thread_pool, parts_for(thread_pool, now.rows, ROWS_PER_PART), job)

    routine(named_after(reduction, count_part))
    return kernel(named_after(reduction, count))
