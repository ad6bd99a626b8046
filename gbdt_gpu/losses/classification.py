"""Losses on classes. A target is from 0 to 1, or the number of a class."""

from collections.abc import Callable

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.cpu.backend import CpuBackend, exp, log
from gbdt_gpu.collectives.statistics import exact_bincount
from gbdt_gpu.losses.base import Loss
from gbdt_gpu.losses.labels import Labels
from gbdt_gpu.losses.registry import Family, Parameters, register
from gbdt_gpu.model import links
from gbdt_gpu.tables.labels import require
from gbdt_kernels.rules import losses as rules
from gbdt_kernels.rules import metrics as values

LEAST_SHARE = 1e-15  # of a class that has no weight
# Of the log-odds, by one tree. In a leaf of confident mistakes Newton's step has no bound.
MAX_MOVE = 4.0
MAX_RESCALINGS = 200


class _LogLoss(Loss):
    """What the log losses share: a bound on each leaf's step."""

    damping = 0.5  # Halley's method, for a class that is unlikely

    def step_limit(self, output: int, learning_rate: float) -> float:
        return MAX_MOVE / learning_rate


class BinaryLogLoss(_LogLoss):
    """The logistic loss, for two classes or for each of several labels."""

    rule, value_rule = rules.binary_log_loss, values.binary_log_loss

    def __init__(self, labels: Labels) -> None:
        super().__init__(labels)
        self.link = links.logistic if self.n_outputs > 1 else links.two_classes

    def best_constants(self, backend: Backend, labels: Labels) -> np.ndarray:
        offsets = None if labels.offset is None else labels.offset.T

        def log_odds(k: int) -> float:
            def expected(logs: np.ndarray) -> np.ndarray:
                assert offsets is not None
                return links.two_classes(CpuBackend(1), offsets[k : k + 1] + (logs[1] - logs[0]))

            shares = np.array([1 - labels.targets[k], labels.targets[k]])
            totals = labels.total(shares if labels.weights is None else shares * labels.weights)
            negative, positive = _match_shares(labels, totals, expected)
            return positive - negative

        return np.array([log_odds(k) for k in range(self.n_outputs)])


class CrossEntropy(BinaryLogLoss):
    """The logistic loss on soft labels, which are probabilities or proportions."""

    def __init__(self, labels: Labels) -> None:
        super().__init__(labels)
        self.device_targets(labels.targets)
        self.link = links.proportion

    def device_targets(self, targets: np.ndarray) -> np.ndarray:
        valid = (targets >= 0) & (targets <= 1)
        require(valid.T, targets.T, "y", "from 0 to 1 for loss='cross_entropy'")
        return targets


class Exponential(Loss):
    """AdaBoost's loss. A score is half the log-odds."""

    rule, value_rule = rules.exponential, values.exponential

    def __init__(self, labels: Labels) -> None:
        super().__init__(labels)
        self.link = links.doubled_logistic if self.n_outputs > 1 else links.doubled_two_classes

    def best_constants(self, backend: Backend, labels: Labels) -> np.ndarray:
        offset = np.zeros(labels.targets.shape) if labels.offset is None else labels.offset.T
        middle = labels.mean(offset)
        odds = exp(offset - middle[:, None])
        positive = labels.mean(labels.targets / odds)
        negative = labels.mean((1 - labels.targets) * odds)
        return (_log(positive) - _log(negative)) / 2 - middle


class MulticlassLogLoss(_LogLoss):
    """The cross entropy of a softmax, with a score for each class."""

    rule, value_rule = rules.multiclass_log_loss, values.multiclass_log_loss
    link = links.softmax

    def __init__(self, classes: int) -> None:
        self.n_outputs = classes

    def check_monotone(self) -> None:
        raise ValueError(
            "monotonic_cst needs two classes: with more, no probability can be held monotone."
        )

    def best_constants(self, backend: Backend, labels: Labels) -> np.ndarray:
        def expected(logs: np.ndarray) -> np.ndarray:
            assert labels.offset is not None
            return links.softmax(CpuBackend(1), labels.offset.T + logs[:, None])

        classes = labels.targets[0].astype(np.intp)
        totals = exact_bincount(labels.communicator, classes, labels.weights, self.n_outputs)
        return _match_shares(labels, totals, expected)


def _log(shares: np.ndarray) -> np.ndarray:
    return log(np.maximum(shares, LEAST_SHARE))


def _match_shares(
    labels: Labels, totals: np.ndarray, expected: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Find the scores that give each class its share of the `totals`, by iterative scaling."""
    logs = wanted = _log(totals / totals.sum())
    for _ in range(0 if labels.offset is None else MAX_RESCALINGS):
        step = wanted - log(np.maximum(labels.mean(expected(logs)), 1e-300))
        logs = logs + step
        if np.abs(step).max() < 1e-12:
            break
    return logs


@register(Family.CLASSIFICATION, "log_loss")
def _log_loss(labels: Labels, parameters: Parameters) -> Loss:
    return MulticlassLogLoss(labels.n_classes) if labels.n_classes > 2 else BinaryLogLoss(labels)


@register(Family.CLASSIFICATION, "exponential")
def _exponential(labels: Labels, parameters: Parameters) -> Loss:
    if labels.n_classes > 2:
        raise ValueError("loss='exponential' needs two classes. Use loss='log_loss'.")
    return Exponential(labels)


@register(Family.REGRESSION, "cross_entropy")
def _cross_entropy(labels: Labels, parameters: Parameters) -> Loss:
    return CrossEntropy(labels)
