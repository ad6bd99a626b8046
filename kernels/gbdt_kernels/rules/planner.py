"""Best-first growth: always split the leaf with the greatest gain.

A node's best split does not depend on when it is found, so a backend may *expand* nodes (divide
their rows, and search their children) in any order, and more of them than the tree will keep.
`advance` alone decides the tree. It stops at the first node that it needs expanded.

Node 0 is a notional parent of the root, so that the root is searched like any other child.
"""

from numpy import float32, inf, int32, int64

from gbdt_kernels.rules.constraints import bound_children
from gbdt_kernels.rules.draws import draw, is_sampled
from gbdt_kernels.rules.gain import KEY_PLACES, ZERO, unpack_key
from gbdt_kernels.rules.primitives import Array, Number, Record, cast, rule, view
from gbdt_kernels.rules.records import BINS, NO_SLOT, Layout, Tree

ORIGIN, ROOT = 0, 1
FINISHED = -1
NODE_DRAWS = -2  # an item of a tree's seed that is no row
FADE = float32(
    1 - 2**-5
)  # of a priority at each level, or all the nodes under a weak split would tie


def nodes_needed(expansions: int) -> int:
    """Each expansion searches two nodes, and each of those may come to describe two children."""
    return 3 + 4 * expansions


@rule
def learns_from(tree: Tree, row: int) -> bool:
    """Whether a row is in the tree's sample."""
    return is_sampled(
        tree.state[0].seed, tree.settings[0].sample_below, tree.sampling_group_ids, row
    )


@rule
def _open_children(tree: Tree, parent: int, left_count: int) -> None:
    node, settings = tree.nodes[parent], tree.settings[0]
    node.expanded = True  # unless a child proves worth searching
    for side in range(2):
        child = tree.nodes[node.left + side]
        child.count = node.count - left_count if side else left_count
        child.depth, child.parent, child.rank = node.depth + 1, parent, -1
        child.path, child.gain = draw(node.path, side), ZERO
        child.searched = child.depth < settings.max_depth and child.count >= 2 * settings.min_rows
        if child.searched:
            node.expanded = False


@rule
def child_rows(parent: Record, side: int, held_left: int) -> tuple[int, int]:
    """A child's `start` and `held`, once the partition has sent `held_left` rows left."""
    return parent.start + side * held_left, parent.held - held_left if side else held_left + 0


@rule
def place_children(tree: Tree, parent: int, held_left: int) -> None:
    node = tree.nodes[parent]
    for side in range(2):
        child = tree.nodes[node.left + side]
        child.start, child.held = child_rows(node, side, held_left)


@rule
def plant(tree: Tree, rows: int, held: int) -> None:
    """Start a tree on `rows` rows. ORIGIN is then to be expanded, with nothing to divide."""
    state, origin = tree.state[0], tree.nodes[ORIGIN]
    origin.start, origin.held, origin.count, origin.depth, origin.left = 0, held, rows, -1, ROOT
    origin.slot, origin.path, origin.rank = NO_SLOT, draw(state.seed, NODE_DRAWS), 0
    _open_children(tree, ORIGIN, rows)
    place_children(tree, ORIGIN, held)
    root = tree.nodes[ROOT]
    root.low, root.high, root.leaf = float32(-inf), float32(inf), 0
    tree.leaf_nodes[0] = ROOT
    state.splits, state.expansions, state.slots, state.queued = 0, 0, 0, -1


@rule
def by_size(tree: Tree, parent: int) -> tuple[int, int]:
    """The smaller child and the larger."""
    left = tree.nodes[parent].left
    swap = cast(tree.nodes[left + 1].count < tree.nodes[left].count, int64)
    return left + swap, left + 1 - swap


@rule
def schedule(tree: Tree, parent: int, expansion: int, slot: int) -> None:
    """Settle how the children of `parent` get their histograms, given one more slot or NO_SLOT."""
    node = tree.nodes[parent]
    smaller, larger = by_size(tree, parent)
    small, large = tree.nodes[smaller], tree.nodes[larger]
    node.expanded = True
    small.left, large.left = 3 + 4 * expansion, 5 + 4 * expansion
    small.subtracted, large.subtracted = False, node.slot != NO_SLOT
    if large.subtracted:
        small.summed, large.summed = True, False
        small.slot, large.slot = slot, node.slot
    else:
        small.summed, large.summed = small.searched, large.searched
        small.slot, large.slot = NO_SLOT, slot


