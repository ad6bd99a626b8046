"""The one cut of a feature that a node tries under `splitter="random"`."""

from gbdt_kernels.rules.draws import draw
from gbdt_kernels.rules.primitives import Number, rule

CUT_DRAWS = -1  # an item of a node's path that is not a side


@rule
def drawn_cut(path: int, feature: Number, cuts: Number) -> Number:
    """One of range(cuts), or 0 if there is none."""
    return draw(draw(path, CUT_DRAWS), feature) * cuts >> 32


@rule
def drawn_bin(path: int, feature: Number, least: Number, greatest: Number) -> Number:
    """The last bin that goes left, given the least and greatest value bins of the node's rows.

    The split records this bin, even if it is empty, and the missing are tried on both sides of it.
    With one value bin it is that bin, which can part the values from the missing.
    """
    return least + drawn_cut(path, feature, greatest - least)
