"""Pairs of documents within a query.

The documents of a query have neighbouring *places*. A pair rule takes a higher-ranked `document`
and a lower-ranked one, or a vector of them on the CPU, and returns integers: the higher one's
gradient, which the lower one has negated, and the hessian of both.
"""

from typing import NamedTuple, TypeAlias

from numpy import float32, float64, int64

from gbdt_kernels.rules.elementary import LOG2_E, exp32, log64, power_of_two
from gbdt_kernels.rules.fixed_point import pack_grad_hess
from gbdt_kernels.rules.primitives import Array, Number, cast, rule, select, view
from gbdt_kernels.rules.records import G, H, Rows

ZERO, HALF, ONE = float32(0), float32(0.5), float32(1)
CLOSEST = float32(0.01)  # added to a pair's score gap, by which normalised weights are divided
WEIGHT_BITS = 7  # so a pair weighs at most 100
ALL_BUT_SIGN = (1 << 63) - 1
PLACE_PADDING = 16  # arrays by place or by rank can be read a vector past their end

Document: TypeAlias = tuple[Number, Number, Number]
SCORE, GAIN, DISCOUNT = range(3)


class Queries(NamedTuple):
    """The rows grouped by query, their present ranking, and the sums over their pairs."""

    starts: Array  # int32 by query, and one past the last
    query_of: Array  # int32 by place
    rows: Array  # int32 by place, in the order that breaks ties
    gains: Array  # float32 by row: a label's worth, as a share of its query's ideal DCG
    discounts: Array  # float32 by rank
    ranked: Array  # int32 by place: the rows by falling score
    ranked_scores: Array  # float64 by place
    ranked_gains: Array  # float32 by place
    sums: Array  # int64 [G or H, place]
    totals: Array  # int64 by query: the sum of the sizes of its pairs' gradients
    depth: int  # a pair counts if its higher document ranks within this many
    bits: int  # 1.0 is 2 ** bits in the sums
    normalize: int
    equal_pairs: int


@rule
def score_key(score: float) -> int:
    """Integers that compare as the scores do, which workstation GPUs do far faster."""
    bits = view(score + 0.0, int64)
    return bits ^ (bits >> 63 & ALL_BUT_SIGN)


@rule
def put(queries: Queries, place: int, row: int, scores: Array) -> None:
    """Rank a row at a place, and clear that place's sums."""
    queries.ranked[place], queries.ranked_scores[place] = row, scores[row]
    queries.ranked_gains[place] = queries.gains[row]
    queries.sums[G, place] = queries.sums[H, place] = 0


@rule
def _cross_entropy(queries: Queries, gap: Number, lead: Number, weight: Number) -> Number:
    """The derivatives of -T * gap + log(1 + e ** gap), where `lead` has the sign of T - 1/2."""
    odds = exp32(-gap)
    ahead = ONE / (ONE + odds)
    behind, scale = odds * ahead, weight * power_of_two(queries.bits)
    g = select(lead > ZERO, -behind, select(lead < ZERO, ahead, ahead - HALF))
    return cast(g * scale, int64), cast(ahead * behind * scale, int64)


@rule
def document(queries: Queries, place: Number, rank: Number) -> Document:
    """What a pair rule reads of a ranked place."""
    return queries.ranked_scores[place], queries.ranked_gains[place], queries.discounts[rank]


@rule
def has_gaps(queries: Queries, query: int) -> bool:
    """Whether a ranked query's scores are not all the same."""
    scores = queries.ranked_scores
    return scores[queries.starts[query]] != scores[queries.starts[query + 1] - 1]


@rule
def _differences(high: Document, low: Document) -> tuple[Number, Number]:
    """By how much the higher document's score, and its gain, exceed the lower one's."""
    return cast(high[SCORE] - low[SCORE], float32), high[GAIN] - low[GAIN]


@rule
def ranknet(queries: Queries, high: Document, low: Document, any_gap: bool) -> Number:
    """The pair rule in which every pair with an order weighs the same."""
    gap, lead = _differences(high, low)
    weight = select(lead == ZERO, cast(queries.equal_pairs, float32), ONE)
    return _cross_entropy(queries, gap, lead, weight)


@rule
def lambdarank(queries: Queries, high: Document, low: Document, any_gap: bool) -> Number:
    """The pair rule in which a pair weighs as much as swapping it would change NDCG."""
    gap, lead = _differences(high, low)
    weight = abs(lead) * (high[DISCOUNT] - low[DISCOUNT])
    if queries.normalize and any_gap:
        weight = weight / (CLOSEST + gap)
    return _cross_entropy(queries, gap, lead, weight)


@rule
def concordance(queries: Queries, high: Document, low: Document, any_gap: bool) -> Number:
    """A pair rule for a metric, and no gradient.

    It gives 2 for a pair in the right order or 1 for a tie, and whether the pair has an order.
    """
    lead, tied = high[GAIN] - low[GAIN], high[SCORE] == low[SCORE]
    ordered = select(lead == ZERO, 0, 1)
    return select(tied, ordered, select(lead > ZERO, 2, 0)), ordered


@rule
def query_unit(queries: Queries, query: int) -> Number:
    """What 1 in a query's sums is worth. Normalising keeps large queries from drowning the rest."""
    unit = cast(power_of_two(-queries.bits), float64)
    size = 2.0 * unit * float64(queries.totals[query])
    if queries.normalize and size > 0.0:
        unit *= log64(1.0 + size) * LOG2_E / size
    return cast(unit, float32)


@rule
def emit_place(queries: Queries, place: int, unit: Number, rows: Rows) -> None:
    """Turn one place's integer sums into its row's gradient and hessian."""
    row = queries.ranked[place]
    scale = unit * rows.weights[row]
    g, h = cast(queries.sums[G, place], float32), cast(queries.sums[H, place], float32)
    rows.grad_hess[0, row] = pack_grad_hess(g * scale, h * scale)
