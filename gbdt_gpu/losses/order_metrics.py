"""Metrics of the order in which the scores put the rows.

Each is a sum over the *ties*, the sets of rows that have one score. Weights and terms are summed as
integers, so that their order does not matter.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.cpu.backend import CpuBackend
from gbdt_gpu.collectives.communicator import Communicator
from gbdt_gpu.collectives.groups import Groups
from gbdt_gpu.collectives.statistics import in_units
from gbdt_gpu.losses.base import DegenerateLabels, Loss, Measure, Staged
from gbdt_gpu.losses.labels import DeviceLabels
from gbdt_kernels.rules import ties
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.ties import Ordered


class _Term(NamedTuple):
    """A rule of `ties`, as a kernel calls it for each place, and as NumPy does for whole ties."""

    of_place: Callable[..., int]
    of_tie: Callable[..., Array]


AREA, PRECISION = _Term(ties.area, ties.area_of_tie), _Term(ties.precision, ties.precision_of_tie)


def _mean_over_positives(
    backend: Backend,
    communicator: Communicator,
    term: _Term,
    scores: Callable[[], Array],
    *weights: np.ndarray,
) -> Staged:
    """Bind a metric of rows that each weigh something as a negative, and as a positive."""
    integers, scales = zip(*(in_units(communicator, own) for own in weights), strict=True)
    xp, count, by_row = backend.xp, len(integers[0]), list(map(backend.upload, integers))
    negatives, positives = (communicator.count(own.sum()) for own in integers)
    rows = Ordered(
        xp.zeros(count), xp.zeros(count + 1, np.int64), xp.zeros(count + 1, np.int64),
        negatives, positives, backend.upload(np.array([scales[1] / scales[0]])),
    )  # fmt: skip

    def sort() -> None:
        order = xp.argsort(own := scores()[:count])
        xp.take(own, order, out=rows.scores)
        for side, reached in zip(by_row, (rows.negatives, rows.positives), strict=True):
            xp.cumsum(side[order], out=reached[1:])

    if communicator.size > 1:
        return Staged(sort, lambda: _over_workers(backend, communicator, term, rows) / positives)
    summing, sums = backend.terms_step(term.of_place, rows, count)
    return Staged(backend.in_order([sort, summing]), lambda: int(sums.sum()) / positives)


def _over_workers(backend: Backend, communicator: Communicator, term: _Term, rows: Ordered) -> int:
    """Sum the terms on a cluster, where each worker gets the ties of a range of scores."""
    scores, *sides, worth = map(backend.download, (*rows[:3], rows.worth))
    starts = np.flatnonzero(np.append(True, scores[1:] != scores[:-1])[: len(scores)])
    equal, bounds = Groups(communicator, scores[starts]), np.append(starts, len(scores))
    owned = np.array([equal.owned_sums(np.diff(side[bounds])) for side in sides])
    reached = np.cumulative_sum(owned, axis=1, include_initial=True)
    negatives, positives = communicator.exscan(reached[:, -1])[:, None] + reached
    rows = rows._replace(negatives=negatives, positives=positives, worth=worth)
    return communicator.count(term.of_tie(rows, slice(-1), slice(1, None)).sum())


def _mean_of(backend: Backend, parts: Sequence[Staged]) -> Staged:
    step = backend.together([part.step for part in parts])
    return Staged(step, lambda: sum(part.read() for part in parts) / len(parts))


def auc(loss: Loss, labels: DeviceLabels) -> Measure:
    """The area under the ROC curve, averaged over the labels if there are several."""
    return _mean_over_labels("AUC", labels, AREA)


def average_precision(loss: Loss, labels: DeviceLabels) -> Measure:
    """The precision at each positive row's score, averaged over those rows."""
    return _mean_over_labels("Average precision", labels, PRECISION)


def _scores_of(labels: DeviceLabels, output: int, link: Any = None) -> Array:
    scores = labels.rows.scores
    return (link(labels.backend, scores) if link else scores)[output]


def _mean_over_labels(name: str, labels: DeviceLabels, term: _Term) -> Measure:
    backend, host, by_label = labels.backend, labels.host, []
    weights, communicator = host.row_weights(), host.communicator
    for output, y in enumerate(host.targets):
        if not (communicator.any(y) and communicator.any(1 - y)):
            raise DegenerateLabels(
                f"{name} needs both classes among the validation rows, and they have one."
            )
        scores, sides = partial(_scores_of, labels, output), (weights * (1 - y), weights * y)
        by_label.append(_mean_over_positives(backend, communicator, term, scores, *sides))
    return _mean_of(backend, by_label)


def gini(loss: Loss, labels: DeviceLabels) -> Measure:
    """The Gini coefficient of the targets in the predicted order, over that in their own order.

    For two classes it is twice the AUC, less 1.
    """
    link = loss.link if loss.link.is_distribution else None
    outputs = range(len(labels.host.targets))
    return _mean_of(labels.backend, [_gini_of(labels, output, link) for output in outputs])


def _gini_of(labels: DeviceLabels, output: int, link: Any) -> Staged:
    host, communicator = labels.host, labels.host.communicator
    y, weights = host.targets[output], host.row_weights()
    scaled = y * host.inverse_scale(y)
    if not communicator.any(amounts := weights * (scaled - communicator.min(scaled))):
        raise DegenerateLabels("Gini needs a target that varies among the validation rows.")
    with CpuBackend(1) as cpu:
        best = 2 * _mean_over_positives(cpu, communicator, AREA, lambda: y, weights, amounts)() - 1
    scores = partial(_scores_of, labels, output, link)
    area = _mean_over_positives(labels.backend, communicator, AREA, scores, weights, amounts)
    return Staged(area.step, lambda: (2 * area.read() - 1) / best)