@rule
def adopt(tree: Tree, layout: Layout, index: int, best: Record) -> None:
    """Make `best` the split of a searched node."""
    node, split = tree.nodes[index], tree.found[index]
    node.gain, split.feature, missing_left, split.bin = unpack_key(best.key)
    split.categorical, right_count = best.categorical, node.count - best.left_count
    for byte in range(BINS // 8):
        split.categories[byte] = best.categories[byte] if best.categorical else 0
    if best.categorical:
        split.missing_right = best.categories[0] & 1 == 0
    elif best.missing_count == 0:  # nothing to learn from, so follow the majority
        split.missing_right = right_count >= best.left_count
    else:
        split.missing_right = not missing_left
        if split.missing_right and right_count == best.missing_count:
            split.bin = BINS - 1  # only the missing go right, however large a later value is
    _open_children(tree, index, best.left_count)
    left, right = tree.nodes[node.left], tree.nodes[node.left + 1]
    direction = layout.directions[layout.positions[split.feature]]
    bound_children(tree.state[0], node, left, right, best, direction)


@rule
def _enqueue(state: Record, queue: Array, node: Record) -> None:
    """Ties go to the leaf with the lower number."""
    if node.gain <= ZERO:
        return
    key = cast(view(node.gain, int32), int64) << 32 | KEY_PLACES - node.leaf
    at = state.queued
    state.queued += 1
    while at > 0 and queue[(at - 1) >> 1] < key:
        queue[at] = queue[(at - 1) >> 1]
        at = (at - 1) >> 1
    queue[at] = key


@rule
def _dequeue(state: Record, queue: Array) -> None:
    state.queued -= 1
    size = state.queued
    key, at = queue[size], 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and queue[child + 1] > queue[child]:
            child += 1
        if queue[child] < key:
            break
        queue[at] = queue[child]
        at = child
    queue[at] = key


@rule
def advance(tree: Tree) -> int:
    """Make every split that is now certain. Return the node to expand next, or FINISHED."""
    state, last_split = tree.state[0], tree.settings[0].max_leaves - 2
    if state.queued < 0:
        state.queued = 0
        _enqueue(state, tree.queue, tree.nodes[ROOT])
    while state.queued > 0 and state.splits <= last_split:
        leaf = KEY_PLACES - (tree.queue[0] & KEY_PLACES)
        index = tree.leaf_nodes[leaf]
        node = tree.nodes[index]
        if not node.expanded and state.splits < last_split:
            return index
        _dequeue(state, tree.queue)
        node.rank, tree.split_nodes[state.splits] = state.splits, index
        state.splits += 1
        for side in range(2):
            child = tree.nodes[node.left + side]
            child.leaf = state.splits if side else leaf
            tree.leaf_nodes[child.leaf] = node.left + side
            _enqueue(state, tree.queue, child)
    return FINISHED


@rule
def speculation_priority(tree: Tree, index: int) -> Number:
    """The least gain on the way to a node's split from the splits already made; 0 if it is one.

    The nodes of greatest priority are those that `advance` is likeliest to need.
    """
    node = tree.nodes[index]
    least, fade = node.gain if node.rank < 0 else float32(0), float32(1)
    while tree.nodes[node.parent].rank < 0:
        node, fade = tree.nodes[node.parent], fade * FADE
        least = min(least, node.gain * fade)
    return least


@rule
def publish(tree: Tree, k: int) -> None:
    """Write leaf `k` of a finished tree, and split `k` if it has one."""
    node, leaf = tree.nodes[tree.leaf_nodes[k]], tree.leaves[k]
    leaf.count, leaf.low, leaf.high = node.count, node.low, node.high
    tree.leaf_sums[k, 0] = tree.leaf_sums[k, 1] = 0
    if k == tree.state[0].splits:
        return
    node, found = tree.nodes[tree.split_nodes[k]], tree.found[tree.split_nodes[k]]
    split, left, right = tree.splits[k], tree.nodes[node.left], tree.nodes[node.left + 1]
    split.feature, split.leaf, split.gain = found.feature, node.leaf, node.gain
    split.left = left.rank if left.rank >= 0 else ~left.leaf
    split.right = right.rank if right.rank >= 0 else ~right.leaf
    split.bin, split.missing_right = found.bin, found.missing_right
    split.categorical = found.categorical
    for byte in range(BINS // 8):
        split.categories[byte] = found.categories[byte]
