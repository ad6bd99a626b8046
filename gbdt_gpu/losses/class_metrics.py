"""Metrics of predicted classes, of their probabilities, and of the order of the rows.

Weights are summed as integers, so that their order does not matter.
"""

from collections.abc import Callable

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.cpu.backend import CpuBackend
from gbdt_gpu.losses.base import DegenerateLabels, Loss, Measure, RowMean
from gbdt_gpu.losses.error_metrics import mean_over_rows
from gbdt_gpu.losses.labels import DeviceLabels, inverse_scale
from gbdt_gpu.model import links
from gbdt_gpu.model.links import Scores
from gbdt_kernels.rules import metrics as rules
from gbdt_kernels.rules.primitives import Array

WHOLE = 2.0**60  # the integer that stands for a share of 1


def accuracy(loss: Loss, labels: DeviceLabels) -> Measure:
    is_multiclass = loss.link.scores is Scores.CLASSES
    return RowMean(rules.multiclass_accuracy if is_multiclass else rules.binary_accuracy, labels)


def log_loss(loss: Loss, labels: DeviceLabels) -> Measure:
    if loss.link.scores is Scores.CLASSES:
        return RowMean(rules.multiclass_log_loss, labels)
    is_halved = loss.link in (links.doubled_logistic, links.doubled_two_classes)
    log_odds = (lambda scores: 2.0 * scores) if is_halved else None
    return mean_over_rows(rules.binary_log_loss, labels, labels.host.targets, [1.0], log_odds)


def brier(loss: Loss, labels: DeviceLabels) -> Measure:
    """The squared error of the probabilities: summed over three or more classes."""
    truth = _truth(loss, labels).astype(np.float64)
    terms = len(truth) if loss.link.scores is Scores.CLASSES else 1

    def predict(scores: Array) -> Array:
        return loss.link(labels.backend, scores)[-len(truth) :]

    return mean_over_rows(rules.squared_error, labels, truth, [1.0], predict, lambda m: m * terms)


def f1(loss: Loss, labels: DeviceLabels) -> Measure:
    """That of the second of two classes, or else the mean over the classes or labels."""
    actual, count = _confusion(loss, labels)

    def measure() -> float:
        right, predicted = count()
        seen = actual + predicted > 0
        return float(np.mean(2 * right[seen] / (actual + predicted)[seen])) if seen.any() else 0.0

    return measure


def balanced_accuracy(loss: Loss, labels: DeviceLabels) -> Measure:
    """The mean recall of the classes that the rows have."""
    actual, count = _confusion(loss, labels)
    total = _integers(_weights(labels)).sum()

    def measure() -> float:
        right, predicted = count()
        sizes = actual
        if loss.link.scores is not Scores.CLASSES:  # the negatives are a class too
            right = np.append(right, total - actual - predicted + right)
            sizes = np.append(actual, total - actual)
        return float(np.mean(right[sizes > 0] / sizes[sizes > 0]))

    return measure


def auc(loss: Loss, labels: DeviceLabels) -> Measure:
    """The area under the ROC curve, averaged over the labels if there are several."""
    return _mean_over_labels("AUC", labels, _in_order)


def average_precision(loss: Loss, labels: DeviceLabels) -> Measure:
    """The precision at each positive row's score, averaged over those rows."""
    return _mean_over_labels("Average precision", labels, _precision)


def gini(loss: Loss, labels: DeviceLabels) -> Measure:
    """The Gini coefficient of the targets in the predicted order, over that in their own order.

    For two classes it is twice the AUC, less 1.
    """
    backend, weights, by_target = labels.backend, _weights(labels), []
    for y in labels.host.targets:
        scaled = y * inverse_scale(y)
        if not (amounts := weights * (scaled - scaled.min())).any():
            raise DegenerateLabels("Gini needs a target that varies among the validation rows.")
        best = 2 * _in_order(CpuBackend(1), weights, amounts)(y) - 1
        by_target.append((_in_order(backend, weights, amounts), best))

    def measure() -> float:
        scores = labels.rows.scores
        ranked = loss.link(backend, scores) if loss.link.is_distribution else scores
        ginis = [(2 * area(ranked[k]) - 1) / best for k, (area, best) in enumerate(by_target)]
        return sum(ginis) / len(ginis)

    return measure


def _weights(labels: DeviceLabels) -> np.ndarray:
    return np.ones(len(labels.host)) if labels.host.weights is None else labels.host.weights


