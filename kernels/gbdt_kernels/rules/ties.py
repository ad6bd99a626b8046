"""Metrics of an order, as an integer term for each place. A *tie* is the places of one score."""

from typing import NamedTuple

from numpy import int64

from gbdt_kernels.rules.primitives import Array, Number, cast, rule, select
from gbdt_kernels.rules.ranking import Queries


class Discounted(NamedTuple):
    """Ranked queries, and what their NDCG is made of."""

    queries: Queries
    worth: Array  # float64 by row, with no discount
    above: Array  # float64 by rank: the sum of the discounts of the ranks above it


class Ordered(NamedTuple):
    """Rows by rising score. Each weighs something as a negative, and something as a positive."""

    scores: Array
    negatives: Array  # int64 by place, and one past the last: the weight before it
    positives: Array
    all_negatives: int  # of every worker
    all_positives: int
    worth: Array  # one float64: a negative's unit, in a positive's


@rule
def _end_of_tie(scores: Array, place: int, limit: int, step: int) -> int:
    """The last place with this one's score, on the way to `limit` by steps of 1 or -1."""
    own, near, far = scores[place], 0, (limit - place) * step
    if far == 0 or scores[place + step] != own:
        return place
    while near < far:
        middle = near + far + 1 >> 1
        is_tied = scores[place + middle * step] == own
        near, far = select(is_tied, middle, near), select(is_tied, far, middle - 1)
    return place + near * step


@rule
def discounted_gain(ranked: Discounted, place: int) -> int:
    """A row's worth, times the mean discount of its tie."""
    queries = ranked.queries
    worth, query = ranked.worth[queries.ranked[place]], queries.query_of[place]
    if worth == 0.0:
        return 0
    top, last = queries.starts[query] + 0, queries.starts[query + 1] - 1
    start = _end_of_tie(queries.ranked_scores, place, top, -1)
    stop = _end_of_tie(queries.ranked_scores, place, last, 1) + 1
    discount = (ranked.above[stop - top] - ranked.above[start - top]) / (stop - start)
    return cast(worth * discount, int64)


@rule
def area_of_tie(rows: Ordered, start: Number, stop: Number) -> Number:
    """A tie's positives, times the share of the negatives that they outscore. A tie counts half."""
    share = (rows.negatives[start] + rows.negatives[stop]) / (2.0 * rows.all_negatives)
    return cast(share * (rows.positives[stop] - rows.positives[start]), int64)


@rule
def precision_of_tie(rows: Ordered, start: Number, stop: Number) -> Number:
    """A tie's positives, times the precision at its score."""
    found = rows.all_positives - rows.positives[start]
    chosen = found + (rows.all_negatives - rows.negatives[start]) * rows.worth[0]
    precision = found / select(chosen > 1.0, chosen, 1.0)
    return cast(precision * (rows.positives[stop] - rows.positives[start]), int64)


@rule
def _tie_that_ends(rows: Ordered, place: int) -> int:
    """Where the tie that ends with a place starts, or the next place if none ends there."""
    if place + 1 < len(rows.scores) and rows.scores[place + 1] == rows.scores[place]:
        return place + 1
    return _end_of_tie(rows.scores, place, 0, -1)


@rule
def area(rows: Ordered, place: int) -> int:
    return area_of_tie(rows, _tie_that_ends(rows, place), place + 1)


@rule
def precision(rows: Ordered, place: int) -> int:
    return precision_of_tie(rows, _tie_that_ends(rows, place), place + 1)
