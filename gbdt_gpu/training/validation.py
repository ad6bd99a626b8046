"""Following a fit on held-out rows, and deciding when it has stopped improving."""

from collections.abc import Sequence

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.communicator import RowPartition, WholeTable
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.losses.base import Loss, Metric
from gbdt_gpu.losses.labels import Labels
from gbdt_gpu.model.ensemble import FittedTree, Model, forest_of
from gbdt_gpu.model.result import History
from gbdt_gpu.training.context import TrainingContext
from gbdt_kernels.rules.records import Forest


class EarlyStopping:
    """Tracks the round with the least value. Until a value is finite, that is the latest round."""

    def __init__(self, tolerance: float = 0.0) -> None:
        """An improvement counts if it is over `tolerance` times all those before it."""
        self.best_round, self.latest, self._rounds, self._tolerance = 1, np.nan, 0, tolerance
        self._first = self._least = np.nan

    def update(self, value: float) -> None:
        """Take the next round's value."""
        self._rounds, self.latest = self._rounds + 1, value
        if not np.isfinite(self._least):
            self.best_round, self._first, self._least = self._rounds, value, value
        elif value < self._least - self._tolerance * (self._first - self._least):
            self.best_round, self._least = self._rounds, value

    def should_stop(self, patience: int) -> bool:
        return self._rounds - self.best_round >= patience


class _ValidationSet:
    """Keeps the scores of one validation set up to date. Metrics read them from `labels`."""

    def __init__(
        self, backend: Backend, data: Dataset, labels: Labels, loss: Loss, start: Model
    ) -> None:
        self._X_binned, partition = data._bins_for(backend, start), data.store.partition
        self.labels = self._own = loss.to_device(backend, labels, partition, start.base_scores)
        if partition.is_distributed:  # metrics need all the rows, in their order
            self.labels = loss.to_device(backend, labels, WholeTable(len(data)), start.base_scores)
        if start.n_rounds:
            self.add_trees(start.forest)

    def add_trees(self, forest: Forest) -> None:
        backend, own, rows, partition = self._own
        backend.add_trees(forest, self._X_binned, rows.scores)
        if self.labels is not self._own:
            scores = partition.gather(backend.download(rows.scores[:, : len(own)]))
            self.labels.rows.scores[:, : partition.n_rows] = backend.upload(scores)


class Validation:
    """Records each metric on each validation set. The last set's first metric stops the fit."""

    def __init__(
        self,
        context: TrainingContext,
        backend: Backend,
        partition: RowPartition,
        eval_sets: Sequence[Dataset],
        loss: Loss,
        metrics: Sequence[Metric],
        start: Model,
    ) -> None:
        """`partition` is that of the training rows, and `start` is the model so far."""
        self._communicator, self._measures = partition.communicator, []
        self._sets = [
            _ValidationSet(backend, data, context.labels_of(data), loss, start)
            for data in eval_sets
        ]
        earlier = context.earlier.history if context.earlier else {}
        self.history: History = {}
        for number, each in enumerate(self._sets):
            name = f"validation_{number}"
            own = self.history[name] = {}
            for metric in metrics:
                # A warm start keeps the rounds that its model kept, and may never have scored them.
                past = earlier.get(name, {}).get(metric.name, [])[: start.n_rounds]
                own[metric.name] = past + [np.nan] * (start.n_rounds - len(past))
                self._measures.append((own[metric.name], metric.prepare(loss, each.labels)))
        self.calibrations: list[float] = []  # by round, if the loss has them
        if self._sets and (calibration := loss.calibration(self._sets[-1].labels)):
            self.calibrations += [calibration()] * start.n_rounds
            self._measures.append((self.calibrations, calibration))
        self._sign = -1 if metrics[0].greater_is_better else 1
        self._watched = own[metrics[0].name] if self._sets else []
        self.stopping = EarlyStopping()
        for value in self._watched:
            self.stopping.update(self._sign * value)

    def record(self, trees: Sequence[FittedTree]) -> None:
        """Score one more round."""
        if not self._sets:
            return
        forest = forest_of(trees)
        for each in self._sets:
            each.add_trees(forest)
        # A user's metric may not give every worker the same value.
        latest = self._communicator.broadcast([measure() for _, measure in self._measures])
        for (values, _), value in zip(self._measures, latest, strict=True):
            values.append(value)
        self.stopping.update(self._sign * self._watched[-1])
