"""Best-first growth: always split the leaf with the greatest gain.

A node's best split does not depend on when it is found, so a backend may *expand* nodes (divide
their rows, and search their children) in any order, and more of them than the tree will keep.
`queue_key`, `must_wait` and `make_split` alone decide the tree. `advance` is the loop around them,
and stops at the first node that it needs expanded.

Node 0 is a notional parent of the root, so that the root is searched like any other child.
"""

from numpy import float32, inf, int32, int64

from gbdt_kernels.rules.constraints import bound_children
from gbdt_kernels.rules.draws import DRAWS, draw, is_sampled, own_seed
from gbdt_kernels.rules.gain import KEY_PLACES, ZERO, unpack_key
from gbdt_kernels.rules.primitives import Array, Number, Record, as_words, cast, rule, select, view
from gbdt_kernels.rules.records import BINS, NO_SLOT, Layout, Tree

ORIGIN, ROOT = 0, 1
FINISHED = -1
NODE_DRAWS = -2  # an item of a tree's seed that is no row
# A priority fades by this at each level, or all the nodes under a weak split would tie. Fading by
# 2 ** -5 made trees of 255 leaves take a fifth more waves.
FADE = float32(1 - 2**-8)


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
def samples_rows(settings: Record) -> bool:
    return settings.by_gradient or settings.sample_below < DRAWS


@rule
def is_searched(tree: Tree, word: int, row: int) -> bool:
    """Whether a row takes part in the search for splits, which sees `word` as its gradient.

    A sample by gradient serves only that search, and the leaves' values come from every row.
    """
    return word > 0 if tree.settings[0].by_gradient else learns_from(tree, row)


@rule
def _open_children(tree: Tree, parent: int, left_count: int) -> None:
    """Describe a node's two children, which are yet to be searched."""
    node, settings = tree.nodes[parent], tree.settings[0]
    left, count, depth, path = node.left, node.count, node.depth + 1, node.path
    shallow, least, expanded = depth < settings.max_depth, 2 * settings.min_rows, True
    for side in range(2):
        child, rows = tree.nodes[left + side], count - left_count if side else left_count
        child.count, child.depth, child.parent, child.rank = rows, depth, parent, -1
        child.path, child.gain, child.searched = draw(path, side), ZERO, shallow & (rows >= least)
        expanded &= not child.searched
    node.expanded = expanded  # there is nothing to do unless a child is worth searching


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
    origin.slot, origin.path, origin.rank = NO_SLOT, draw(own_seed(state.seed), NODE_DRAWS), 0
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
    node, (smaller, larger) = tree.nodes[parent], by_size(tree, parent)
    small, large, inherited = tree.nodes[smaller], tree.nodes[larger], node.slot + 0
    subtracts = inherited != NO_SLOT
    small.summed, large.summed = subtracts | small.searched, (not subtracts) & large.searched
    small.slot, large.slot = (slot, inherited) if subtracts else (NO_SLOT, slot)
    small.subtracted, large.subtracted, node.expanded = False, subtracts, True
    small.left, large.left = 3 + 4 * expansion, 5 + 4 * expansion


@rule
def _copy_categories(split: Record, source: Record, has_some: bool) -> None:
    words, source_words = as_words(split.categories), as_words(source.categories)
    for word in range(BINS // 64):
        words[word] = source_words[word] if has_some else 0


@rule
def adopt(tree: Tree, layout: Layout, index: int, best: Record) -> None:
    """Make `best` the split of a searched node."""
    node, split = tree.nodes[index], tree.found[index]
    # A GPU overlaps the loads that come before the first store.
    gain, feature, missing_left, last = unpack_key(best.key)
    direction, categorical = layout.directions[layout.positions[feature]], best.categorical
    right_count = node.count - best.left_count
    _open_children(tree, index, best.left_count)
    node.gain, split.feature, split.bin, split.categorical = gain, feature, last, categorical
    if categorical:
        _copy_categories(split, best, True)
        split.missing_right = best.categories[0] & 1 == 0
    elif best.missing_count == 0:  # nothing to learn from, so follow the majority
        split.missing_right = right_count >= best.left_count
    else:
        split.missing_right = not missing_left
        if split.missing_right and right_count == best.missing_count:
            split.bin = BINS - 1  # only the missing go right, however large a later value is
    left, right = tree.nodes[node.left], tree.nodes[node.left + 1]
    bound_children(tree.state[0], node, left, right, best, direction)


@rule
def queue_key(gain: Number, leaf: int) -> int:
    """The leaf of greatest key splits next, and one of key 0 cannot. Ties go to the first leaf."""
    return select(gain > ZERO, cast(view(gain, int32), int64) << 32 | KEY_PLACES - leaf, 0)


@rule
def leaf_of_key(key: int) -> int:
    return KEY_PLACES - (key & KEY_PLACES)


@rule
def must_wait(node: Record, splits_left: int) -> bool:
    """Whether a node must be expanded before it splits. The last split's children do not matter."""
    return (not node.expanded) & (splits_left > 1)


@rule
def make_split(tree: Tree, index: int, leaf: int, rank: int) -> None:
    """Make a leaf's node the tree's split of this rank. Its right child becomes a new leaf."""
    left = tree.nodes[index].left
    tree.nodes[index].rank, tree.split_nodes[rank], tree.state[0].splits = rank, index, rank + 1
    tree.nodes[left].leaf, tree.nodes[left + 1].leaf = leaf, rank + 1
    tree.leaf_nodes[leaf], tree.leaf_nodes[rank + 1] = left, left + 1


@rule
def _enqueue(state: Record, queue: Array, node: Record) -> None:
    key = queue_key(node.gain, node.leaf)
    if not key:
        return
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
    state, most_splits = tree.state[0], tree.settings[0].max_leaves - 1
    if state.queued < 0:
        state.queued = 0
        _enqueue(state, tree.queue, tree.nodes[ROOT])
    while state.queued > 0 and state.splits < most_splits:
        leaf = leaf_of_key(tree.queue[0])
        index = tree.leaf_nodes[leaf]
        node = tree.nodes[index]
        if must_wait(node, most_splits - state.splits):
            return index
        _dequeue(state, tree.queue)
        make_split(tree, index, leaf, state.splits + 0)
        for side in range(2):
            _enqueue(state, tree.queue, tree.nodes[node.left + side])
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
    for which in range(3):
        tree.leaf_sums[k, which] = 0
    if k == tree.state[0].splits:
        return
    node, found = tree.nodes[tree.split_nodes[k]], tree.found[tree.split_nodes[k]]
    split, left, right = tree.splits[k], tree.nodes[node.left], tree.nodes[node.left + 1]
    split.feature, split.leaf, split.gain = found.feature, node.leaf, node.gain
    split.left = left.rank if left.rank >= 0 else ~left.leaf
    split.right = right.rank if right.rank >= 0 else ~right.leaf
    split.bin, split.missing_right = found.bin, found.missing_right
    split.categorical = found.categorical
    _copy_categories(split, found, found.categorical)
