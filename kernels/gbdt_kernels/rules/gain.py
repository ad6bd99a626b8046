"""What a split is worth, and which of two splits wins.

Sums are integers and gains are float32, since workstation GPUs are slow in float64. The textbook
gain is a small difference of large squares, so both forms here are rearranged to cancel less.
"""

from typing import NamedTuple

from numpy import float32, int32, int64

from gbdt_kernels.rules.elementary import clip
from gbdt_kernels.rules.primitives import Number, Record, cast, rule, select, view
from gbdt_kernels.rules.records import Tree

ZERO = float32(0)
# Rounding leaves gains of up to about 2 ** -45 of its own score in a node whose rows all agree.
NOISE = float32(2.0**-42)
KEY_PLACES = (1 << 31) - 1
MAX_FEATURES = 1 << 22  # a key has 31 bits for the feature, the missing side and the bin


class Search(NamedTuple):
    """All that is the same for every split of one node."""

    g: Number
    h: Number
    count: Number
    min_rows: Number
    min_hessian: Number
    l1: Number
    l2: Number  # the children's
    inverse: Number  # of the children's total hessian
    value: Number  # of the node itself
    low: Number
    high: Number
    cost: Number  # of paying the penalties twice
    floor: Number
    constrained: Number


@rule
def leaf_value(g: Number, h: Number, l1: Number, low: Number, high: Number) -> Number:
    """The best constant within bounds, for a hessian that includes L2."""
    return clip((clip(g, -l1, l1) - g) / h, low, high)


@rule
def open_search(tree: Tree, node: Record, g: int, h: int, extra_l2: Number) -> Search:
    """Begin on a node with the sums `g` and `h`. Its children bear `extra_l2` more than it does."""
    settings, state = tree.settings[0], tree.state[0]
    l2, hessian = state.l2 + extra_l2, cast(h, float32)
    inverse = float32(1) / (hessian + l2 + l2)
    value = leaf_value(cast(g, float32), hessian + state.l2, state.l1, node.low, node.high)
    score, surplus = value * value * (hessian + state.l2), l2 + extra_l2
    if settings.constrained:
        cost = surplus * value * value + float32(2) * state.l1 * abs(value)
    else:
        cost = score * (surplus * inverse)
    return Search(
        g, h, node.count + 0, settings.min_rows, state.min_hessian, state.l1, l2, inverse, value,
        node.low, node.high, cost, max(state.min_gain, score * NOISE), settings.constrained,
    )  # fmt: skip


@rule
def _improvement(search: Search, g: Number, h: Number, value: Number) -> Number:
    """How much a child's loss falls as it moves from its parent's value to its own."""
    two = float32(2)
    smooth = (search.value - value) * (two * g + h * (search.value + value))
    return smooth + two * search.l1 * (abs(search.value) - abs(value))


@rule
def split_gain(search: Search, g: Number, h: Number, count: Number, direction: Number) -> Number:
    """The gain of sending rows with these sums left, or 0 if that is not allowed."""
    left_g, right_g = cast(g, float32), cast(search.g - g, float32)
    left_h, right_h = cast(h, float32), cast(search.h - h, float32)
    return gain_of_sides(search, left_g, right_g, left_h, right_h, count, direction)


@rule
def gain_of_sides(
    search: Search, left_g: Number, right_g: Number, left_h: Number, right_h: Number,
    count: Number, direction: Number,
) -> Number:  # fmt: skip
    """`split_gain`, from each side's sums as float32."""
    allowed = (count >= search.min_rows) & (count <= search.count - search.min_rows)
    allowed = allowed & (min(left_h, right_h) >= search.min_hessian)
    left_h, right_h = left_h + search.l2, right_h + search.l2
    if search.constrained:
        left = leaf_value(left_g, left_h, search.l1, search.low, search.high)
        right = leaf_value(right_g, right_h, search.l1, search.low, search.high)
        gain = _improvement(search, left_g, left_h, left)
        gain = gain + _improvement(search, right_g, right_h, right)
        allowed = allowed & (direction * (right - left) >= ZERO)
    else:
        left_fraction, right_fraction = left_h * search.inverse, right_h * search.inverse
        contrast = left_g * right_fraction - right_g * left_fraction
        gain = contrast * search.inverse * contrast / (left_fraction * right_fraction)
    gain = gain - search.cost
    return select(allowed & (gain > search.floor), gain, ZERO)


@rule
def split_key(gain: Number, feature: int, missing_left: int, bin_: int) -> int:
    """Pack a split into an integer, so that the greater one wins.

    Ties go to the first feature, missing right, and the first bin.
    """
    if gain <= ZERO:
        return 0
    place = feature << 9 | missing_left << 8 | bin_
    return cast(view(gain, int32), int64) << 32 | KEY_PLACES - place


@rule
def unpack_key(key: int) -> tuple[Number, int, int, int]:
    """The arguments of `split_key`."""
    place = KEY_PLACES - (key & KEY_PLACES)
    return view(cast(key >> 32, int32), float32), place >> 9, place >> 8 & 1, place & 255
