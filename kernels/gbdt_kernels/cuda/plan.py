"""Choosing the nodes of the next wave, in one full block.

The planner alone decides the tree, and needs one node expanded. To save waves, the GPU also expands
the nodes that look likely to be needed. A wrong guess costs time and changes nothing. The guesses
and their order owe nothing to timing, so the GPUs of a cluster make the same ones.
"""

import math
from collections.abc import Callable

from numpy import float32, int32, int64

from gbdt_kernels.cuda.buffers import atomic_add, shared_array
from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import (
    FULL_BLOCK,
    MAX_CHUNK,
    QUEUED_LEAVES,
    TILE,
    UNPLANTED,
    WARP,
    Growth,
    divide,
)
from gbdt_kernels.cuda.leaf_queue import advance_in_warp, fill_queue
from gbdt_kernels.cuda.threads import block_running_total, steps
from gbdt_kernels.rules.gain import unpack_key
from gbdt_kernels.rules.planner import (
    FINISHED,
    ORIGIN,
    adopt,
    advance,
    by_size,
    child_rows,
    plant,
    publish,
    schedule,
    speculation_priority,
)
from gbdt_kernels.rules.primitives import Array, cast, rule, view
from gbdt_kernels.rules.records import NO_SLOT

# A node's tier says how far its priority lies below the best gain, in steps of under 1%.
TIERS, TIER_SHIFT = FULL_BLOCK, 16

# Each chunk's flush takes a share of all the atomics, which is worth about this many rows' time in
# one block. A wave is quickest when a chunk has the square root of that times all of its rows.
FLUSH_ROWS = 32
LEAST_CHUNK = 256

NEEDED, LAST_TIER, ROWS, SUMMED, CLEARED, COUNTERS = range(6)  # what the threads share


@rule
def _adopt_best(growth: Growth, number: int) -> None:
    """Record what the last wave found of one search's node: its rows, and its best split."""
    tree, layout, search = growth.tree, growth.layout, growth.searches[number]
    key, index, node = growth.best_keys[number], search.node, tree.nodes[search.node]
    held_left = cast(growth.fills[number >> 1], int32)
    parent = tree.nodes[growth.tasks[number >> 1].node]
    node.start, node.held = child_rows(parent, search.side, held_left)
    if key:
        column = growth.candidate_columns[unpack_key(key)[1]]
        adopt(tree, layout, index, growth.candidates[number, column])


@rule
def _find_last_tier(growth: Growth, sizes: Array, totals: Array, shared: Array) -> None:
    """Sort the known splits into tiers, and find how many tiers the rest of the tree would take."""
    tree, state, t = growth.tree, growth.tree.state[0], cuda.threadIdx.x
    splits_left = tree.settings[0].max_leaves - 1 - state.splits
    best = view(tree.nodes[growth.tasks[0].node].gain, int32)
    for at in steps(t, 2 * state.expansions, FULL_BLOCK):
        priority, tier = view(speculation_priority(tree, growth.known[at]), int32), TIERS
        if priority:
            tier = min(max(best - priority >> TIER_SHIFT, 0), TIERS - 1)
            atomic_add(sizes, tier, 1)
        growth.tiers[at] = TIERS if tree.nodes[growth.known[at]].expanded else tier
    cuda.syncthreads()
    reached = block_running_total(sizes[t] + 0, totals)[0]
    if reached - sizes[t] < splits_left and (reached >= splits_left or t == TIERS - 1):
        shared[LAST_TIER] = t


@rule
def _choose_tasks(growth: Growth, totals: Array, shared: Array) -> int:
    """Name the needed node and the likely ones in `tasks`, and return how many there are."""
    state, t, needed = growth.tree.state[0], cuda.threadIdx.x, shared[NEEDED]
    splits_left = growth.tree.settings[0].max_leaves - 1 - state.splits
    # Guesses must leave room for an expansion of each split that is still to be made.
    spare = len(growth.known) // 2 - state.expansions - splits_left
    room, guesses = min(len(growth.tasks) - 1, splits_left, max(spare, 0)), 0
    for first in steps(0, 2 * state.expansions, FULL_BLOCK):
        index, likely = needed, False
        if first + t < 2 * state.expansions:
            index = growth.known[first + t]
            likely = (growth.tiers[first + t] <= shared[LAST_TIER]) & (index != needed)
        place, found = block_running_total(likely + 0, totals)
        if likely and guesses + place <= room:
            growth.tasks[guesses + place].node = index
        guesses += found
        cuda.syncthreads()
    return 1 + min(guesses, room)


