"""The estimators' `score`, in one process or on a cluster."""

import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from gbdt_gpu.collectives.communicator import ALONE, Communicator
from gbdt_gpu.collectives.partition import RowPartition
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.losses.labels import Labels
from gbdt_gpu.losses.survival.concordance import Concordance
from gbdt_gpu.model.links import Link
from gbdt_gpu.model.survival import risks
from gbdt_gpu.model.tasks import Regression, Survival
from gbdt_gpu.ranking_metrics import evaluate_ranking
from gbdt_gpu.tables.containers import is_dask
from gbdt_gpu.tables.labels import check_present, check_weights, per_row, to_host, weighted_rows

# It takes the rows' weights as Labels with no target, the predictions [row, column], y and any qid.
Judge = Callable[..., float]


def score(
    judge: Judge,
    predict: Callable[..., Any],
    X: Any,
    y: Any,
    weights: Any,
    offset: Any,
    **more: Any,
) -> float:
    """Judge `predict(X, offset)`. A Dataset supplies the labels that are not given."""
    if isinstance(X, Dataset):
        labelled = X.with_labels(y, sample_weight=weights)
        y, weights = labelled.y, labelled.sample_weight
    if y is None:
        raise ValueError("score requires y to be passed, but the target y is None.")
    checking = functools.partial(_checked, judge)
    if is_dask(X) and _has_client():
        from gbdt_gpu.cluster.scoring import score_on_cluster

        return score_on_cluster(checking, predict, X, offset, y=y, sample_weight=weights, **more)
    predictions = to_host(predict(X, offset))
    return checking(ALONE, predictions.reshape(len(predictions), -1), y, weights, *more.values())


def _has_client() -> bool:
    """With none, Dask computes in this process."""
    import dask

    return dask.config.get("scheduler", None) == "dask.distributed"


def _checked(
    judge: Judge,
    communicator: Communicator,
    predictions: np.ndarray,
    y: Any,
    weights: Any,
    *more: Any,
) -> float:
    count = len(predictions)
    weights = check_weights(weights, count)
    if weights is not None:
        weighted_rows(weights, communicator)  # refuses all zeros
        weights = weights / communicator.max(weights)
    rows = Labels(
        np.empty((0, count)), weights, None, partition=RowPartition.in_turn(communicator, count)
    )
    return float(judge(rows, predictions, per_row(y, "y", count), *more))


def accuracy(rows: Labels, predictions: np.ndarray, y: np.ndarray) -> Any:
    """The share of rows that are predicted exactly."""
    check_present(y)
    return rows.mean((y.reshape(predictions.shape) == predictions).all(axis=1))


def explained(levels: Sequence[float], rows: Labels, predictions: np.ndarray, y: np.ndarray) -> Any:
    """The share of the best constant's loss that is saved, averaged over the columns.

    The loss is the squared error, or the pinball loss if the columns are several quantiles.
    """
    targets = Regression(1 if levels else predictions.shape[1]).encode(y)
    if rows.n_rows < 2:
        warnings.warn("The score of one row is not defined.", UndefinedMetricWarning, stacklevel=1)
        return math.nan
    scale = rows.inverse_scale(targets)  # or squares could leave the range of float64
    targets, predicted = targets * scale, predictions.T * scale
    if levels:
        shares, constants = np.c_[list(levels)], [[rows.quantile(targets[0], q)] for q in levels]
        misses = targets - predicted, targets - constants
        own, usual = (rows.mean(np.maximum(shares * e, (shares - 1) * e)) for e in misses)
    else:
        own, usual = rows.mean((targets - predicted) ** 2), rows.mean(rows.centered(targets) ** 2)
    # As in scikit-learn, a constant target scores 1 if it is met, and otherwise 0.
    return np.mean(np.where(usual > 0, 1 - own / np.where(usual > 0, usual, 1), own == 0))


def ndcg(label_gain: Any, rows: Labels, scores: np.ndarray, y: np.ndarray, qid: Any) -> float:
    """The mean NDCG@10 of the queries."""
    return evaluate_ranking("ndcg", y, scores, qid, 10, rows.weights, label_gain, rows.communicator)


def concordance(link: Link, rows: Labels, scores: np.ndarray, y: np.ndarray) -> float:
    return Concordance(Survival().encode(y), rows.weights, rows.communicator)(
        risks(link, scores[:, 0])
    )
