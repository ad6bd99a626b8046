"""A line search's passes. `tree` is the one STATE of the tree whose leaves they count."""

from collections.abc import Callable
from typing import Any

from numpy import int32

from gbdt_kernels.cuda.buffers import atomic_add, compare_and_swap, shared_array
from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import WARP
from gbdt_kernels.cuda.threads import ALL_LANES, steps
from gbdt_kernels.cuda.wide_sums import add_wide, clear_wide, flush_wide
from gbdt_kernels.rules.draws import is_sampled
from gbdt_kernels.rules.leaf_reductions import (
    Pass,
    Search,
    Tally,
    choose_digit,
    first_counter,
    move_leaf,
    weight_wanted,
)
from gbdt_kernels.rules.primitives import Array, named_after, rule, select
from gbdt_kernels.rules.records import Rows

SLOTS = 2048  # counters that a block keeps in shared memory


@rule
def _add(owners: Array, sums: Array, counters: Array, cell: int, amount: int) -> None:
    """The first counter to ask for a slot gets it, and the busiest ones are likely to be first."""
    slot = cell & SLOTS - 1
    owner = compare_and_swap(owners, slot, 0, cell + 1)
    if owner == 0 or owner == cell + 1:
        add_wide(sums, slot, amount)
    else:
        atomic_add(counters, cell, amount)


def reduce_by_leaf(reduction: Callable[..., Any]) -> Callable[..., None]:
    """A kernel that applies a rule of `leaf_reductions`."""

    def count(rows: Rows, now: Pass, tally: Tally, tree: Array) -> None:
        owners, sums = shared_array(SLOTS, int32), shared_array((2, SLOTS), int32)
        counters, seed = tally.counters[0], tree[0].seed
        if not tally.is_needed[0]:
            return
        for slot in steps(cuda.threadIdx.x, SLOTS, cuda.blockDim.x):
            owners[slot] = 0
            clear_wide(sums, slot)
        cuda.syncthreads()
        for row in steps(cuda.grid(1), now.rows, cuda.gridsize(1)):
            leaf = tally.leaves[row]
            counter, amount, extra = reduction(rows, row, now, tally, tally.own[leaf])
            if amount | extra and is_sampled(seed, now.sample_below, now.sampling_group_ids, row):
                cell = first_counter(tally.digit_bits, leaf) + counter
                _add(owners, sums, counters, cell, amount)
                if extra:
                    _add(owners, sums, counters, cell + 1, extra)
        cuda.syncthreads()
        for slot in steps(cuda.threadIdx.x, SLOTS, cuda.blockDim.x):
            flush_wide(sums, slot, counters, owners[slot] - 1)

    return named_after(reduction, count)


def choose_digits(now: Pass, tally: Tally, search: Search, tree: Array, found: Array) -> None:
    """Find the next digit of each leaf's quantile. A warp takes a leaf, and a lane some digits."""
    counters, lane = tally.counters[0], cuda.laneid
    start, stop = lane << tally.digit_bits >> 5, lane + 1 << tally.digit_bits >> 5
    for leaf in steps(cuda.grid(1) >> 5, tree[0].splits + 1, cuda.gridsize(1) >> 5):
        first, own = first_counter(tally.digit_bits, leaf), 0
        for digit in range(start, stop):
            own += counters[first + digit]
        reached = own
        for level in range(5):
            below = cuda.shfl_up_sync(ALL_LANES, reached, 1 << level)
            reached += select(lane >= 1 << level, below, 0)
        total = cuda.shfl_sync(ALL_LANES, reached, WARP - 1)
        wanted, passed = weight_wanted(now, tally, search, leaf, total), reached - own
        cuda.syncwarp()
        if passed < wanted <= reached or wanted == lane == 0:
            choose_digit(now, tally, search, leaf, start, wanted - passed, found)
        cuda.syncwarp()
        for digit in steps(lane, 1 << tally.digit_bits, WARP):
            counters[first + digit] = 0


def move_leaves(
    rows: Rows, now: Pass, tally: Tally, search: Search, tree: Array, found: Array,
    steps_left: Array,
) -> None:  # fmt: skip
    """Take one of Newton's steps in every leaf, unless all have settled. It has a single block."""
    moving, left = shared_array(1, int32), search.steps_left[0]
    if not left:
        return
    if cuda.threadIdx.x == 0:
        moving[0] = 0
    cuda.syncthreads()
    for leaf in steps(cuda.threadIdx.x, tree[0].splits + 1, cuda.blockDim.x):
        if not move_leaf(rows, now, tally, search, leaf, found):
            atomic_add(moving, 0, 1)
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        search.steps_left[0] = steps_left[0] = left - 1 if moving[0] else 0
