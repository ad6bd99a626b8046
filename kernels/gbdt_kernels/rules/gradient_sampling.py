"""Minimal variance sampling: a row's chance is in proportion to the size of its gradient.

A row that is drawn stands for those that are not, so its gradient and hessian are divided by its
chance. A row that is left out gets a word of 0 or less.
"""

from numpy import float32, int32

from gbdt_kernels.rules.draws import draw
from gbdt_kernels.rules.fixed_point import pack_grad_hess
from gbdt_kernels.rules.primitives import Number, cast, rule, select, view
from gbdt_kernels.rules.records import record_type

# How one tree's rows are drawn. See `size_of`.
CHANCES = record_type(
    seed="i8",
    threshold="f4",  # the size at which a row is certain
    hessian_weight="f4",  # a power of two
)


@rule
def size_of(g: Number, h: Number, hessian_weight: Number) -> Number:
    """What a row's chance is in proportion to. The hessian's part bounds its reweighted hessian."""
    return select(abs(g) > h * hessian_weight, abs(g), h * hessian_weight)


@rule
def reweighted(word: Number, row: Number, seed: int, threshold: Number, weight: Number) -> Number:
    """What the search for splits sees of a row, by its number in the whole table."""
    g, h = view(cast(word, int32), float32), abs(view(cast(word >> 32, int32), float32))
    size = size_of(g, h, weight)
    bar = cast(cast(draw(seed, row) >> 8, int32), float32) * (threshold * float32(2.0**-24))
    is_out = (abs(g) <= bar) & (h * weight <= bar)  # so that a NaN stays, and is reported
    is_drawn = size < threshold
    g, h = select(is_drawn, g / size * threshold, g), select(is_drawn, h / size * threshold, h)
    # The leaves sum every row, so those left out must still bound the scales. Padding stays 0.
    bound = select(size > float32(0), pack_grad_hess(threshold, -threshold / weight), word & 0)
    return select(is_out, bound, pack_grad_hess(g, h))
