"""The sums over rows in order of time that Cox's loss is made of."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.collectives.groups import Groups
from gbdt_gpu.collectives.statistics import in_units
from gbdt_gpu.collectives.stretches import Places
from gbdt_gpu.losses.labels import Labels
from gbdt_kernels.rules.primitives import Array

LEAST_LOG_RISK = -300.0  # beside the greatest, so that sums of inverse risks stay finite


class RiskSets:
    """Sums over the rows that are still at risk at each time of an event.

    On a cluster, each worker has a stretch of the times, and one of the rows from latest to
    earliest. So the running sums add in the order that they would in one process.
    """

    def __init__(self, backend: Backend, labels: Labels) -> None:
        self._backend, self._communicator = backend, labels.communicator
        communicator, times = labels.communicator, labels.targets[0]
        is_event, numbers = np.isfinite(labels.targets[1]), labels.partition.rows
        equal = Groups(communicator, times)
        # One row speaks for each time that has an event.
        speaks = equal.least(np.where(is_event, numbers, labels.n_rows)) == numbers
        passed = equal.below(speaks) + equal.sums(speaks)  # the times that each row lives to see
        earlier = equal.below(np.ones(len(times), bool))
        count = communicator.count(speaks.sum())
        weights, scale = in_units(communicator, labels.row_weights())
        by_time = Places(communicator, count, passed[speaks] - 1)
        self.times = by_time.put(times[speaks])
        # Their weights, as integers.
        self.events = by_time.put(equal.sums(weights.clip(min=1) * is_event)[speaks])
        places = Groups(communicator, (labels.n_rows - earlier) << 31 | numbers).numbers()
        last_at_risk = by_time.put(labels.n_rows - 1 - earlier[speaks])
        self._in_order = self._putting(labels.n_rows, places)
        self._at_times = self._taking(labels.n_rows, last_at_risk)
        self._of_rows = self._taking(count, (passed - 1).clip(min=0))
        self._sees_any, self._events = map(backend.upload, (passed > 0, self.events / scale))
        self._weights = None if labels.weights is None else backend.upload(labels.weights)

    def _taking(self, length: int, places: np.ndarray) -> Callable[[Array], Array]:
        """Bind the reading of an array at some places. One process does it on its device."""
        if self._communicator.size == 1:
            return operator.itemgetter(self._backend.upload(places))
        return self._on_host(Places(self._communicator, length, places).take)

    def _putting(self, length: int, places: np.ndarray) -> Callable[[Array], Array]:
        put = Places(self._communicator, length, places).put
        if self._communicator.size == 1:
            return self._taking(length, put(np.arange(length)))
        return self._on_host(put)

    def _on_host(self, move: Callable[[np.ndarray], np.ndarray]) -> Callable[[Array], Array]:
        backend = self._backend
        return lambda values: backend.upload(move(backend.download(values)))

    def greatest(self, scores: Array) -> Any:
        if self._communicator.size == 1:
            return scores.max()
        return float(self._communicator.max(self._backend.download(scores)))

    def risks(self, scores: Array) -> tuple[Array, Array]:
        """Each row's risk, and the total at each time. The greatest score has a risk of 1."""
        backend = self._backend
        risks = backend.exp(backend.xp.maximum(scores - self.greatest(scores), LEAST_LOG_RISK))
        weighted = self._in_order(risks if self._weights is None else risks * self._weights)
        return risks, self._at_times(backend.running_sums(weighted, self._communicator))

    def hazards(self, totals: Array) -> Array:
        """Breslow's cumulative hazard at each time, for a risk of 1."""
        return self._backend.running_sums(self._events / totals, self._communicator)

    def by_row(self, by_time: Array, before: float) -> Array:
        """Give each row the value of the last time that it sees, or `before` if it sees none."""
        return self._backend.xp.where(self._sees_any, self._of_rows(by_time), before)
