"""The work lists that a GPU keeps while it grows a tree.

A *wave* expands a batch of nodes: partition, histogram, scan and plan. The plan writes the next
wave's lists, and the other kernels read their work from them. So a wave is one CUDA graph, and the
host need not see it.
"""

from typing import NamedTuple

from numpy import int32, int64, uint32

from gbdt_kernels.rules.fixed_point import MAX_BITS, MAX_LIMBS, histogram_grad_hess, limb_of
from gbdt_kernels.rules.planner import child_rows
from gbdt_kernels.rules.primitives import Array, Record, cast, rule, select
from gbdt_kernels.rules.records import BLOCK, Layout, Tree, record_type

WARP = 32
FULL_BLOCK = 1024  # threads
PARTITION_THREADS = 512
SCAN_THREADS = 256
MAX_TASKS = FULL_BLOCK // 2  # in a wave, so that the plan has a thread for each search
LINE = 3 * BLOCK  # int64s in a line of a histogram
ROWS_PER_THREAD = 4  # taken at a time, so that their loads overlap
TILE = ROWS_PER_THREAD * PARTITION_THREADS  # rows that a block divides at a time
MAX_CHUNK = 65536  # rows whose limbs an int32 holds
SMALL_LIMB_BITS = MAX_BITS // 2  # a small node's widest sums have two limbs of this many
WIDEST_SMALL_ROWS = 1 << 31 - SMALL_LIMB_BITS  # so it has at most this many rows
UNPLANTED = -1

CONTROL = record_type(
    tasks="i4",  # UNPLANTED before the tree's first wave, and 0 after its last
    waves="i4",
    tiles="i4",  # over the tasks
    chunks="i4",  # over the searches
    cleared="i4",  # how many of `Growth.cleared` are in use
)

# A node to expand. Its rows are `held` entries from `start`; its children's go to `target`.
# `rank` is its place in the order of splits, and `leaf` the leaf that it would then divide.
TASK = record_type(
    node="i4", start="i4", held="i4", target="i4", first_tile="i4", rank="i4", leaf="i4"
)

# A child to search. A block sums one of its `chunks` at a time; with none, it is not summed.
SEARCH = record_type(node="i4", side="i4", slot="i4", source="i4", chunks="i4", first_chunk="i4")
# The `source` of its cells: its rows, or its slot, which may still hold its parent's sums. Then the
# sibling's are taken off.
NOT_SEARCHED, OWN_ROWS, OWN_SLOT, LESS_SLOT, LESS_ROWS = range(5)


class Growth(NamedTuple):
    """Task t expands one node. Search 2t is of its smaller child, and 2t + 1 of its larger."""

    tree: Tree
    layout: Layout
    control: Array  # one CONTROL
    tasks: Array  # TASK
    tile_ends: Array  # int32 by task: the running total of tiles
    fills: Array  # int64 by task: the rows sent left so far, and in the high half those sent right
    searches: Array  # SEARCH
    chunk_ends: Array  # int32 by search: the running total of chunks
    cleared: Array  # int32: the slots that atomics will add to, which must start as zeros
    best_keys: Array  # int64 by search
    candidates: Array  # CANDIDATE [search, block of features]
    candidate_of: Array  # int32 by feature: its block; in a sparse table, its tile
    order_keys: Array  # int64 [2, rank]: see `split_order`
    order_nodes: Array  # int32 [2, rank]
    arrivals: Array  # int32 by rank: scratch, for an order too long for shared memory
    entries: Array  # int64: see `entry_of`; nodes of even depth use the first half
    hessian: Array  # one int64: that of every row, which is then never summed; or 0 if they differ
    pool: Array  # int64 [slot, line * LINE]; raw sums, where the CPU keeps running totals
    unfinished: Array  # one int32, which counts all the trees that share this one's launches
    most_expansions: int
    kept_slots: int  # the rest of the pool serves one wave at a time
    groups: int  # of features that share a block's shared memory; 0 for a sparse table
    small_rows: int  # a node with no more has no histogram; see `cells`
    blocks: int  # that sum histograms side by side


@rule
def divide(dividend: int, divisor: int) -> tuple[int, int]:
    """As `divmod`, in 32 bits, where a GPU divides four times as fast as in 64."""
    quotient = cast(uint32(dividend) // uint32(divisor), int64)
    return quotient, dividend - quotient * divisor


@rule
def is_small(growth: Growth, node: Record) -> bool:
    """Whether a node is summed by the scan, and has no histogram."""
    most = select(growth.tree.state[0].limbs == MAX_LIMBS, WIDEST_SMALL_ROWS, MAX_CHUNK)
    return node.count <= min(growth.small_rows, most)


@rule
def entry_of(state: Record, grad_hess: Array, row: int, limb: int) -> int:
    """Pack a row's number with one limb of its gradient and of its hessian."""
    g, h = histogram_grad_hess(state, grad_hess[state.output, row])
    return (
        row << 32 | (limb_of(g, limb, state.limbs) & 0xFFFF) << 16 | limb_of(h, limb, state.limbs)
    )


@rule
def unpack_entry(entry: int) -> tuple[int, int, int]:
    """The row, gradient and hessian of `entry_of`."""
    return entry >> 32, cast(entry, int32) >> 16, entry & 0xFFFF


@rule
def search_span(growth: Growth, search: int) -> tuple[int, int]:
    """The entries of a search's node, once the partition has run."""
    task, held_left = growth.tasks[search >> 1], cast(growth.fills[search >> 1], int32)
    start, held = child_rows(task, growth.searches[search].side, held_left)
    start += task.target - task.start
    return start, start + held


@rule
def chunk_span(growth: Growth, search: int, chunk: int) -> tuple[int, int]:
    """The entries of a search's chunk, which is numbered over the wave. There may be none."""
    own, (start, stop) = growth.searches[search], search_span(growth, search)
    size = divide(stop - start + own.chunks - 1, own.chunks)[0]
    first = start + (chunk - own.first_chunk) * size
    return first, min(first + size, stop)
