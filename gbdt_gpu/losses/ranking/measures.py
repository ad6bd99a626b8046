"""Ranking metrics on a device: each is the weighted mean of a value for each query.

A function here binds the metric to an array of scores by row. Where scores tie, the metric is its
mean over all the orders of the tied rows.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.cpu.backend import log
from gbdt_gpu.collectives.statistics import exact_sum
from gbdt_gpu.losses.base import Staged
from gbdt_gpu.losses.ranking.queries import QueryGroups, label_gains
from gbdt_kernels.rules import ranking as rules
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.ranking import Queries
from gbdt_kernels.rules.records import H
from gbdt_kernels.rules.ties import Discounted, discounted_gain

Total = Callable[[Array], float]
Gains = Sequence[float] | None  # the worth of each label, for the metrics that use one
UNIT = 2.0**60  # terms are added as integers, so that their order does not matter


def _weighing(query_groups: QueryGroups, given: np.ndarray) -> tuple[np.ndarray, Total]:
    """Each query's share of UNIT, and the function that totals the terms of every worker.

    The queries that are marked as `given` count in full.
    """
    communicator, weights = query_groups.communicator, query_groups.weights
    whole, part = exact_sum(communicator, np.array([weights, weights * given])).tolist()

    def total(terms: Array) -> float:
        return communicator.count(terms.astype(np.int64).sum()) / UNIT + part / whole

    return weights / whole * UNIT, total


def _ties(backend: Backend, queries: Queries, opens_query: Array) -> tuple[Array, Array]:
    """Give each ranked place the first place of its tie, and the one past the last.

    `opens_query` marks the first place of each query, and the place past the last.
    """
    count, opens = len(queries.rows), opens_query.copy()
    scores = queries.ranked_scores[:count]
    opens[1:count] |= scores[1:] != scores[:-1]
    bounds, tie = backend.xp.arange(count + 1)[opens], opens[:count].cumsum()
    return bounds[tie - 1], bounds[tie]


def ndcg(
    backend: Backend, query_groups: QueryGroups, scores: Array, k: int | None, label_gain: Gains
) -> Staged:
    """Normalised discounted cumulative gain. A query with nothing to gain counts as 1."""
    gains, hopeless = query_groups.shares_of_ideal(label_gains(query_groups.labels, label_gain), k)
    queries = query_groups.to_device(backend, gains)
    shares, total = _weighing(query_groups, hopeless)
    by_rank = query_groups.discounts * (np.arange(len(query_groups.discounts)) < (k or np.inf))
    above = backend.upload(np.cumulative_sum(by_rank, include_initial=True))
    worth = backend.upload(gains * shares[query_groups.query_of_row])
    ranked = Discounted(queries, worth, above)
    summing, sums = backend.terms_step(discounted_gain, ranked, len(worth))
    step = backend.in_order([backend.ranking_step(queries, scores), summing])
    return Staged(step, lambda: total(sums))


class _Tie(NamedTuple):
    """For each place, the rows that have its score."""

    size: Array
    relevant: Array
    ahead: Array  # the places in the tie before this one
    found: Array  # the relevant rows that rank above the tie


def _of_relevant(
    backend: Backend,
    query_groups: QueryGroups,
    scores: Array,
    k: int | None,
    term: Callable[[_Tie], Array],
    among: Any,
) -> Staged:
    """Total, over the relevant rows, a term over the rank, divided by `among(how many)`.

    `term` is the expected term of a place, given that a relevant row of its tie takes it.
    """
    relevant = (query_groups.labels > 0).astype(np.int64)
    counts = np.bincount(query_groups.query_of_row, relevant).astype(np.int64)
    queries = query_groups.to_device(backend, relevant)
    shares, total = _weighing(query_groups, counts == 0)
    scale = (shares / among(np.maximum(counts, 1)))[query_groups.query_of]
    worth = backend.upload((query_groups.cut_discounts(k) > 0) * scale / (query_groups.ranks + 1))
    earlier = backend.upload((np.cumsum(counts) - counts)[query_groups.query_of])
    by_row = backend.upload(relevant)
    opens = backend.upload(np.append(query_groups.ranks == 0, True))
    places = backend.xp.arange(len(relevant))

    def read() -> float:
        start, stop = _ties(backend, queries, opens)
        hits = by_row[queries.ranked]
        so_far = hits.cumsum()
        before = so_far[start] - hits[start]
        tie = _Tie(stop - start, so_far[stop - 1] - before, places - start, before - earlier)
        return total(tie.relevant / tie.size * term(tie) * worth)

    return Staged(backend.ranking_step(queries, scores), read)


def mean_average_precision(
    backend: Backend, query_groups: QueryGroups, scores: Array, k: int | None, label_gain: Gains
) -> Staged:
    def found_so_far(tie: _Tie) -> Array:
        return tie.found + 1 + tie.ahead * (tie.relevant - 1) / backend.xp.maximum(tie.size - 1, 1)

    most = k or query_groups.longest
    return _of_relevant(
        backend, query_groups, scores, k, found_so_far, lambda n: np.minimum(n, most)
    )


def mean_reciprocal_rank(
    backend: Backend, query_groups: QueryGroups, scores: Array, k: int | None, label_gain: Gains
) -> Staged:
    numbers = np.arange(query_groups.longest + 1).clip(1)
    log_factorials = backend.upload(np.cumsum(log(numbers)))

    def log_draws(among: Array, count: Array) -> Array:
        """The logarithm of how many ways there are to draw `count` rows in order."""
        return log_factorials[among] - log_factorials[backend.xp.maximum(among - count, 0)]

    def chance_of_first(tie: _Tie) -> Array:
        irrelevant = tie.size - tie.relevant
        chance = backend.exp(log_draws(irrelevant, tie.ahead) - log_draws(tie.size - 1, tie.ahead))
        return backend.xp.where((tie.found == 0) & (tie.ahead <= irrelevant), chance, 0.0)

    return _of_relevant(backend, query_groups, scores, k, chance_of_first, lambda n: 1)


def pairwise_accuracy(
    backend: Backend, query_groups: QueryGroups, scores: Array, k: int | None, label_gain: Gains
) -> Staged:
    """The share of pairs with different labels that are in order, weighted by their queries."""
    if k:  # the order of a tie decides which of its rows are within k
        query_groups = query_groups.shuffled()
    queries = query_groups.to_device(backend, query_groups.grades, k)

    def read() -> float:
        reached = backend.download(queries.sums[H].cumsum()[queries.starts[1:] - 1])
        twice = np.array([backend.download(queries.totals), np.diff(reached, prepend=0)])
        right, in_all = exact_sum(query_groups.communicator, twice * query_groups.weights)
        return float(right / in_all) if in_all else 1.0

    steps = [backend.ranking_step(queries, scores), backend.pairs_step(rules.concordance, queries)]
    return Staged(backend.in_order(steps), read)


MEASURES: dict[str, Callable[..., Staged]] = {
    "ndcg": ndcg,
    "map": mean_average_precision,
    "mrr": mean_reciprocal_rank,
    "pairwise_accuracy": pairwise_accuracy,
}
