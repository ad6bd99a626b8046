"""Laying a forest out for TreeSHAP, which the host does for both devices."""

from gbdt_kernels.cpu.compiler import kernel
from gbdt_kernels.rules.primitives import Array, rule
from gbdt_kernels.rules.records import Forest, leaf_width, record_type

SUBTREE = record_type(cover="f8", mean="f8", splits="i8", node="i8", first_step="i8")


@rule
def _child(child: int, subtrees: Array, covers: Array, values: Array) -> tuple[float, float, int]:
    """A child's cover, mean value and number of splits."""
    if child < 0:
        return covers[~child], values[~child], 0
    return subtrees[child].cover, subtrees[child].mean, subtrees[child].splits


@rule
def _sum_subtrees(
    splits: Array, covers: Array, values: Array, subtrees: Array, nodes: Array
) -> None:
    """Find each subtree's cover and mean, from the leaves up. An empty node divides evenly."""
    for k in range(len(splits) - 1, -1, -1):
        own, left, right = subtrees[k], nodes[2 * k], nodes[2 * k + 1]
        left_cover, left_mean, left_splits = _child(splits[k].left, subtrees, covers, values)
        right_cover, right_mean, right_splits = _child(splits[k].right, subtrees, covers, values)
        own.cover, own.splits = left_cover + right_cover, 1 + left_splits + right_splits
        left.cover_fraction = left_cover / own.cover if own.cover else 0.5
        right.cover_fraction = right_cover / own.cover if own.cover else 0.5
        own.mean = left.cover_fraction * left_mean + right.cover_fraction * right_mean


@rule
def _link(nodes: Array, at: int, parent: int, player: int) -> None:
    """Fill in what node `at` inherits from the path above it."""
    node, above, earlier = nodes[at], nodes[parent], parent
    while nodes[earlier].parent >= 0 and nodes[earlier].player != player:
        earlier = nodes[earlier].parent
    node.parent, node.earlier, node.player = parent, earlier, player
    node.players = above.players + (nodes[earlier].parent < 0)
    node.slot = (above.slot + 1) // 2 * 2 + 1 + at % 2  # two for each level
    node.zero_fraction = nodes[earlier].zero_fraction * node.cover_fraction


@kernel
def trace_paths(
    forest: Forest, covers: Array, players: Array, subtrees: Array, nodes: Array, steps: Array,
    points: Array, means: Array,
) -> None:  # fmt: skip
    """Fill zeroed `nodes` but for their chances, the `steps`, and each tree's `points`.

    Each tree's mean is added to `means`, which is by output.
    """
    first_value = 0
    for tree in range(len(points)):
        first, last = forest.first_split[tree], forest.first_split[tree + 1]
        splits, width = forest.splits[first:last], leaf_width(forest.outputs[tree], len(means))
        for element in range(width):
            values = forest.values[first_value + element :: width]
            _sum_subtrees(splits, covers[first + tree :], values, subtrees, nodes[2 * first :])
            mean = subtrees[0].mean if len(splits) else values[0]
            means[max(forest.outputs[tree], 0) + element] += mean
        root = 2 * len(forest.splits) + tree
        nodes[root].parent, nodes[root].zero_fraction = -1, 1.0
        subtrees[0].node, subtrees[0].first_step = root, 2 * first
        for k in range(len(splits)):
            split, step = splits[k], subtrees[k].first_step
            steps[step] = first + k
            step += 1
            for side, child in enumerate((split.left, split.right)):
                at = 2 * (first + k) + side
                _link(nodes, at, subtrees[k].node, players[split.feature])
                points[tree] = max(points[tree], (nodes[at].players + 1) // 2)
                if child >= 0:
                    subtrees[child].node, subtrees[child].first_step = at, step
                    step += 2 * subtrees[child].splits
                else:
                    nodes[at].first_value = len(means) + first_value + ~child * width
            steps[step] = ~(first + k)
        first_value += (len(splits) + 1) * width


@kernel
def tabulate_chances(nodes: Array, points: Array, places: Array, chances: Array) -> None:
    """Write `Paths.chances`.

    `points` is by node, and `places` [number of points, point] has each rule's values of t.
    """
    first = 0
    for at in range(len(nodes)):
        nodes[at].first_chance = first
        for t in places[points[at], : points[at]]:
            chances[first] = t / (t + nodes[at].zero_fraction * (1.0 - t))
            first += 1
