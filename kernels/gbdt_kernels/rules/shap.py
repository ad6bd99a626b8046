"""Exact TreeSHAP in quadrature form, with no branch on a row.

Let each player be known with chance t. A row then flows down a tree: at a split it goes its own way
if the player is known, and is otherwise divided as the cover was. A Shapley value is the integral
over t of what knowing the player adds. That is a polynomial, so a Gauss-Legendre rule with half as
many points as a path has players is exact, and nothing is divided or builds up error with depth.

Each tree is walked depth first. `flows` holds, for each node in hand and each point, the flow into
the node on the way down, and that flow times the values below on the way up.

A tree with vector leaves would need that walk for each output. Instead, the flow alone goes down
once, and each leaf credits the edges above it with all its values. Interactions take the long way.

`own` indexes a row's scratch and `row` its results. On the CPU, both are lanes.
"""

from typing import NamedTuple

from gbdt_kernels.rules.primitives import Array, Number, rule, select
from gbdt_kernels.rules.records import record_type

NO_VALUES = -1  # in place of an element of the leaves' values

# A node, and the edge into it. The children of split s are nodes 2s and 2s + 1; roots come last.
PATH_NODE = record_type(
    parent="i8",  # -1 for a root
    earlier="i8",  # the nearest node above whose edge has the same player, or else the root
    first_chance="i8",
    player="i4",
    players="i4",  # on the path to here
    slot="i4",  # in the scratch; 0 for a root
    cover_fraction="f8",  # of the parent's cover
    zero_fraction="f8",  # the product of the player's cover fractions down to here
    first_value="i8",  # a leaf's place in `Paths.values`, or 0
)


class Paths(NamedTuple):
    """A forest, laid out for the walk."""

    splits: Array  # SPLIT
    first_split: Array  # int64 by tree, and one past the last
    outputs: Array  # as in `Forest`
    values: Array  # a 1 for each output, which is what an inner node has, and then the forest's
    nodes: Array  # PATH_NODE
    steps: Array  # int64, two for each split: s on the way down, and ~s on the way up
    points: Array  # int64 by tree: how many its rule has
    chances: Array  # by node and point: that its player is known, for a row that takes its edges
    stretches: Array  # [number of points, point]: 1 / (t (1 - t))
    weights: Array  # [number of points, point]: the rule's weight, times the stretch


class Scratch(NamedTuple):
    """The state of the walk. The last axis is the rows in hand."""

    flows: Array  # by slot and point
    follows: Array  # by slot: 1 if the row takes all of the player's edges down to here, or 0


@rule
def begin_tree(paths: Paths, points: int, scratch: Scratch, own: Number) -> None:
    """Start the flow into a tree's root, at each point of its quadrature rule."""
    scratch.follows[0][own] = 1.0
    for point in range(points):
        scratch.flows[point][own] = paths.weights[points, point]


@rule
def descend(
    paths: Paths, split: int, points: int, scratch: Scratch, own: Number, goes_right: Number,
    element: int,
) -> None:  # fmt: skip
    """Divide a node's flow between its children.

    `goes_right` is 0.0 or 1.0, and `element` is which of a leaf's values multiplies its flow.
    """
    flows, follows = scratch
    left, right = paths.nodes[2 * split], paths.nodes[2 * split + 1]
    earlier = paths.nodes[left.earlier]
    above, below = paths.nodes[left.parent].slot * points, left.slot * points
    before, followed = earlier.first_chance, follows[earlier.slot][own]
    to_right = followed * goes_right
    to_left = followed - to_right
    follows[left.slot][own], follows[right.slot][own] = to_left, to_right
    left_value = paths.values[select(element == NO_VALUES, 0, left.first_value + element)]
    right_value = paths.values[select(element == NO_VALUES, 0, right.first_value + element)]
    left_fraction = left.cover_fraction * left_value
    right_fraction = right.cover_fraction * right_value
    left_turn, right_turn = to_left * left_value, to_right * right_value
    for point in range(points):
        flow = flows[above + point][own]
        known = flow * paths.chances[before + point]
        unknown = flow - known * followed
        flows[below + point][own] = unknown * left_fraction + known * left_turn
        flows[below + points + point][own] = unknown * right_fraction + known * right_turn


@rule
def ascend(
    paths: Paths, split: int, points: int, scratch: Scratch, own: Number, values: Array, row: Number
) -> None:
    """Join the children's flows, and credit the split's player in `values` [player, row].

    The credit at each point is left in place of the left child's flow.
    """
    flows, follows = scratch
    left, right = paths.nodes[2 * split], paths.nodes[2 * split + 1]
    earlier = paths.nodes[left.earlier]
    above, below = paths.nodes[left.parent].slot * points, left.slot * points
    before, on_left, on_right = earlier.first_chance, left.first_chance, right.first_chance
    to_left, to_right = follows[left.slot][own], follows[right.slot][own]
    followed, total = to_left + to_right, values[left.player][row]
    for point in range(points):
        from_left, from_right = flows[below + point][own], flows[below + points + point][own]
        flow = from_left + from_right
        credit = (
            from_left * paths.chances[on_left + point] * to_left
            + from_right * paths.chances[on_right + point] * to_right
            - flow * paths.chances[before + point] * followed
        )
        flows[above + point][own], flows[below + point][own] = flow, credit
        total = total + credit
    values[left.player][row] = total


@rule
def credit_vectors(
    paths: Paths, split: int, points: int, scratch: Scratch, own: Number, values: Array, row: Number
) -> None:
    """After a `descend` with NO_VALUES, credit its leaves in `values` [output, player, row]."""
    flows, follows = scratch
    for child in range(2 * split, 2 * split + 2):
        leaf, at = paths.nodes[child], child
        while leaf.first_value and paths.nodes[at].parent >= 0:
            edge = paths.nodes[at]
            earlier = paths.nodes[edge.earlier]
            new = old = follows[0][own] * 0.0
            for point in range(points):
                flow = flows[leaf.slot * points + point][own]
                new = new + flow * paths.chances[edge.first_chance + point]
                old = old + flow * paths.chances[earlier.first_chance + point]
            share = new * follows[edge.slot][own] - old * follows[earlier.slot][own]
            player, first = edge.player, leaf.first_value
            for output in range(len(values)):
                credits = values[output, player]
                credits[row] = credits[row] + share * paths.values[first + output]
            at = edge.parent


@rule
def interact(
    paths: Paths, split: int, points: int, scratch: Scratch, own: Number, interactions: Array,
    row: Number,
) -> None:  # fmt: skip
    """After `ascend`, credit each edge above in `interactions` [lower player, upper, row]."""
    flows, follows = scratch
    left = paths.nodes[2 * split]
    credits, at = left.slot * points, left.parent
    while paths.nodes[at].parent >= 0:
        upper = paths.nodes[at]
        if upper.player != left.player:
            earlier = paths.nodes[upper.earlier]
            now, before = follows[upper.slot][own], follows[earlier.slot][own]
            total = interactions[left.player, upper.player][row]
            for point in range(points):
                stretch = paths.stretches[points, point]
                new = paths.chances[upper.first_chance + point] * stretch
                old = paths.chances[earlier.first_chance + point] * stretch
                total = total + flows[credits + point][own] * (now * new - before * old)
            interactions[left.player, upper.player][row] = total
        at = upper.parent