@rule
def _start_task(growth: Growth, number: int, parent: int) -> None:
    """Describe a task and its two searches."""
    tree, task, node = growth.tree, growth.tasks[number], growth.tree.nodes[parent]
    expansion, half = tree.state[0].expansions + number, tree.settings[0].rows
    schedule(tree, parent, expansion, expansion if expansion < growth.kept_slots else NO_SLOT)
    task.node, task.held = parent, node.held
    task.start = node.start + (node.depth & 1) * half
    task.target = node.start + (~node.depth & 1) * half
    growth.fills[number] = node.held if parent == ORIGIN else 0
    smaller, larger = by_size(tree, parent)
    is_small = (node.count <= growth.small_rows) & (tree.state[0].limbs == 1)
    for k in range(2):
        index, search = larger if k else smaller, growth.searches[2 * number + k]
        child = tree.nodes[index]
        if is_small:
            child.summed = child.subtracted = False
        growth.known[2 * expansion + k] = search.node = index
        search.side, growth.best_keys[2 * number + k] = index - node.left, 0
        search.slot = growth.kept_slots + 2 * number + k if child.slot == NO_SLOT else child.slot


@rule
def _chunk_rows(growth: Growth, rows: int, summed: int) -> int:
    """The rows in a chunk: few enough to fill the GPU, and enough to repay their flush."""
    groups = max(growth.groups, 1)
    work = cast(rows * groups, float32)
    # Each node's last chunk is short, so one block for each is set aside.
    blocks = max(growth.blocks - summed * groups, growth.blocks >> 1, 1)
    size = max(work / cast(blocks, float32), math.sqrt(float32(FLUSH_ROWS) * work))
    return min(max(cast(size, int64), LEAST_CHUNK), MAX_CHUNK)


@rule
def _list_units(growth: Growth, tasks: int, totals: Array, shared: Array) -> None:
    """Cut the tasks into tiles and the searches into chunks, a thread a search."""
    t, control = cuda.threadIdx.x, growth.control[0]
    listed, summed, rows, tiles, chunks = t < 2 * tasks, False, 0, 0, 0
    if listed:
        task, node = growth.tasks[t >> 1], growth.tree.nodes[growth.searches[t].node]
        summed, rows = node.summed, min(node.count, task.held)  # some may be held elsewhere
        tiles = (task.held + TILE - 1) // TILE * (t & 1) * (task.node != ORIGIN)
    if summed:
        atomic_add(shared, ROWS, rows)
        atomic_add(shared, SUMMED, 1)
    tile_end, all_tiles = block_running_total(tiles, totals[0])
    if summed:
        size = _chunk_rows(growth, shared[ROWS], shared[SUMMED])
        chunks = max(divide(rows + size - 1, size)[0], 1)
        if chunks > (growth.groups > 0):
            growth.cleared[atomic_add(shared, CLEARED, 1)] = growth.searches[t].slot
    chunk_end, all_chunks = block_running_total(chunks, totals[1])
    if listed:
        search, growth.chunk_ends[t] = growth.searches[t], chunk_end
        search.chunks, search.first_chunk = chunks, chunk_end - chunks
        if t & 1:
            growth.tile_ends[t >> 1], growth.tasks[t >> 1].first_tile = tile_end, tile_end - tiles
    if t == 0:
        control.tasks, control.cleared = tasks, shared[CLEARED]
        control.tiles, control.chunks = all_tiles, all_chunks
        growth.tree.state[0].expansions += tasks


def plan_waves(in_shared_memory: bool) -> Callable[..., None]:
    """Make the plan's kernel. A tree of up to QUEUED_LEAVES has its queue in shared memory."""

    def plan(growth: Growth, sampled: Array) -> None:
        """Advance the tree, and list the next wave. `sampled[0]` counts all the workers' rows."""
        sizes, keys = shared_array(TIERS, int32), shared_array(QUEUED_LEAVES, int64)
        totals, tops = shared_array((2, WARP), int32), shared_array(WARP, int64)
        shared = shared_array(COUNTERS, int32)
        tree, control, t = growth.tree, growth.control[0], cuda.threadIdx.x
        tasks = control.tasks + 0
        if tasks == 0:
            return
        sizes[t] = 0
        if t < COUNTERS:
            shared[t] = 0
        if tasks == UNPLANTED:
            tasks = 1
            if t == 0:
                plant(tree, sampled[0], growth.fills[0])
                shared[NEEDED], control.waves = ORIGIN, 0
        else:
            if t < 2 * tasks:
                _adopt_best(growth, t)
            cuda.syncthreads()
            if in_shared_memory:
                fill_queue(tree, keys, tops)
            _find_last_tier(growth, sizes, totals[0], shared)
            if in_shared_memory:
                needed = advance_in_warp(tree, keys, tops) if t < WARP else FINISHED
            else:
                needed = advance(tree) if t == 0 else FINISHED
            if t == 0:
                shared[NEEDED], control.waves = needed, control.waves + 1
            cuda.syncthreads()
            if shared[NEEDED] == FINISHED:
                for k in steps(t, tree.state[0].splits + 1, FULL_BLOCK):
                    publish(tree, k)
                if t == 0:
                    control.tasks = control.tiles = control.chunks = control.cleared = 0
                    atomic_add(growth.unfinished, 0, -1)
                return
            tasks = _choose_tasks(growth, totals[0], shared)
        if t < tasks:
            _start_task(growth, t, growth.tasks[t].node if t else shared[NEEDED])
        cuda.syncthreads()
        _list_units(growth, tasks, totals, shared)

    return plan
