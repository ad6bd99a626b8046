"""Choosing the nodes of the next wave, in one full block.

Best-first growth needs only the first waiting node of the `split_order` expanded. To save waves,
the GPU also expands those after it. A wrong guess costs time and changes nothing. The guesses and
their order owe nothing to timing, so the GPUs of a cluster make the same ones.
"""

import math

from numpy import float32, int32, int64

from gbdt_kernels.cuda.buffers import atomic_add, atomic_max, shared_array
from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import (
    FULL_BLOCK,
    LESS_ROWS,
    LESS_SLOT,
    MAX_CHUNK,
    MAX_TASKS,
    NOT_SEARCHED,
    OWN_ROWS,
    OWN_SLOT,
    TILE,
    UNPLANTED,
    WARP,
    Growth,
    divide,
    is_small,
)
from gbdt_kernels.cuda.split_order import finish_tree, insert_splits
from gbdt_kernels.cuda.threads import block_running_total, steps
from gbdt_kernels.rules.gain import unpack_key
from gbdt_kernels.rules.planner import (
    ORIGIN,
    adopt,
    by_size,
    child_rows,
    leaf_of_key,
    must_wait,
    plant,
    queue_key,
    schedule,
)
from gbdt_kernels.rules.primitives import Array, cast, rule, select
from gbdt_kernels.rules.records import NO_SLOT

# Each guess pushes the later ones down the order, so those near its end are put off. Allowing two
# places for each guess past the first few spares a fifth of the expansions, and seldom adds a wave.
FREE_GUESSES, PLACES_PER_GUESS = 12, 2

# Each chunk's flush takes a share of all the atomics, which is worth about this many rows' time in
# one block. A wave is quickest when a chunk has the square root of that times all of its rows.
FLUSH_ROWS = 32
LEAST_CHUNK = 256

SLOT_BITS = MAX_TASKS.bit_length()  # one running total counts both slots and tiles
SLOT_MASK = (1 << SLOT_BITS) - 1

TASKS, ROWS, SUMMED, CLEARED, COUNTERS = range(5)  # what the threads share


@rule
def _adopt_best(growth: Growth, number: int) -> tuple[int, int, int]:
    """Record what the last wave found of one search's node: its rows, and its best split.

    Return the node, its `queue_key`, and the place in the order that follows its parent's.
    """
    tree, search, task = growth.tree, growth.searches[number], growth.tasks[number >> 1]
    key, index, side, start = growth.best_keys[number], search.node, search.side, task.rank + 1
    leaf, held_left = select(side != 0, start, task.leaf), cast(growth.fills[number >> 1], int32)
    node, (gain, feature, _, _) = tree.nodes[index], unpack_key(key)
    block = growth.candidate_of[select(key != 0, feature, 0)]
    node.start, node.held = child_rows(tree.nodes[task.node], side, held_left)
    if key:
        adopt(tree, growth.layout, index, growth.candidates[number, block])
    return index, queue_key(gain, leaf), start


@rule
def _choose_tasks(
    growth: Growth, nodes: Array, length: int, ranks: Array, totals: Array, shared: Array
) -> int:
    """List in `ranks` the splits to expand, and return how many there are."""
    tree, most, waiting = growth.tree, growth.order_keys.shape[1] - 1, 0
    # Guesses must leave room for an expansion of each split that is not yet certain.
    spare = growth.most_expansions - tree.state[0].expansions - most
    for first in steps(0, length, FULL_BLOCK):
        rank = first + cuda.threadIdx.x
        waits = rank < length and must_wait(tree.nodes[nodes[rank]], most - rank)
        through, found = block_running_total(waits + 0, totals)
        number = waiting + through - 1
        is_likely = rank + (number - FREE_GUESSES) * PLACES_PER_GUESS < most
        if waits and is_likely and number < len(growth.tasks):
            ranks[number] = rank
            atomic_max(shared, TASKS, number + 1)
        waiting += found
        cuda.syncthreads()
    return min(shared[TASKS], 1 + max(spare + ranks[0], 0)) if waiting else 0


@rule
def _needs(growth: Growth, parent: int) -> tuple[int, int]:
    """The tiles that a task has, and whether it takes one more slot of the pool."""
    node, (smaller, larger) = growth.tree.nodes[parent], by_size(growth.tree, parent)
    taker = growth.tree.nodes[select(node.slot == NO_SLOT, larger, smaller)]
    return (node.held + TILE - 1) // TILE * (parent != ORIGIN), 1 - is_small(growth, taker)


@rule
def _start_task(growth: Growth, number: int, parent: int, slot: int) -> tuple[int, int]:
    """Describe a task and its two searches.

    Return the rows that each search sums into a histogram, or -1 if it sums none.
    """
    tree, task, node = growth.tree, growth.tasks[number], growth.tree.nodes[parent]
    expansion, half = tree.state[0].expansions + number, tree.settings[0].rows
    start, held, is_odd = node.start, node.held, node.depth & 1
    smaller, larger = by_size(tree, parent)
    schedule(tree, parent, expansion, slot if slot < growth.kept_slots else NO_SLOT)
    task.node, task.held = parent, held
    task.start, task.target = start + is_odd * half, start + (1 - is_odd) * half
    growth.fills[number] = held if parent == ORIGIN else 0
    rows, pool_end = (-1, -1), growth.kept_slots + 2 * number
    for k in range(2):
        index, search = larger if k else smaller, growth.searches[2 * number + k]
        child, source = tree.nodes[index], OWN_SLOT
        if child.subtracted:
            source = select(rows[1] < 0, LESS_ROWS, LESS_SLOT)
        source = select(is_small(growth, child), OWN_ROWS, source)
        summed = child.summed & (source == OWN_SLOT)
        rows = rows[1], select(summed, min(child.count, held), -1)  # other workers may hold some
        search.source, search.slot = (
            select(child.searched, source, NOT_SEARCHED),
            select(child.slot == NO_SLOT, pool_end + k, child.slot),
        )
        search.node, search.side = index, index - min(smaller, larger)
        growth.best_keys[2 * number + k] = 0
    return rows


