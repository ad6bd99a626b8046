"""The device's work lists while it grows a tree.

A *wave* expands a batch of nodes: partition, histogram, scan and plan. Each kernel reads its work
from these lists, so a wave is one CUDA graph, and the host need not see it.
"""

from typing import NamedTuple

from gbdt_kernels.rules.planner import by_size, child_rows
from gbdt_kernels.rules.primitives import Array, rule
from gbdt_kernels.rules.records import BLOCK, NO_SLOT, Layout, Tree, record_type

MAX_TASKS = 512  # nodes expanded in a wave
LINE = 3 * BLOCK  # int64s in a line of a histogram
ROWS_PER_THREAD = 4  # in the partition, whose loads then overlap
SCAN_THREADS = 256
LEAST_CHUNK = 2048  # rows that repay clearing and flushing shared memory
MAX_CHUNK = 65536  # rows whose limbs an int32 holds

CONTROL = record_type(
    tasks="i4",  # 0 once the tree is finished
    waves="i4",
    chunk="i4",  # rows that a block sums at a time
)

# Rows of `Growth.tasks`. TILE_END is a running total of the partition's units of work.
NODE, TILE_END, LEFT_FILL, RIGHT_FILL = range(4)


class Growth(NamedTuple):
    """Task t expands one node. Search 2t is of its smaller child, and 2t + 1 of its larger."""

    tree: Tree
    layout: Layout
    control: Array  # one CONTROL
    tasks: Array  # int32 [row, task]
    chunk_ends: Array  # int32 by search: a running total of the histogram's units of work
    best_keys: Array  # int64 by search
    candidates: Array  # CANDIDATE [search, column]
    candidate_columns: Array  # int32 by position: its block, or a column of its own if categorical
    expanded: Array  # int32 by expansion: the node
    priorities: Array  # int32: scratch for the plan
    entries: Array  # int64: row, g and h in a word; nodes of even depth use the first half
    pool: Array  # int64 [slot, line * LINE]; raw sums, where the CPU keeps running totals
    kept_slots: int  # the rest of the pool serves one wave at a time
    groups: int  # of features that share a block's shared memory
    blocks: int  # in the grid


@rule
def searched_node(growth: Growth, search: int) -> int:
    smaller, larger = by_size(growth.tree, growth.tasks[NODE, search >> 1])
    return larger if search & 1 else smaller


@rule
def slot_of(growth: Growth, search: int) -> int:
    slot = growth.tree.nodes[searched_node(growth, search)].slot
    return growth.kept_slots + search if slot == NO_SLOT else slot


@rule
def first_entry(growth: Growth, depth: int, start: int) -> int:
    return (depth & 1) * growth.tree.settings[0].rows + start


@rule
def searched_rows(growth: Growth, search: int) -> tuple[int, int]:
    """The `start` and `held` of a search's node, which the wave's partition has just settled."""
    parent = growth.tree.nodes[growth.tasks[NODE, search >> 1]]
    side = searched_node(growth, search) - parent.left
    return child_rows(parent, side, growth.tasks[LEFT_FILL, search >> 1])


@rule
def chunk_span(growth: Growth, search: int, piece: int) -> tuple[int, int]:
    """Its entries. There may be none, since the plan counted the rows of other workers too."""
    start, held = searched_rows(growth, search)
    start = first_entry(growth, growth.tree.nodes[searched_node(growth, search)].depth, start)
    chunk = growth.control[0].chunk
    return start + piece * chunk, start + min((piece + 1) * chunk, held)


@rule
def chunk_rows(rows: int, blocks: int) -> int:
    """Enough chunks to fill the grid, as far as the limits allow."""
    return min(max(rows // blocks + 1, LEAST_CHUNK), MAX_CHUNK)


@rule
def locate(ends: Array, count: int, unit: int) -> tuple[int, int]:
    """The item that a unit of work belongs to, and its number within that item."""
    low, high = 0, count - 1
    while low < high:
        middle = (low + high) >> 1
        if ends[middle] > unit:
            high = middle
        else:
            low = middle + 1
    return low, unit - (ends[low - 1] if low else 0)
