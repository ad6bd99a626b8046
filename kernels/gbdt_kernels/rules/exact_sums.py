"""Sums of floats with no rounding on the way, so that their order does not matter.

A sum is a fixed-point number as wide as float64's whole range, with a digit in each int64 word.
Words have room for 2 ** 31 digits, and so never carry (Neal, "Fast exact summation using small and
large superaccumulators", 2015).
"""

from numpy import int64

from gbdt_kernels.rules.primitives import rule, select, view

DIGIT_BITS, DIGIT = 32, 0xFFFFFFFF
FRACTION_BITS, NOT_FINITE = 52, 2047
LOWEST = -1075  # the exponent of the first word's unit
FINITE_WORDS = 66
WORDS = FINITE_WORDS + 3  # the last count the values that are NaN, infinity and minus infinity


@rule
def digits(value: float) -> tuple[int, int, int, int]:
    """The first of the three words that a value adds to, and what it adds to each."""
    bits = view(value, int64)
    exponent, fraction = bits >> FRACTION_BITS & NOT_FINITE, bits & (1 << FRACTION_BITS) - 1
    if exponent == NOT_FINITE:
        is_nan = select(fraction == 0, 0, 1)
        is_below = select(bits < 0, 1 - is_nan, 0)
        return FINITE_WORDS, is_nan, 1 - is_nan - is_below, is_below
    whole = select(exponent > 0, fraction | 1 << FRACTION_BITS, fraction << 1)
    whole, shift = select(bits < 0, -whole, whole), exponent & DIGIT_BITS - 1
    upper = whole >> DIGIT_BITS - shift
    return exponent >> 5, whole << shift & DIGIT, upper & DIGIT, upper >> DIGIT_BITS
