"""The planner's queue of leaves as a tournament, which a warp searches without a heap's loads.

`keys` has a key for each leaf, in rows of 32. `tops` has the greatest of each row.
"""

from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import WARP
from gbdt_kernels.cuda.threads import ALL_LANES, warp_max_key
from gbdt_kernels.rules.planner import FINISHED, leaf_of_key, make_split, must_wait, queue_key
from gbdt_kernels.rules.primitives import Array, rule, select
from gbdt_kernels.rules.records import Tree


@rule
def fill_queue(tree: Tree, keys: Array, tops: Array) -> None:
    """Queue the tree's leaves, each by a thread of a full block."""
    leaf, key = cuda.threadIdx.x, 0
    if leaf <= tree.state[0].splits:
        key = queue_key(tree.nodes[tree.leaf_nodes[leaf]].gain, leaf)
    keys[leaf], top = key, warp_max_key(key)
    if cuda.laneid == 0:
        tops[leaf >> 5] = top


@rule
def advance_in_warp(tree: Tree, keys: Array, tops: Array) -> int:
    """Do what `advance` does. Each lane holds one row's top, and touches one key of every row."""
    lane, top = cuda.laneid, tops[cuda.laneid]
    most_splits = tree.settings[0].max_leaves - 1
    for rank in range(tree.state[0].splits, most_splits):
        best = warp_max_key(top)
        if not best:
            break
        leaf, new_leaf = leaf_of_key(best), rank + 1
        index, own = tree.leaf_nodes[leaf], leaf & -WARP | lane
        node, key = tree.nodes[index], keys[own]
        left_key = queue_key(tree.nodes[node.left].gain, leaf)
        right_key = queue_key(tree.nodes[node.left + 1].gain, new_leaf)
        if must_wait(node, most_splits - rank):
            return index
        key = select(own == leaf, left_key, key)
        keys[own], row_top = key, warp_max_key(key)
        top = select(lane == leaf >> 5, row_top, top)
        top = select(lane == new_leaf >> 5, max(top, right_key), top)
        if lane == new_leaf & WARP - 1:
            keys[new_leaf] = right_key
        cuda.syncwarp(ALL_LANES)
        if lane == 0:
            make_split(tree, index, leaf, rank)
        cuda.syncwarp(ALL_LANES)
    return FINISHED
