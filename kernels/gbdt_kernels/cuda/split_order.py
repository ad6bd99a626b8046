"""The order in which best-first growth makes its splits, found by a full block at once.

The *order* lists the splits that `advance` would make if no nodes but those searched so far could
split. A new node has no known children, so it changes nothing but to take its own place: after its
parent, and before the first split of smaller `queue_key`. So a wave's nodes all find their places
side by side. Splits only ever move later, so one that falls off the end is gone for good, and the
order is the tree's own once none of its nodes `must_wait`.

Each wave copies the order from one row of `Growth.order_keys` and `order_nodes` to the other. A key
of 0 follows the last split, and ends every search.
"""

from numpy import int32, int64

from gbdt_kernels.cuda.buffers import atomic_add, shared_array
from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import FULL_BLOCK, WARP, Growth
from gbdt_kernels.cuda.instructions import warp_min
from gbdt_kernels.cuda.threads import ALL_LANES, block_running_total, steps, warp_max_key
from gbdt_kernels.rules.gain import KEY_PLACES
from gbdt_kernels.rules.planner import leaf_of_key, publish
from gbdt_kernels.rules.primitives import Array, cast, rule, select
from gbdt_kernels.rules.records import Tree

GREATEST_KEY = KEY_PLACES << 32 | KEY_PLACES
NOWHERE = KEY_PLACES


@rule
def _least_key(keys: Array, start: int, stop: int) -> int:
    """The least of some keys, by a whole warp."""
    least = GREATEST_KEY
    for at in steps(start + cuda.laneid, stop, WARP):
        least = min(least, keys[at])
    return GREATEST_KEY - warp_max_key(GREATEST_KEY - least)


@rule
def _first_below(key: int, keys: Array, start: int, stop: int) -> int:
    """The first of some keys that is less than `key`, or NOWHERE, by a whole warp."""
    first = cast(NOWHERE, int32)
    for at in steps(start + cuda.laneid, stop, WARP):
        first = min(first, cast(select(keys[at] < key, at, NOWHERE), int32))
    return warp_min(first) + 0


@rule
def _find_places(old: Array, end: int, keys: Array, places: Array, count: int) -> None:
    """Move `count` places on to the first of `old[:end]` that is less than their keys.

    The old keys are cut into a span for each warp, and a search skips the spans that cannot end it.
    """
    leasts = shared_array(WARP, int64)
    warp, lane, span = cuda.threadIdx.x >> 5, cuda.laneid, (end // FULL_BLOCK + 1) * WARP
    least = _least_key(old, warp * span, min(warp * span + span, end))
    if lane == 0:
        leasts[warp] = least
    cuda.syncthreads()
    least = leasts[lane]
    for number in steps(warp, count, WARP):
        key, start = keys[number], places[number]
        if not key:
            continue
        place = _first_below(key, old, start, min(start + span, end))
        if place == NOWHERE:
            ends_it = (lane * span > start) & (least < key)
            start = warp_min(select(ends_it, lane * span, NOWHERE))
            place = _first_below(key, old, start, min(start + span, end))
        cuda.syncwarp(ALL_LANES)
        if lane == 0:
            places[number] = place
    cuda.syncthreads()


@rule
def _total_arrivals(arrivals: Array, end: int, totals: Array) -> int:
    """Replace `arrivals[:end]` by their running totals, and return the last."""
    before = 0
    for first in steps(0, end, FULL_BLOCK):
        at = first + cuda.threadIdx.x
        through, found = block_running_total(arrivals[at] if at < end else 0, totals)
        if at < end:
            arrivals[at] = before + through
        before += found
        cuda.syncthreads()
    return before


@rule
def _renumbered(key: int, arrivals: Array) -> int:
    """A key once the splits have moved. Leaf k + 1 begins at split k, so it moves as that does."""
    leaf = leaf_of_key(key)
    return key - arrivals[leaf - 1] if leaf else key


@rule
def insert_splits(
    growth: Growth, count: int, index: int, key: int, start: int, totals: Array
) -> int:
    """Put the nodes of the first `count` threads in the order, and return its new length.

    A thread's node is `index`, and may come no earlier than `start`. With a key of 0 it stays out.
    """
    keys, places = shared_array(FULL_BLOCK, int64), shared_array(FULL_BLOCK, int32)
    few_arrivals = shared_array(FULL_BLOCK, int32)
    t, old = cuda.threadIdx.x, growth.control[0].waves & 1
    length, most = growth.tree.state[0].splits + 0, growth.order_keys.shape[1] - 1
    old_keys, new_keys = growth.order_keys[old], growth.order_keys[1 - old]
    old_nodes, new_nodes = growth.order_nodes[old], growth.order_nodes[1 - old]
    arrivals = few_arrivals if length < FULL_BLOCK else growth.arrivals
    for at in steps(t, length + 1, FULL_BLOCK):
        arrivals[at] = 0
    keys[t], places[t] = key, start
    _find_places(old_keys, length + 1, keys, places, count)

    place, arrival = places[t], 0
    stays = (key != 0) & (place < most)
    if stays:
        arrival = atomic_add(arrivals, place, 1)
    cuda.syncthreads()
    new_length = min(length + _total_arrivals(arrivals, length + 1, totals), most)
    first = last = 0
    if stays:  # the nodes that share a place are side by side in `keys`
        first, last = arrivals[place - 1] if place else 0, arrivals[place] + 0
        keys[first + arrival] = key
    for at in steps(t, length, FULL_BLOCK):
        rank, moved, node = at + arrivals[at], _renumbered(old_keys[at], arrivals), old_nodes[at]
        if rank < most:
            new_keys[rank], new_nodes[rank] = moved, node
    cuda.syncthreads()

    rank = place + first
    for at in steps(first, last, 1):
        rank += keys[at] > key
    if stays and rank < most:
        new_keys[rank], new_nodes[rank] = _renumbered(key, arrivals), index
    if t == 0:
        new_keys[new_length] = 0
    cuda.syncthreads()
    return new_length


@rule
def finish_tree(tree: Tree, keys: Array, nodes: Array, length: int) -> None:
    """Do what `make_split` does for every split of the order, and publish the tree."""
    t = cuda.threadIdx.x
    for rank in steps(t, length, FULL_BLOCK):
        index, leaf = nodes[rank], leaf_of_key(keys[rank])
        left = tree.nodes[index].left
        tree.nodes[index].rank, tree.split_nodes[rank] = rank, index
        tree.nodes[left].leaf, tree.nodes[left + 1].leaf = leaf, rank + 1
    cuda.syncthreads()
    for side in steps(t, 2 * length, FULL_BLOCK):
        child = tree.nodes[nodes[side >> 1]].left + (side & 1)
        if tree.nodes[child].rank < 0:
            tree.leaf_nodes[tree.nodes[child].leaf] = child
    cuda.syncthreads()
    for k in steps(t, length + 1, FULL_BLOCK):
        publish(tree, k)
