"""A line search: passes that add each row to its leaf's counters, and what is made of the counters.

A pass's rule takes the leaf's own int64 and returns a counter's number, an amount for that counter
and one for the next. Amounts are integers, so no order of adding changes the result.
"""

from typing import NamedTuple

from numpy import float32, float64, int32, int64, nan

from gbdt_kernels.rules.draws import WORD
from gbdt_kernels.rules.elementary import clip, power_of_two
from gbdt_kernels.rules.fixed_point import quantize
from gbdt_kernels.rules.losses import residual
from gbdt_kernels.rules.primitives import Array, Number, cast, rule, select, view
from gbdt_kernels.rules.records import Rows

KEY_BITS = 32
SIGN = 1 << 31
MAX_STEPS = 40  # of Newton's method
TOLERANCE = 1e-4  # of Huber's threshold; the last step is then far closer still
LEVEL, LEAST = range(2)


class Pass(NamedTuple):
    """One pass over the rows that a tree learned from. That tree's STATE has the seed."""

    rows: int
    sample_below: int
    sampling_group_ids: Array  # see `is_sampled`
    output: int
    bits: int  # of an amount
    shift: int = 0  # of the digit in a residual's key


class Tally(NamedTuple):
    """The counters of each leaf. Whatever reads them leaves them at zero for the next pass."""

    leaves: Array  # int32 by padded row
    keys: Array  # int32 by padded row, which a quantile's first pass writes for the others
    own: Array  # int64 by leaf: the digits that are known so far, or the bits of a trial value
    counters: Array  # int64 [copy, counter]; see `first_counter`. A pass sums into the first copy.
    is_needed: Array  # one int64; while it is 0, a pass does nothing
    digit_bits: int  # of a counter's number


class Search(NamedTuple):
    """What a line search keeps between its passes."""

    aim: Array  # float64: the quantile's LEVEL, and the LEAST value that it may have
    wanted: Array  # int64 by leaf: the weight still to pass, among keys with the known digits
    low: Array  # float64 by leaf: bounds on the minimum of Huber's loss
    high: Array
    steps_left: Array  # one int64, for Newton's method


@rule
def first_counter(digit_bits: int, leaf: Number) -> Number:
    """Where a leaf's counters begin. A spare one keeps the leaves in different sets of a cache."""
    return leaf * ((1 << digit_bits) + 1)


@rule
def _weight(rows: Rows, at: Number, now: Pass) -> Number:
    """A row's weight in the pass's integer units, and at least 1."""
    return max(rows.weights[at] * power_of_two(now.bits - 1), float32(1))


@rule
def _first_digit(rows: Rows, at: Number, now: Pass, tally: Tally, value: Number) -> Number:
    """Keep a value's key, and add the row's weight to the counter of its first digit."""
    bits = cast(view(cast(value, float32), int32), int64)
    key = (bits ^ (bits >> 31 | SIGN)) & WORD  # unsigned keys compare as the floats do
    tally.keys[at], amount = cast(key, int32), cast(_weight(rows, at, now), int64)
    return key >> now.shift, amount, amount * 0


@rule
def residual_digit(rows: Rows, at: Number, now: Pass, tally: Tally, unused: Number) -> Number:
    """The weight of each first digit of the residuals' keys."""
    return _first_digit(rows, at, now, tally, residual(rows, now.output, at))


@rule
def size_digit(rows: Rows, at: Number, now: Pass, tally: Tally, unused: Number) -> Number:
    """As `residual_digit`, for the residuals' absolute values."""
    return _first_digit(rows, at, now, tally, abs(residual(rows, now.output, at)))


@rule
def begins_with(tally: Tally, row: int, now: Pass, known: int) -> bool:
    """Whether a row's key has the known digits."""
    return (tally.keys[row] & WORD) >> now.shift + tally.digit_bits == known


@rule
def next_digit(rows: Rows, row: int, now: Pass, tally: Tally, known: int) -> tuple[int, int, int]:
    """The weight of each next digit, among the few keys that begin with `known`. Not on vectors."""
    if not begins_with(tally, row, now, known):
        return 0, 0, 0
    digit = tally.keys[row] >> now.shift & (1 << tally.digit_bits) - 1
    return digit, cast(_weight(rows, row, now), int64), 0


