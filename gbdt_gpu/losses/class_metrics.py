"""Metrics of predicted classes, and of their probabilities.

Weights are summed as integers, so that their order does not matter.
"""

from collections.abc import Callable

import numpy as np

from gbdt_gpu.collectives.statistics import in_units
from gbdt_gpu.losses.base import Loss, Measure, RowMean
from gbdt_gpu.losses.error_metrics import mean_over_rows
from gbdt_gpu.losses.labels import DeviceLabels
from gbdt_gpu.model import links
from gbdt_gpu.model.links import Scores
from gbdt_kernels.rules import metrics as rules
from gbdt_kernels.rules.primitives import Array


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
    total = labels.host.communicator.count(_integers(labels).sum())

    def measure() -> float:
        right, predicted = count()
        sizes = actual
        if loss.link.scores is not Scores.CLASSES:  # the negatives are a class too
            right = np.append(right, total - actual - predicted + right)
            sizes = np.append(actual, total - actual)
        return float(np.mean(right[sizes > 0] / sizes[sizes > 0]))

    return measure


def _integers(labels: DeviceLabels) -> np.ndarray:
    return in_units(labels.host.communicator, labels.host.row_weights())[0]


def _truth(loss: Loss, labels: DeviceLabels) -> np.ndarray:
    """Whether each row has the class or label of each score, as [output, row]."""
    targets = labels.host.targets
    if loss.link.scores is Scores.CLASSES:
        return targets == np.arange(loss.n_outputs)[:, None]
    return targets


def _confusion(loss: Loss, labels: DeviceLabels) -> tuple[np.ndarray, Callable[[], np.ndarray]]:
    """The weight of the rows that have each score's class.

    The function gives the weight for which that class is rightly predicted, and predicted at all.
    """
    backend, shares, truth = labels.backend, _integers(labels), _truth(loss, labels) > 0.5
    of_rows, of_class = backend.upload(shares), backend.upload(truth)
    classes, communicator = backend.upload(np.arange(len(truth))[:, None]), labels.host.communicator

    def count() -> np.ndarray:
        scores = labels.rows.scores[:, : len(shares)]
        chosen = scores.argmax(0) == classes if loss.link.scores is Scores.CLASSES else scores > 0
        predicted = chosen * of_rows
        sums = backend.xp.stack([(predicted * of_class).sum(axis=1), predicted.sum(axis=1)])
        return communicator.allreduce(backend.download(sums))

    return communicator.allreduce((truth * shares).sum(axis=1)), count