def _integers(weights: np.ndarray) -> np.ndarray:
    """Each weight's share of WHOLE."""
    return (weights / weights.sum() * WHOLE).astype(np.int64)


def _truth(loss: Loss, labels: DeviceLabels) -> np.ndarray:
    """Whether each row has the class or label of each score, as [output, row]."""
    targets = labels.host.targets
    if loss.link.scores is Scores.CLASSES:
        return targets == np.arange(loss.n_outputs)[:, None]
    return targets


def _confusion(
    loss: Loss, labels: DeviceLabels
) -> tuple[np.ndarray, Callable[[], tuple[np.ndarray, np.ndarray]]]:
    """The weight of the rows that have each score's class.

    The function gives the weight for which that class is rightly predicted, and predicted at all.
    """
    backend, shares, truth = labels.backend, _integers(_weights(labels)), _truth(loss, labels) > 0.5
    of_rows, of_class = backend.upload(shares), backend.upload(truth)
    classes = backend.upload(np.arange(len(truth))[:, None])

    def count() -> tuple[np.ndarray, np.ndarray]:
        scores = labels.rows.scores[:, : len(shares)]
        chosen = scores.argmax(0) == classes if loss.link.scores is Scores.CLASSES else scores > 0
        predicted = chosen * of_rows
        right = predicted * of_class
        return backend.download(right.sum(axis=1)), backend.download(predicted.sum(axis=1))

    return (truth * shares).sum(axis=1), count


def _mean_over_labels(
    name: str, labels: DeviceLabels, prepare: Callable[..., Callable[[Array], float]]
) -> Measure:
    """Average a function of one label's scores. It is prepared from each side's weights."""
    weights, by_label = _weights(labels), []
    for y in labels.host.targets:
        if not (y.any() and (1 - y).any()):
            raise DegenerateLabels(
                f"{name} needs both classes among the validation rows, and they have one."
            )
        by_label.append(prepare(labels.backend, weights * (1 - y), weights * y))
    scores = labels.rows.scores
    return lambda: sum(of(scores[k]) for k, of in enumerate(by_label)) / len(by_label)


class _Side:
    """The rows of non-zero weight on one side, such as the positives."""

    def __init__(self, backend: Backend, weights: np.ndarray) -> None:
        rows, self._xp = np.flatnonzero(weights), backend.xp
        own = weights[rows]
        self._rows, self._integers = backend.upload(rows), backend.upload(_integers(own))
        self._shares = backend.upload(own / own.sum())

    def ordered(self, scores: Array) -> tuple[Array, Array]:
        """Its scores in rising order, and the share of its weight that each has."""
        own = scores[self._rows]
        order = self._xp.argsort(own)
        return own[order], self._shares[order]

    def cumulative(self, scores: Array) -> tuple[Array, Array]:
        """Its scores in rising order, and the part of WHOLE that lies before each place."""
        xp, own = self._xp, scores[self._rows]
        order = xp.argsort(own)
        return own[order], xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(self._integers[order])])


def _in_order(backend: Backend, low: np.ndarray, high: np.ndarray) -> Callable[[Array], float]:
    """The chance that a row drawn by the weights `high` outscores one drawn by `low`.

    A tie counts half.
    """
    xp, lower, higher = backend.xp, _Side(backend, low), _Side(backend, high)

    def measure(scores: Array) -> float:
        (low, below), (high, shares) = lower.cumulative(scores), higher.ordered(scores)
        twice = sum(below[xp.searchsorted(low, high, side)] for side in ("left", "right"))
        return int((twice * shares).astype(np.int64).sum()) / (2 * WHOLE)

    return measure


def _precision(
    backend: Backend, negative: np.ndarray, positive: np.ndarray
) -> Callable[[Array], float]:
    xp, negatives, positives = backend.xp, _Side(backend, negative), _Side(backend, positive)
    odds_against = float(negative.sum() / positive.sum())

    def measure(scores: Array) -> float:
        (low, wrong), (high, right) = negatives.cumulative(scores), positives.cumulative(scores)
        found = right[-1] - right[xp.searchsorted(high, high, "left")]
        false = wrong[-1] - wrong[xp.searchsorted(low, high, "left")]
        precision = found / xp.maximum(found + false * odds_against, 1.0)
        return int(((right[1:] - right[:-1]) * precision).astype(np.int64).sum()) / WHOLE

    return measure
