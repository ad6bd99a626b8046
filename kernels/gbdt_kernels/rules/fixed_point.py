"""Gradients as integers, so that their sums are exact and ignore order.

One limb of 15 bits and a sign is the fast case, and serves most trees. When a few rows dwarf the
rest, they set the scale and would flatten the others, so the tree gets a second limb or a third.
"""

from numpy import float32, float64, int32, int64

from gbdt_kernels.rules.elementary import power_of_two
from gbdt_kernels.rules.primitives import Array, Number, Record, cast, rule, select, view
from gbdt_kernels.rules.records import G, H

LIMB_BITS = 15
LIMB_MASK = (1 << LIMB_BITS) - 1
MAX_LIMBS = 3
MAX_BITS = 42  # the CPU sums 2 ** 11 hessians and their count in one word
FEW_ROWS = 128  # in so small a table gains often tie, and full width costs nothing
TYPICAL_BITS = 5  # the least that a row of typical size may keep

# `exponent_stats` is int64 [G or H, statistic], over the float32 exponents of non-zero values.
TOP, TOTAL, NONZERO = range(3)
LEAST_EXPONENT = 47  # 2 ** -80; a smaller top would need a scale past the range of float32
NOT_FINITE = 255
MAX_PENALTY = 2.0**100  # stops every split, and still leaves float32 room to compute with


def sum_bits(rows: int) -> int:
    """The most bits that each of this many rows may have, if their sum is to fit in int64."""
    return min(MAX_BITS, 62 - rows.bit_length())


@rule
def pack_grad_hess(g: Number, h: Number) -> Number:
    """A gradient and a hessian in one word, so that fetching them is one load."""
    return cast(view(h, int32), int64) << 32 | cast(view(g, int32), int64) & 0xFFFFFFFF


@rule
def middle_gradient(grad_hess: Array, rows: int) -> Number:
    """The median over the first, middle and last rows, so that one outlier cannot be it."""
    first = view(cast(grad_hess[0], int32), float32)
    middle = view(cast(grad_hess[rows // 2], int32), float32)
    last = view(cast(grad_hess[rows - 1], int32), float32)
    return max(min(first, last), min(max(first, last), middle))


@rule
def exponents(word: Number, middle: Number) -> tuple[Number, Number, Number]:
    """The biased exponents of a word's gradient, of its detail, and of its hessian; 0 for a zero.

    An outlier shifts the starting score, and so every gradient alike. The detail that tells rows
    apart is then the difference from the `middle_gradient`.
    """
    gap = view(cast(word, int32), float32) - middle
    size, apart = word >> 23 & 255, cast(view(gap, int32), int64) >> 23 & 255
    return size, select(apart > 0, min(size, apart), size), word >> 55 & 255


@rule
def quantize(word: Number, g_scale: Number, h_scale: Number) -> tuple[Number, Number]:
    """Round a gradient and a hessian to integers. A hessian never rounds to zero."""
    g = view(cast(word, int32), float32) * g_scale
    h = view(cast(word >> 32, int32), float32) * h_scale
    half = float32(0.5)
    return cast(g + select(g < float32(0), -half, half), int64), cast(
        max(h + half, float32(1)), int64
    )


@rule
def histogram_grad_hess(state: Record, word: Number) -> tuple[Number, Number]:
    """A row's integers at the tree's width."""
    g, h = quantize(word, state.g_scale, state.h_scale)
    return min(g, state.largest), min(h, state.largest)


@rule
def limb_of(value: int, limb: int, limbs: int) -> int:
    """One limb of a value, from the lowest. The top one keeps the sign, so each fits int16."""
    return value >> limb * LIMB_BITS & select(limb == limbs - 1, -1, LIMB_MASK)


@rule
def _bits_needed(exponent_stats: Array, which: int) -> int:
    """The width at which a row of the geometric-mean size keeps TYPICAL_BITS."""
    if exponent_stats[which, NONZERO] == 0:
        return TYPICAL_BITS
    return (
        exponent_stats[which, TOP]
        - exponent_stats[which, TOTAL] // exponent_stats[which, NONZERO]
        + TYPICAL_BITS
    )


@rule
def _scale(exponent_stats: Array, which: int, bits: int) -> Number:
    """The power of two that brings the greatest value to just under `bits` bits."""
    return power_of_two(bits + 126 - max(exponent_stats[which, TOP], LEAST_EXPONENT))


@rule
def set_precision(state: Record, settings: Record, exponent_stats: Array) -> None:
    """Choose a tree's width and scales, and put the penalties in their units."""
    needed = max(_bits_needed(exponent_stats, G), _bits_needed(exponent_stats, H))
    if settings.all_rows < FEW_ROWS:
        needed = MAX_BITS
    state.limbs = min((needed + LIMB_BITS - 1) // LIMB_BITS, MAX_LIMBS)
    bits = min(state.limbs * LIMB_BITS, settings.sum_bits)
    state.largest = (1 << bits) - 1
    state.finite = max(exponent_stats[G, TOP], exponent_stats[H, TOP]) < NOT_FINITE
    state.g_scale, state.h_scale = _scale(exponent_stats, G, bits), _scale(exponent_stats, H, bits)
    state.leaf_g_scale = _scale(exponent_stats, G, settings.sum_bits)
    state.leaf_h_scale = _scale(exponent_stats, H, settings.sum_bits)

    g_scale, h_scale = cast(state.g_scale, float64), cast(state.h_scale, float64)
    state.min_hessian = min(settings.min_hessian * h_scale, MAX_PENALTY)
    state.min_gain = min(settings.min_gain * g_scale * g_scale / h_scale, MAX_PENALTY * 2.0**27)
    state.l1 = min(settings.l1 * g_scale, MAX_PENALTY)
    state.l2 = min(settings.l2 * h_scale, MAX_PENALTY)
    state.category_smoothing = min(settings.category_smoothing * h_scale, MAX_PENALTY)
    state.category_l2 = min(settings.category_l2 * h_scale, MAX_PENALTY)