@rule
def _chunk_rows(growth: Growth, rows: int, summed: int) -> int:
    """The rows in a chunk: few enough to fill the GPU, and enough to repay their flush."""
    groups = max(growth.groups * growth.tree.state[0].limbs, 1)
    work = cast(rows * groups, float32)
    # Each node's last chunk is short, so one block for each is set aside.
    blocks = max(growth.blocks - summed * groups, growth.blocks >> 1, 1)
    size = max(work / cast(blocks, float32), math.sqrt(float32(FLUSH_ROWS) * work))
    return min(max(cast(size, int64), LEAST_CHUNK), MAX_CHUNK)


@rule
def _cut_search(growth: Growth, number: int, rows: int, size: int, shared: Array) -> int:
    """Count a search's chunks, and have its slot cleared if atomics will add to it."""
    chunks = 0 if rows < 0 else max(divide(rows + size - 1, size)[0], 1)
    if chunks * growth.tree.state[0].limbs > (growth.groups > 0):
        growth.cleared[atomic_add(shared, CLEARED, 1)] = growth.searches[number].slot
    return chunks


@rule
def _start_wave(growth: Growth, tasks: int, parent: int, totals: Array, shared: Array) -> None:
    """Start the tasks, a thread each. Cut them into tiles, and their searches into chunks."""
    t, control = cuda.threadIdx.x, growth.control[0]
    state = growth.tree.state[0]
    tiles, slots = _needs(growth, parent) if t < tasks else (0, 0)
    ends, in_all = block_running_total(tiles << SLOT_BITS | slots, totals[0])
    tile_end, slot = ends >> SLOT_BITS, state.slots + (ends & SLOT_MASK) - 1
    smaller, larger = _start_task(growth, t, parent, slot) if t < tasks else (-1, -1)
    if max(smaller, larger) >= 0:
        atomic_add(shared, ROWS, max(smaller, 0) + max(larger, 0))
        atomic_add(shared, SUMMED, (smaller >= 0) + (larger >= 0))
    cuda.syncthreads()
    first = second = 0
    if max(smaller, larger) >= 0:
        size = _chunk_rows(growth, shared[ROWS], shared[SUMMED])
        first = _cut_search(growth, 2 * t, smaller, size, shared)
        second = _cut_search(growth, 2 * t + 1, larger, size, shared)
    end, all_chunks = block_running_total(first + second, totals[1])
    if t < tasks:
        growth.tile_ends[t], growth.tasks[t].first_tile = tile_end, tile_end - tiles
        for number, chunks, stop in ((2 * t, first, end - second), (2 * t + 1, second, end)):
            search, growth.chunk_ends[number] = growth.searches[number], stop
            search.chunks, search.first_chunk = chunks, stop - chunks
    if t == 0:
        control.tasks, control.cleared = tasks, shared[CLEARED]
        control.tiles, control.chunks = in_all >> SLOT_BITS, all_chunks
        state.expansions, state.slots = state.expansions + tasks, state.slots + (in_all & SLOT_MASK)


def plan_waves(growth: Growth, sampled: Array) -> None:
    """Advance the tree, and list the next wave. `sampled[0]` counts all the workers' rows."""
    totals, shared = shared_array((2, WARP), int32), shared_array(COUNTERS, int32)
    ranks = shared_array(MAX_TASKS, int32)
    tree, control, t = growth.tree, growth.control[0], cuda.threadIdx.x
    tasks, waves, parent = control.tasks + 0, control.waves + 1, ORIGIN
    if tasks == 0:
        return
    if t < COUNTERS:
        shared[t] = 0
    if tasks == UNPLANTED:
        cuda.syncthreads()
        tasks = 1
        if t == 0:
            plant(tree, sampled[0], growth.fills[0])
            growth.tasks[0].rank, growth.tasks[0].leaf = -1, 0
            growth.order_keys[0, 0] = control.waves = 0
    else:
        index, key, start = _adopt_best(growth, t) if t < 2 * tasks else (0, 0, 0)
        length = insert_splits(growth, 2 * tasks, index, key, start, totals[0])
        keys, nodes = growth.order_keys[waves & 1], growth.order_nodes[waves & 1]
        if t == 0:
            tree.state[0].splits, control.waves = length, waves
        tasks = _choose_tasks(growth, nodes, length, ranks, totals[0], shared)
        if tasks == 0:
            finish_tree(tree, keys, nodes, length)
            if t == 0:
                control.tasks = control.tiles = control.chunks = control.cleared = 0
                atomic_add(growth.unfinished, 0, -1)
            return
        if t < tasks:
            task, parent = growth.tasks[t], nodes[ranks[t]] + 0
            task.rank, task.leaf = ranks[t], leaf_of_key(keys[ranks[t]])
    _start_wave(growth, tasks, parent, totals, shared)
