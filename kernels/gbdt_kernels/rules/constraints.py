"""Which features a node may split on, and the bounds that it hands to its children."""

from numpy import float32

from gbdt_kernels.rules.draws import shuffled
from gbdt_kernels.rules.gain import ZERO, leaf_value
from gbdt_kernels.rules.primitives import Number, Record, cast, rule
from gbdt_kernels.rules.records import Layout, Tree


@rule
def may_interact(tree: Tree, layout: Layout, node: Record, feature: int) -> bool:
    """Whether one interaction group, if there are any, holds `feature` and those above `node`."""
    for word in range(layout.groups.shape[1]):
        groups, above = layout.groups[feature, word], node
        while above.depth > 0:
            groups &= layout.groups[tree.found[above.parent].feature, word]
            above = tree.nodes[above.parent]
        if groups:
            return True
    return layout.groups.shape[1] == 0


@rule
def may_split_on(tree: Tree, layout: Layout, node: Record, position: int) -> bool:
    """Whether feature sampling and the interaction groups offer a feature to a node."""
    settings = tree.settings[0]
    offered, among = settings.split_features, settings.tree_features
    if position >= among or (offered < among and shuffled(node.path, position, among) >= offered):
        return False
    return may_interact(tree, layout, node, layout.features[position])


@rule
def bound_children(
    state: Record, node: Record, left: Record, right: Record, best: Record, direction: Number
) -> None:
    """Hand a node's bounds down. Under a monotone split, the sides' midpoint divides them."""
    left.low, left.high, right.low, right.high = node.low, node.high, node.low, node.high
    if direction == ZERO:
        return
    middle = ZERO
    for g, h in ((best.left_g, best.left_h), (best.g - best.left_g, best.h - best.left_h)):
        hessian = cast(h, float32) + state.l2
        middle += float32(0.5) * leaf_value(
            cast(g, float32), hessian, state.l1, node.low, node.high
        )
    if direction > ZERO:
        left.high = right.low = middle
    else:
        left.low = right.high = middle
