"""Ruling out the cells of a sparse histogram that cannot hold a node's best split.

The gain is convex in the sums of one side, so over a cell it is greatest at a corner of the box
that holds those sums. The corners are tried without the limits and costs, which only lower a gain.
"""

from numpy import float32, inf, int64

from gbdt_kernels.rules.gain import ZERO, Search, split_gain, unpack_key
from gbdt_kernels.rules.primitives import Number, cast, rule

# A gain's root is rounded by a few parts in 2 ** 24 of itself and of the root of the node's score.
# By (a + b) ** 2 <= (1 + d) a ** 2 + (1 + 1 / d) b ** 2, these shares of the two cover that well.
GAIN_MARGIN, SCORE_MARGIN = float32(2.0**-8), float32(2.0**-28)


@rule
def _least_hessian(search: Search) -> int:
    """A hessian sum that every allowed side reaches, however its comparison rounds."""
    return max(cast(min(search.min_hessian, cast(search.h, float32)) / float32(2), int64), 1)


@rule
def gain_to_beat(search: Search, key: int) -> Number:
    """What a corner's gain must reach, for its cell to rival the split with this key."""
    gain = max(unpack_key(key)[0], search.floor)
    score = search.value * search.value * (cast(search.h, float32) + search.l2 + search.l2)
    score += search.l1 * (search.l1 / (cast(_least_hessian(search), float32) + search.l2))
    return (gain + search.cost) * (float32(1) - GAIN_MARGIN) - score * SCORE_MARGIN


@rule
def corner_gain(search: Search, g: Number, h: Number) -> Number:
    """An upper bound on the gain of a split that has these sums on either side."""
    free = Search(
        search.g, search.h, 0, 0, ZERO, search.l1, search.l2, search.inverse, search.value,
        search.low, search.high, ZERO, float32(-inf), search.constrained,
    )  # fmt: skip
    least = _least_hessian(search)
    return split_gain(free, g, min(max(h, least), search.h - least), h & 0, ZERO)


@rule
def box_gain(
    search: Search, g: Number, h: Number, above: Number, below: Number, hessian: Number
) -> Number:
    """As `corner_gain`, when any rows of a cell with the last three sums may leave that side."""
    low, high = g - above, g - below
    light = max(corner_gain(search, low, h - hessian), corner_gain(search, high, h - hessian))
    return max(light, max(corner_gain(search, low, h), corner_gain(search, high, h)))


@rule
def has_room(search: Search, count: Number, inside: Number) -> Number:
    """Whether both sides could make leaves, if `inside` rows may leave one that has `count`."""
    return (count >= search.min_rows) & (count - inside <= search.count - search.min_rows)
