"""Counting the pairs of rows whose risks are in the order of their events."""

from gbdt_kernels.cpu.compiler import kernel
from gbdt_kernels.rules.primitives import Array, rule


@rule
def _weight_up_to(tree: Array, rank: int) -> float:
    total = 0.0
    while rank > 0:
        total += tree[rank]
        rank &= rank - 1
    return total


@kernel
def discordant_weight(
    by_end: Array, by_start: Array, ended: Array, ranks: Array, weights: Array, tree: Array
) -> float:
    """Weigh the pairs in which the earlier row has the lower risk. A tie counts half.

    Row `by_start[k]` is known to outlast the first `ended[k]` rows of `by_end`. `ranks` order the
    risks from 1, and `tree` is zeros with room for a Fenwick tree over them.
    """
    total, entered = 0.0, 0
    for k in range(len(by_start)):
        while entered < ended[k]:
            rank, weight = ranks[by_end[entered]], weights[by_end[entered]]
            while rank < len(tree):
                tree[rank] += weight
                rank += rank & -rank
            entered += 1
        row = by_start[k]
        lower = _weight_up_to(tree, ranks[row] - 1) + _weight_up_to(tree, ranks[row])
        total += weights[row] * lower
    return total / 2
