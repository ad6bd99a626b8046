"""What each row adds to its leaf's counters in a line search.

A rule takes the leaf's own int64 and returns a counter's number, an amount for that counter and
one for the next. Amounts are integers, so no order of adding changes the result.
"""

from typing import NamedTuple

from numpy import float32, float64, int32, int64

from gbdt_kernels.rules.draws import WORD
from gbdt_kernels.rules.elementary import clip, power_of_two
from gbdt_kernels.rules.fixed_point import quantize
from gbdt_kernels.rules.losses import residual
from gbdt_kernels.rules.primitives import Array, Number, cast, rule, select, view
from gbdt_kernels.rules.records import Rows

DIGIT_BITS = 8
DIGITS = 1 << DIGIT_BITS
COUNTERS = DIGITS + 1
SIGN = 1 << 31


class Pass(NamedTuple):
    """One pass over the rows that a tree learned from."""

    rows: int
    seed: int
    sample_below: int
    sampling_group_ids: Array  # see `is_sampled`
    output: int
    bits: int  # of an amount
    shift: int  # of the digit in a residual's key


@rule
def _weight(rows: Rows, at: Number, now: Pass) -> Number:
    """A row's weight in the pass's integer units, and at least 1."""
    return max(rows.weights[at] * power_of_two(now.bits - 1), float32(1))


@rule
def _digit(rows: Rows, at: Number, now: Pass, known: Number, value: Number) -> Number:
    """Add a row's weight to the counter of its key's next digit, if the key begins as `known`."""
    bits = cast(view(cast(value, float32), int32), int64)
    key = (bits ^ (bits >> 31 | SIGN)) & WORD  # unsigned keys compare as the floats do
    amount = select(key >> now.shift + DIGIT_BITS == known, cast(_weight(rows, at, now), int64), 0)
    return key >> now.shift & DIGITS - 1, amount, amount * 0


@rule
def residual_digit(rows: Rows, at: Number, now: Pass, known: Number) -> Number:
    """The weight of each next digit, among the residuals whose keys begin with `known`."""
    return _digit(rows, at, now, known, residual(rows, now.output, at))


@rule
def size_digit(rows: Rows, at: Number, now: Pass, known: Number) -> Number:
    """As `residual_digit`, for the residuals' absolute values."""
    return _digit(rows, at, now, known, abs(residual(rows, now.output, at)))


@rule
def huber_pull(rows: Rows, at: Number, now: Pass, value_bits: Number) -> Number:
    """The slope of the Huber loss at a leaf value, in thresholds, and the weight within one."""
    weight, exact = cast(_weight(rows, at, now), float64), residual(rows, now.output, at)
    pull = (exact - view(value_bits, float64)) / rows.constants[1 + now.output]
    counter = view(exact, int64) >> 32 & DIGITS - 2  # any even counter, so that atomics seldom meet
    inside = select(abs(pull) <= 1.0, weight, 0.0)
    return counter, cast(weight * clip(pull, -1.0, 1.0), int64), cast(inside, int64)


@rule
def grad_hess_sums(rows: Rows, at: Number, now: Pass, unused: Number) -> Number:
    """The gradient and the hessian, in units of 2 ** -bits."""
    word, scale = rows.grad_hess[now.output][at], power_of_two(now.bits)
    g, h = quantize(word, scale, scale)
    return word >> 8 & DIGITS - 2, g, h
