"""Following a fit on held-out rows, and deciding when it has stopped improving."""

from collections.abc import Sequence

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.communicator import Communicator
from gbdt_gpu.losses.base import Loss, Metric, Placed
from gbdt_gpu.model.ensemble import FittedTree, Model, forest_of
from gbdt_gpu.model.result import History
from gbdt_gpu.training.boosting import Examples, place


class Best:
    """The round with the least value so far. Until a value is finite, it is the latest round."""

    def __init__(self, tolerance: float = 0.0) -> None:
        """An improvement counts if it is over `tolerance` times all those before it."""
        self.round, self.latest, self._rounds, self._tolerance = 1, np.nan, 0, tolerance
        self._first = self._least = np.nan

    def consider(self, value: float) -> None:
        self._rounds, self.latest = self._rounds + 1, value
        if not np.isfinite(self._least):
            self.round, self._first, self._least = self._rounds, value, value
        elif value < self._least - self._tolerance * (self._first - self._least):
            self.round, self._least = self._rounds, value

    def is_stale(self, patience: int) -> bool:
        return self._rounds - self.round >= patience


class Validation:
    """The scores of the validation sets, round by round. The last set's first metric is watched."""

    def __init__(
        self,
        backend: Backend,
        sets: Sequence[Examples],
        loss: Loss,
        metrics: Sequence[Metric],
        start: Model,
        earlier: History,
        communicator: Communicator | None,
    ) -> None:
        self._communicator = communicator
        self._backend, self._sets, self._measures = backend, [], []
        self.history: History = {}
        for number, examples in enumerate(sets):
            name, placed = f"validation_{number}", examples.place(backend, loss, start)
            own = placed
            if examples.partition is not None:  # metrics need all the rows, in their order
                placed = place(backend, examples.labels, loss, start.base_scores)
            self._sets.append((examples.X_binned, own, placed))
            _collect_scores(own, placed)
            self.history[name] = {}
            for metric in metrics:
                # A warm start keeps the rounds that its model kept, and may never have scored them.
                past = earlier.get(name, {}).get(metric.name, [])[: start.n_rounds]
                self.history[name][metric.name] = past + [np.nan] * (start.n_rounds - len(past))
                measure = metric.prepare(loss, placed)
                self._measures.append((self.history[name][metric.name], measure))
        self.calibrations: list[float] = []  # by round, if the loss has them
        if sets and (calibration := loss.calibration(placed)):
            self.calibrations += [calibration()] * start.n_rounds
            self._measures.append((self.calibrations, calibration))
        self._sign = -1 if metrics[0].greater_is_better else 1
        self._watched = self.history[f"validation_{len(sets) - 1}"][metrics[0].name] if sets else []
        self.best = Best()
        for value in self._watched:
            self.best.consider(self._sign * value)

    def record(self, trees: Sequence[FittedTree]) -> None:
        """Score one more round."""
        if not self._sets:
            return
        forest = forest_of(trees)
        for X_binned, own, placed in self._sets:
            self._backend.add_trees(forest, X_binned, own.rows.scores)
            _collect_scores(own, placed)
        latest = [measure() for _, measure in self._measures]
        if self._communicator:  # a user's metric may not give every worker the same value
            latest = self._communicator.broadcast(latest)
        for (values, _), value in zip(self._measures, latest, strict=True):
            values.append(value)
        self.best.consider(self._sign * self._watched[-1])


def _collect_scores(own: Placed, whole: Placed) -> None:
    if own.partition is not None:
        scores = own.partition.gather(own.backend.download(own.rows.scores[:, : len(own.labels)]))
        whole.rows.scores[:, : len(whole.labels)] = whole.backend.upload(scores)
