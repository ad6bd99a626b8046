"""Computing derived features and the codes of categories, straight to their bins."""

import math

from numpy import float64, int64

from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import divide
from gbdt_kernels.cuda.threads import steps
from gbdt_kernels.rules.derived import (
    COPY,
    LOOKUP,
    PROJECTION,
    Recipes,
    digits_of,
    off_center,
    paired,
    with_digit,
)
from gbdt_kernels.rules.primitives import Array, Number, Record, cast, rule, select
from gbdt_kernels.rules.records import BINS, MISSING


@rule
def _count_below(ordered: Array, first: int, last: int, wanted: Number) -> int:
    """How many numbers in a rising span are less than `wanted`."""
    low, high = first + 0, last + 0
    while low < high:
        middle = (low + high) >> 1
        below = ordered[middle] < wanted
        low, high = select(below, middle + 1, low), select(below, high, middle)
    return low - first


@rule
def _place_of(ordered: Array, first: int, last: int, wanted: Number) -> int:
    """The place of a number in a rising span, or else the span's length."""
    count, guess = last - first, wanted - ordered[first]  # most spans count up by ones
    place = cast(select((guess >= 0) & (guess < count), guess, 0), int64)
    if ordered[first + place] == wanted:
        return place
    place = _count_below(ordered, first, last - 1, wanted)
    return select(ordered[first + place] == wanted, place, count)


@rule
def _read(book: Recipes, term: Record, cells: Array) -> float:
    """A row's number or code in a term's column."""
    value, first, last = cast(cells[term.column], float64), term.first_category, term.last_category
    if first == last:
        return value
    at = first + _place_of(book.categories, first, last, value)
    return book.codes[at] if at < last else math.nan


@rule
def _look_up(book: Recipes, recipe: Record, cells: Array) -> float:
    key = 0
    for at in steps(recipe.first_term, recipe.last_term, 1):
        term = book.terms[at]
        key = with_digit(key, term.digits, digits_of(_read(book, term, cells)))
    place = _place_of(book.keys, recipe.first_key, recipe.last_key, key)
    return book.values[recipe.first_value + place]


@rule
def _project(book: Recipes, recipe: Record, cells: Array) -> float:
    total = 0.0
    for at in steps(recipe.first_term, recipe.last_term, 1):
        term = book.terms[at]
        value = _read(book, term, cells)
        if term.first_effect < 0:
            total += term.slope * off_center(value, term.low, term.center, term.high)
        else:
            digit = digits_of(value) if term.digits else cast(value == value, int64)
            total += book.values[recipe.first_value + term.first_effect + digit]
    return total


@rule
def _compute(book: Recipes, recipe: Record, cells: Array) -> float:
    if recipe.kind == LOOKUP:
        return _look_up(book, recipe, cells)
    if recipe.kind == PROJECTION:
        return _project(book, recipe, cells)
    first = _read(book, book.terms[recipe.first_term], cells)
    if recipe.kind == COPY:
        return first
    return paired(recipe.kind, first, _read(book, book.terms[recipe.first_term + 1], cells))


def bin_derived(values: Array, book: Recipes, edges: Array, X_binned: Array, start: int) -> None:
    """From `values` [row, column], write each recipe's bins to `X_binned` [feature, start + row].

    A block takes one recipe for some rows. Its neighbours take the others while those are in cache.
    """
    threads, count = cuda.blockDim.x, len(book.recipes)
    for unit in steps(cuda.blockIdx.x, count * divide(len(values) + threads - 1, threads)[0],
                      cuda.gridDim.x):  # fmt: skip
        tile, own = divide(unit, count)
        recipe, row = book.recipes[own], tile * threads + cuda.threadIdx.x
        if row < len(values):
            value = _compute(book, recipe, values[row])
            passed = _count_below(edges[recipe.feature], 0, BINS - 1, value)
            X_binned[recipe.feature, start + row] = select(value == value, passed + 1, MISSING)
