"""The arithmetic of derived features. The host runs it on NumPy's arrays, and a GPU on numbers."""

from typing import NamedTuple

import numpy as np
from numpy import int64

from gbdt_kernels.rules.primitives import Array, Number, cast, rule, select
from gbdt_kernels.rules.records import record_type

DIFFERENCE, PRODUCT, RATIO, COPY, LOOKUP, PROJECTION = range(6)  # the kinds of recipe

# A column that a recipe reads. Each kind of recipe sets only the fields that it uses.
TERM = record_type(
    column="i4",
    first_category="i4",  # to `last_category` in `Recipes.categories`, unless it holds codes
    last_category="i4",
    digits="i4",  # how many a categorical column has, or 0
    first_effect="i8",  # among the recipe's values; -1 for a term with a slope
    low="f8",
    center="f8",
    high="f8",
    slope="f8",
)

# How to compute one feature. Each pair of fields is a span of an array in `Recipes`.
RECIPE = record_type(
    feature="i4", kind="i4", first_term="i4", last_term="i4", first_key="i8", last_key="i8",
    first_value="i8",
)  # fmt: skip


class Recipes(NamedTuple):
    """Some features, in the form that a GPU computes."""

    recipes: Array  # RECIPE
    terms: Array  # TERM
    keys: Array  # int64, rising within a recipe
    values: Array  # a lookup's by key, and then its default; or a projection's effects
    categories: Array  # float64, rising within a column
    codes: Array  # float64 by category


@rule
def digits_of(codes: Number) -> Number:
    """0 for a missing or unseen category, or else its code plus 1."""
    return cast(np.fmax(codes, -1), int64) + 1


@rule
def with_digit(keys: Number, digits: Number, digit: Number) -> Number:
    """Extend keys by the digit of one more column, which has this many `digits`."""
    return keys * digits + digit


@rule
def paired(kind: int, first: Number, second: Number) -> Number:
    """The DIFFERENCE, PRODUCT or RATIO of two numbers."""
    if kind == DIFFERENCE:
        return first - second
    if kind == PRODUCT:
        return first * second
    return first / (second + 0.0)  # some containers keep the sign of a zero, which this would show


@rule
def off_center(numbers: Number, low: Number, center: Number, high: Number) -> Number:
    """How far numbers are from a center once they are clipped, or 0 if they are missing."""
    return select(numbers == numbers, np.fmin(np.fmax(numbers, low), high) - center, 0.0)
