"""Counting the pairs of rows whose risks are in the order of their events."""

from gbdt_kernels.cpu.compiler import kernel
from gbdt_kernels.rules.primitives import Array, rule


@rule
def _weight_up_to(tree: Array, rank: int) -> int:
    total = 0
    while rank > 0:
        total += tree[rank]
        rank &= rank - 1
    return total


@kernel
def add_discordant(
    ranks: Array, weights: Array, ended: Array, bounds: Array, tree: Array, found: Array
) -> None:
    """Add to each later row twice the weight of earlier ones of lower risk. A tie counts half.

    The earlier rows come in the order of their ends, with integer weights, and `ranks` that order
    their risks from 1. The later row `k` outlasts the first `ended[k]` of them. Its risk exceeds
    the rank `bounds[0, k]`, and reaches `bounds[1, k]`. `tree` is zeros, for a Fenwick tree.
    """
    entered = 0
    for k in range(len(ended)):
        while entered < ended[k]:
            rank = ranks[entered]
            while rank < len(tree):
                tree[rank] += weights[entered]
                rank += rank & -rank
            entered += 1
        found[k] += _weight_up_to(tree, bounds[0, k]) + _weight_up_to(tree, bounds[1, k])
