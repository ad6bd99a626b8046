"""Ranking metrics on a device: each is the weighted mean of a value for each query.

A function here prepares the metric, and returns one that takes the scores by row.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.losses.ranking.queries import QueryGroups, label_gains
from gbdt_kernels.rules import ranking as rules
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.records import H

RankingMeasure = Callable[[Array], float]
Gains = Sequence[float] | None  # the worth of each label, for the metrics that use one
UNIT = 2.0**60  # terms are added as integers, so that their order does not matter


def _total(terms: Array) -> float:
    return int(terms.astype(np.int64).sum()) / UNIT


def _shares(query_groups: QueryGroups) -> np.ndarray:
    return query_groups.weights / query_groups.weights.sum()


def ndcg(
    backend: Backend, query_groups: QueryGroups, k: int | None, label_gain: Gains
) -> RankingMeasure:
    """Normalised discounted cumulative gain. A query with nothing to gain counts as 1."""
    gains, hopeless = query_groups.shares_of_ideal(label_gains(query_groups.labels, label_gain), k)
    queries, shares = query_groups.to_device(backend, gains), _shares(query_groups)
    top = np.flatnonzero(discounts := query_groups.cut_discounts(k))
    worth = backend.upload(discounts[top] * shares[query_groups.query_of[top]] * UNIT)
    places, by_row, given = backend.upload(top), backend.upload(gains), shares[hopeless].sum()

    def measure(scores: Array) -> float:
        backend.rank(queries, scores)
        return _total(by_row[queries.ranked[places]] * worth) + float(given)

    return measure


def _of_relevant(
    backend: Backend,
    query_groups: QueryGroups,
    k: int | None,
    term: Callable[[Array], Array],
    among: Any,
) -> RankingMeasure:
    """Total, over the relevant rows, term(how many so far) / rank, divided by `among(how many)`."""
    relevant = (query_groups.labels > 0).astype(np.int64)
    counts = np.bincount(query_groups.query_of_row, relevant).astype(np.int64)
    queries, shares = query_groups.to_device(backend, relevant), _shares(query_groups)
    scale = (shares / among(np.maximum(counts, 1)) * UNIT)[query_groups.query_of]
    worth = backend.upload((query_groups.cut_discounts(k) > 0) * scale / (query_groups.ranks + 1))
    earlier = backend.upload((np.cumsum(counts) - counts)[query_groups.query_of])
    by_row, given = backend.upload(relevant), shares[counts == 0].sum()

    def measure(scores: Array) -> float:
        backend.rank(queries, scores)
        hits = by_row[queries.ranked]
        return _total(hits * term(hits.cumsum() - earlier) * worth) + float(given)

    return measure


def mean_average_precision(
    backend: Backend, query_groups: QueryGroups, k: int | None, label_gain: Gains
) -> RankingMeasure:
    most = k or len(query_groups.rows)
    return _of_relevant(
        backend, query_groups, k, lambda found: found, lambda n: np.minimum(n, most)
    )


def mean_reciprocal_rank(
    backend: Backend, query_groups: QueryGroups, k: int | None, label_gain: Gains
) -> RankingMeasure:
    return _of_relevant(backend, query_groups, k, lambda found: found == 1, lambda n: 1)


def pairwise_accuracy(
    backend: Backend, query_groups: QueryGroups, k: int | None, label_gain: Gains
) -> RankingMeasure:
    """The share of pairs with different labels that are in order, weighted by their queries."""
    queries = query_groups.to_device(backend, query_groups.grades, k)

    def measure(scores: Array) -> float:
        backend.rank(queries, scores)
        backend.sum_pairs(rules.concordance, queries)
        twice_right = backend.download(queries.totals)
        reached = backend.download(queries.sums[H].cumsum()[queries.starts[1:] - 1])
        twice_all = (np.diff(reached, prepend=0) * query_groups.weights).sum()
        return float((twice_right * query_groups.weights).sum() / twice_all) if twice_all else 1.0

    return measure


MEASURES: dict[str, Callable[..., RankingMeasure]] = {
    "ndcg": ndcg,
    "map": mean_average_precision,
    "mrr": mean_reciprocal_rank,
    "pairwise_accuracy": pairwise_accuracy,
}
