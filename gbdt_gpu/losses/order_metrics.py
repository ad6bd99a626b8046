"""Metrics of the order in which the scores put the rows.

Each is a sum over the *ties*, the sets of rows that have one score. Weights and terms are summed as
integers, so that their order does not matter.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.cpu.backend import CpuBackend
from gbdt_gpu.collectives.communicator import Communicator
from gbdt_gpu.collectives.groups import Groups
from gbdt_gpu.collectives.statistics import in_units
from gbdt_gpu.losses.base import DegenerateLabels, Loss, Measure
from gbdt_gpu.losses.labels import DeviceLabels
from gbdt_kernels.rules.primitives import Array


class _Weights(NamedTuple):
    """One side's weight in each tie, by rising score."""

    within: Array
    through: Array  # that of the tie, and of all below it
    total: int


class _Sides:
    """Rows that each weigh something as a negative, and something as a positive."""

    def __init__(self, backend: Backend, communicator: Communicator, *weights: np.ndarray) -> None:
        integers, scales = zip(*(in_units(communicator, own) for own in weights), strict=True)
        self._backend, self._communicator = backend, communicator
        self._integers = list(map(backend.upload, integers))
        self._totals = [communicator.count(own.sum()) for own in integers]
        self._worth = scales[1] / scales[0]  # of a negative's unit, in a positive's

    def area(self, scores: Array) -> float:
        """The chance that a positive outscores a negative. A tie counts half."""
        negative, positive = self._ties(scores)
        twice_below = 2 * negative.through - negative.within
        return self._mean(twice_below / (2.0 * negative.total), positive)

    def precision(self, scores: Array) -> float:
        """The precision at each positive's score, on average."""
        sides = self._ties(scores)
        false, found = (side.total - side.through + side.within for side in sides)
        chosen = self._backend.xp.maximum(found + false * self._worth, 1.0)
        return self._mean(found / chosen, sides[1])

    def _mean(self, values: Array, side: _Weights) -> float:
        return self._communicator.count((values * side.within).astype(np.int64).sum()) / side.total

    def _ties(self, scores: Array) -> list[_Weights]:
        """Weigh the ties. On a cluster, each worker gets those of a range of scores."""
        backend, xp, count = self._backend, self._backend.xp, len(self._integers[0])
        order = xp.argsort(scores[:count])
        ordered, is_last = scores[order], xp.zeros(count) == 0
        is_last[:-1] = ordered[1:] != ordered[:-1]
        lasts = xp.arange(count)[is_last]
        through = [own[order].cumsum()[lasts] for own in self._integers]
        within = [own - xp.concatenate([xp.zeros(1, np.int64), own])[:-1] for own in through]
        if (communicator := self._communicator).size > 1:
            ties = Groups(communicator, backend.download(ordered[lasts]))
            owned = np.array([ties.owned_sums(backend.download(own)) for own in within])
            reached = communicator.exscan(owned.sum(axis=1))[:, None] + owned.cumsum(axis=1)
            within, through = backend.upload(owned), backend.upload(reached)
        return list(map(_Weights, within, through, self._totals))


def auc(loss: Loss, labels: DeviceLabels) -> Measure:
    """The area under the ROC curve, averaged over the labels if there are several."""
    return _mean_over_labels("AUC", labels, _Sides.area)


def average_precision(loss: Loss, labels: DeviceLabels) -> Measure:
    """The precision at each positive row's score, averaged over those rows."""
    return _mean_over_labels("Average precision", labels, _Sides.precision)


def _mean_over_labels(
    name: str, labels: DeviceLabels, metric: Callable[[_Sides, Array], float]
) -> Measure:
    weights, communicator, by_label = labels.host.row_weights(), labels.host.communicator, []
    for y in labels.host.targets:
        if not (communicator.any(y) and communicator.any(1 - y)):
            raise DegenerateLabels(
                f"{name} needs both classes among the validation rows, and they have one."
            )
        by_label.append(_Sides(labels.backend, communicator, weights * (1 - y), weights * y))
    scores = labels.rows.scores
    return lambda: sum(metric(own, scores[k]) for k, own in enumerate(by_label)) / len(by_label)


def gini(loss: Loss, labels: DeviceLabels) -> Measure:
    """The Gini coefficient of the targets in the predicted order, over that in their own order.

    For two classes it is twice the AUC, less 1.
    """
    backend, host, by_target = labels.backend, labels.host, []
    weights, communicator = host.row_weights(), host.communicator
    for y in host.targets:
        scaled = y * host.inverse_scale(y)
        if not communicator.any(amounts := weights * (scaled - communicator.min(scaled))):
            raise DegenerateLabels("Gini needs a target that varies among the validation rows.")
        best = 2 * _Sides(CpuBackend(1), communicator, weights, amounts).area(y) - 1
        by_target.append((_Sides(backend, communicator, weights, amounts), best))

    def measure() -> float:
        scores = labels.rows.scores
        ranked = loss.link(backend, scores) if loss.link.is_distribution else scores
        ginis = [(2 * own.area(ranked[k]) - 1) / best for k, (own, best) in enumerate(by_target)]
        return sum(ginis) / len(ginis)

    return measure
