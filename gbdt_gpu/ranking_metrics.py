"""Metrics of a ranking, as `GBDTRanker` computes them in validation.

Each takes the relevance labels `y`, the `scores` and the query ids `qid`, all by row and in any
order. Rows with equal scores count as if they ranked in a random order. `k` cuts each ranking
short, and `sample_weight`, the same for the rows of a query, weighs the queries. As in LightGBM, a
query with no relevant row (label above 0) counts as 1.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gbdt_gpu.backends import open_backend
from gbdt_gpu.collectives.communicator import ALONE, Communicator
from gbdt_gpu.collectives.partition import RowGroups, RowPartition
from gbdt_gpu.losses.labels import Labels
from gbdt_gpu.losses.ranking.measures import MEASURES
from gbdt_gpu.losses.ranking.queries import QueryGroups
from gbdt_gpu.model.parameters import ALLOWED, NONE, check, integer
from gbdt_gpu.tables import labels


def ndcg(
    y: Any,
    scores: Any,
    qid: Any,
    k: int | None = 10,
    sample_weight: Any = None,
    label_gain: Sequence[float] | None = None,
) -> float:
    """Normalised discounted cumulative gain. A label gains 2 ** label - 1, or its `label_gain`."""
    check("label_gain", label_gain, ALLOWED["label_gain"])
    return evaluate_ranking("ndcg", y, scores, qid, k, sample_weight, label_gain)


def mean_average_precision(
    y: Any, scores: Any, qid: Any, k: int | None = None, sample_weight: Any = None
) -> float:
    """The precision at each relevant row, averaged over as many as could be within `k`."""
    return evaluate_ranking("map", y, scores, qid, k, sample_weight)


def mean_reciprocal_rank(
    y: Any, scores: Any, qid: Any, k: int | None = None, sample_weight: Any = None
) -> float:
    """One over the rank of the first relevant row."""
    return evaluate_ranking("mrr", y, scores, qid, k, sample_weight)


def pairwise_accuracy(
    y: Any, scores: Any, qid: Any, k: int | None = None, sample_weight: Any = None
) -> float:
    """The share of the pairs with different labels that are in the right order; a tie is a half."""
    return evaluate_ranking("pairwise_accuracy", y, scores, qid, k, sample_weight)


def evaluate_ranking(
    name: str, y: Any, scores: Any, qid: Any, k: Any, weights: Any, label_gain: Any = None,
    communicator: Communicator = ALONE,
) -> float:  # fmt: skip
    """Compute one of MEASURES. On a cluster, each worker gives its own rows."""
    check("k", k, [NONE, integer(1)])
    count = len(scores)
    y = labels.finite_floats(labels.one_per_row(y, "y", count), "y")
    scores = labels.finite_floats(labels.one_per_row(scores, "scores", count), "scores")
    labels.check_present(qid := labels.one_per_row(qid, "qid", count), "qid")
    weights = labels.check_weights(weights, count)
    if (rows := labels.weighted_rows(weights, communicator)) is not None:
        assert weights is not None
        y, scores, qid, weights = y[rows], scores[rows], qid[rows], weights[rows]
    given = RowPartition.in_turn(communicator, len(y))
    queries = RowGroups.by(given, qid).ids
    partition, route = given.moved(queries % communicator.size)
    query_groups = QueryGroups(Labels(y[None], weights, None, queries).moved(route.send, partition))
    with open_backend("cpu", 1) as backend:
        own = np.array(route.send(scores))
        return MEASURES[name](backend, query_groups, own, k and int(k), label_gain)()