@rule
def huber_pull(rows: Rows, at: Number, now: Pass, tally: Tally, value_bits: Number) -> Number:
    """The slope of the Huber loss at a leaf value, in thresholds, and the weight within one."""
    weight, exact = cast(_weight(rows, at, now), float64), residual(rows, now.output, at)
    pull = (exact - view(value_bits, float64)) / rows.constants[1 + now.output]
    inside = select(abs(pull) <= 1.0, weight, 0.0)
    return value_bits * 0, cast(weight * clip(pull, -1.0, 1.0), int64), cast(inside, int64)


@rule
def grad_hess_sums(rows: Rows, at: Number, now: Pass, tally: Tally, unused: Number) -> Number:
    """The gradient and the hessian, in units of 2 ** -bits."""
    word, scale = rows.grad_hess[now.output][at], power_of_two(now.bits)
    g, h = quantize(word, scale, scale)
    return word * 0, g, h


@rule
def weight_wanted(now: Pass, tally: Tally, search: Search, leaf: int, total: int) -> int:
    """The weight that a leaf's digits must reach, given their total. It is 0 for an empty leaf."""
    if now.shift + tally.digit_bits < KEY_BITS:
        return search.wanted[leaf]
    return min(max(cast(total * search.aim[LEVEL], int64), 1), total)


@rule
def choose_digit(
    now: Pass, tally: Tally, search: Search, leaf: int, digit: int, wanted: int, found: Array
) -> None:
    """Take the digit, from this one on, that reaches a weight. The last gives `found` its value."""
    counters, first = tally.counters[0], first_counter(tally.digit_bits, leaf)
    while counters[first + digit] < wanted:
        wanted -= counters[first + digit]
        digit += 1
    search.wanted[leaf] = wanted
    if now.shift + tally.digit_bits < KEY_BITS:
        digit += tally.own[leaf] << tally.digit_bits
    if now.shift:
        tally.own[leaf] = digit
        return
    bits = select(wanted == 0, 0, digit ^ select(digit >= SIGN, SIGN, WORD))
    value = cast(view(cast(bits, int32), float32), float64)
    found[leaf] = select(value < search.aim[LEAST], search.aim[LEAST], value)
    if leaf == 0:
        search.steps_left[0] = MAX_STEPS


@rule
def newton_step(
    value: Number, low: Number, high: Number, slope: Number, weight: Number, threshold: Number
) -> tuple[Number, Number, Number, Number]:
    """Step towards the minimum of Huber's loss, or bisect if that would leave its bounds.

    Return the new value and bounds, and whether the value has settled.
    """
    low, high = select(slope >= 0.0, value, low), select(slope <= 0.0, value, high)
    stepped = value + threshold * slope / select(weight > 0.0, weight, nan)
    moved = select((low <= stepped) & (stepped <= high), stepped, (low + high) / 2.0)
    return moved, low, high, abs(moved - value) <= TOLERANCE * threshold


@rule
def move_leaf(rows: Rows, now: Pass, tally: Tally, search: Search, leaf: int, found: Array) -> bool:
    """Take a `newton_step` from the counters of `huber_pull`, and say if the leaf has settled."""
    counters, first = tally.counters[0], first_counter(tally.digit_bits, leaf)
    slope, weight = cast(counters[first], float64), cast(counters[first + 1], float64)
    counters[first] = counters[first + 1] = 0
    value, threshold = view(tally.own[leaf], float64), rows.constants[1 + now.output]
    if search.steps_left[0] == MAX_STEPS:
        search.low[leaf], search.high[leaf] = value - threshold, value + threshold
    value, search.low[leaf], search.high[leaf], has_settled = newton_step(
        value, search.low[leaf], search.high[leaf], slope, weight, threshold
    )
    found[leaf], tally.own[leaf] = value, view(value, int64)
    return has_settled
