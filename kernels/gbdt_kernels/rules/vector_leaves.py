"""Growing one tree for all the outputs.

Its splits are searched on a *projection*: each row's gradients, weighted at random and added up
in the order of the outputs. A split's expected gain on that is the sum of its gains on the outputs,
if each had their mean hessian. Each leaf then takes its values from every output's own sums.
"""

from typing import NamedTuple

from numpy import float32, float64, int32, int64

from gbdt_kernels.rules.draws import WORD, draw
from gbdt_kernels.rules.primitives import Array, Number, cast, rule, view

# The sum of four random bytes is nearly normal. Signs alone did worse, since with few outputs they
# are often all alike, and the gradients of a softmax add up to nothing.
BYTES_MEAN, BYTES_SPREAD = 510.5, (4 * (256**2 - 1) / 12) ** 0.5  # the half keeps a weight from 0
MAGNITUDE = 0x7FFFFFFF  # of a float32's bits


class Vectors(NamedTuple):
    """What the passes over rows and outputs read and write, on a device."""

    grad_hess: Array  # as in `Rows`
    scores: Array
    emphasis: Array  # float32 by output: the spread of its weights
    projected: Array  # int64 by padded row: the packed gradient and hessian that are searched
    leaves: Array  # int32 by padded row
    sampling_group_ids: Array  # see `is_sampled`
    tops: Array  # int32 by output and then G or H: the greatest `magnitude`


@rule
def projection_weights(emphasis: Array, seed: int, output: int) -> tuple[Number, Number]:
    """The factors on an output's gradient and on its hessian, for the tree with this seed."""
    own = draw(draw(seed, WORD), output)
    total = (own & 255) + (own >> 8 & 255) + (own >> 16 & 255) + (own >> 24)
    normal = (cast(total, float32) - float32(BYTES_MEAN)) * float32(1 / BYTES_SPREAD)
    size = emphasis[output]
    return normal * size, size * size / cast(len(emphasis), float32)


@rule
def magnitude(value: Number) -> Number:
    """An int32 that orders float32s by their absolute values."""
    return cast(view(value, int32) & MAGNITUDE, int32)


@rule
def sum_unit(top: int, bits: int) -> Number:
    """The power of two of which no value up to the magnitude `top` has more than 2 ** bits."""
    return view((cast(top >> 23, int64) - 126 - bits + 1023) << 52, float64)


@rule
def rounder_for(top: int, bits: int) -> Number:
    """The float64 whose last place is the `sum_unit`, with room on both sides."""
    return sum_unit(top, bits) * (1.5 * 2.0**52)


@rule
def in_units(value: Number, rounder: Number) -> Number:
    """Round a float32 to a whole number of units, by one addition, which any processor has."""
    return view(cast(value, float64) + rounder, int64) - view(rounder, int64)
