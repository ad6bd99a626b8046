"""The sums over rows in order of time that Cox's loss is made of."""

from collections.abc import Callable

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.steps import Step
from gbdt_gpu.collectives.communicator import ALONE, Communicator
from gbdt_gpu.collectives.groups import Groups
from gbdt_gpu.collectives.statistics import in_units
from gbdt_gpu.collectives.stretches import Places
from gbdt_gpu.losses.labels import Labels
from gbdt_kernels.rules.elementwise import LINE, add_to_line, divide, multiply, risk, take
from gbdt_kernels.rules.primitives import Array


def running_sums(backend: Backend, values: Array, communicator: Communicator = ALONE) -> list[Step]:
    """Bind a cumulative sum in place, in one order on every device: by lines, then across them.

    A cluster's workers each give their stretch of the values; see `Places`.
    """
    steps = [backend.accumulating_step(values)]
    if communicator.size == 1 and len(values) <= LINE:
        return steps
    lasts = np.arange(LINE - 1, len(values), LINE)
    totals = before = backend.xp.zeros(len(lasts))  # of the whole lines
    steps.append(backend.elementwise_step(take, values, backend.upload(lasts), totals))
    earlier = int(communicator.exscan(np.array(len(lasts))))
    if communicator.size > 1:
        before = backend.xp.zeros(earlier + len(lasts))

        def share() -> None:
            of_all = communicator.concatenate(backend.download(totals))
            before[...] = backend.upload(of_all[: len(before)])

        steps.append(share)
    later, own = (values, before[earlier - 1 :]) if earlier else (values[LINE:], before)
    adding = backend.elementwise_step(add_to_line, later, own, later)
    return [*steps, *running_sums(backend, before), adding]


class RiskSets:
    """Binds sums over the rows that are still at risk at each time of an event.

    On a cluster, each worker has a stretch of the times, and one of the rows from latest to
    earliest. So the running sums add in the order that they would in one process.
    """

    def __init__(self, backend: Backend, labels: Labels, scores: Array) -> None:
        self._backend, self._labels, self._scores = backend, labels, scores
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
        self._places = Groups(communicator, (labels.n_rows - earlier) << 31 | numbers).numbers()
        self._last_at_risk = by_time.put(labels.n_rows - 1 - earlier[speaks])
        self._passed, self._count, self._scale = passed, count, scale
        xp = backend.xp
        self.greatest, self.risks = xp.zeros(1), xp.zeros(len(times))
        self._from_the_start = xp.zeros(1 + len(self.times))  # the first is before any event
        self.by_time = self._from_the_start[1:]

    def totalling(self) -> list[Step]:
        """Give each row its risk, which is 1 for the greatest score, and each time their total."""
        backend, labels, weighted = self._backend, self._labels, self.risks
        communicator, each = labels.communicator, backend.elementwise_step
        steps = [self._find_greatest, each(risk, self._scores, self.greatest, self.risks)]
        if labels.weights is not None:
            weighted = backend.xp.zeros(len(labels))
            steps.append(each(multiply, self.risks, backend.upload(labels.weights), weighted))
        places = Places(communicator, labels.n_rows, self._places)
        ordered = backend.xp.zeros(places.stop - places.start)
        at_times = Places(communicator, labels.n_rows, self._last_at_risk)
        return [
            *steps,
            self._moving(places.put, weighted, ordered),
            *running_sums(backend, ordered, communicator),
            self._moving(at_times.take, ordered, self.by_time),
        ]

    def hazards(self) -> list[Step]:
        """Make the totals into Breslow's cumulative hazard at each time, for a risk of 1."""
        backend, own = self._backend, self.by_time
        dividing = backend.elementwise_step(
            divide, backend.upload(self.events / self._scale), own, own
        )
        return [dividing, *running_sums(backend, own, self._labels.communicator)]

    def by_row(self, before: float, result: Array) -> Step:
        """Give each row the value of the last time that it sees, or `before` if it sees none."""
        passed, self._from_the_start[0] = self._passed, before
        seen = Places(self._labels.communicator, self._count, (passed - 1).clip(min=0))

        def move(values: np.ndarray) -> np.ndarray:
            return np.where(passed > 0, seen.take(values[1:]), values[0])

        return self._moving(move, self._from_the_start, result)

    def _moving(
        self, move: Callable[[np.ndarray], np.ndarray], source: Array, result: Array
    ) -> Step:
        """Bind a rearrangement. One process does it on its device, and a cluster on the hosts."""
        backend = self._backend
        if self._labels.communicator.size == 1:
            places = backend.upload(move(np.arange(len(source))))
            return backend.elementwise_step(take, source, places, result)

        def exchange() -> None:
            result[...] = backend.upload(move(backend.download(source)))

        return exchange

    def _find_greatest(self) -> None:
        communicator, scores = self._labels.communicator, self._scores
        if communicator.size == 1:
            self.greatest[...] = scores.max()
        else:
            self.greatest[...] = float(communicator.max(self._backend.download(scores)))
