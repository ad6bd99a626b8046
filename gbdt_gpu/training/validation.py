"""Following a fit on held-out rows."""

from collections.abc import Sequence

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.base import Step
from gbdt_gpu.backends.communicator import RowPartition, WholeTable
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.losses.base import Loss, Measure, Metric, RowMean
from gbdt_gpu.losses.labels import Labels
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.model.result import History
from gbdt_gpu.training.context import TrainingContext
from gbdt_kernels.rules.records import Forest


class _ValidationSet:
    """Keeps the scores of one validation set up to date. Metrics read them from `labels`."""

    def __init__(
        self, backend: Backend, data: Dataset, labels: Labels, loss: Loss, start: Model
    ) -> None:
        self.data, partition = data, data.store.partition
        self._X_binned, self._loss = data._bins_for(backend, start), loss
        self.labels = self._own = loss.to_device(backend, labels, partition, start.base_scores)
        if partition.is_distributed:  # metrics need all the rows, in their order
            self.labels = loss.to_device(backend, labels, WholeTable(len(data)), start.base_scores)
        if start.n_rounds:
            self.adding(start.forest)()

    def scores_of(self, model: Model) -> np.ndarray:
        """Compute the scores [output, row] of a model with the same features, on the host."""
        backend, _, _, partition = self._own
        _, own, rows, _ = self._loss.to_device(
            backend, self.labels.host, partition, model.base_scores
        )
        backend.add_trees(model.forest, self._X_binned, rows.scores)
        return partition.gather(backend.download(rows.scores[:, : len(own)]))

    def adding(self, forest: Forest) -> Step:
        """Bind the adding of whatever trees `forest` will then hold."""
        backend, own, rows, partition = self._own
        add, whole = backend.forest_step(forest, self._X_binned, rows.scores), self.labels.rows

        def add_and_gather() -> None:
            add()
            scores = partition.gather(backend.download(rows.scores[:, : len(own)]))
            whole.scores[:, : partition.n_rows] = backend.upload(scores)

        return add_and_gather if partition.is_distributed else add


class Validation:
    """Records each metric on each validation set."""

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
        self._summing: list[Step] = []
        for number, each in enumerate(self._sets):
            name = f"validation_{number}"
            own = self.history[name] = {}
            for metric in metrics:
                # A warm start keeps the rounds that its model kept, and may never have scored them.
                past = earlier.get(name, {}).get(metric.name, [])[: start.n_rounds]
                own[metric.name] = past + [np.nan] * (start.n_rounds - len(past))
                measure = metric.prepare(loss, each.labels)
                if isinstance(measure, RowMean):
                    self._summing.append(measure.step)
                    measure = measure.read
                if metric.is_change:
                    measure = _running_total(measure, own[metric.name])
                self._measures.append((own[metric.name], measure))
        self.stopping_metrics = [metrics[0], *(m for m in metrics[1:] if m.also_stops)]

    def stopping_values(self, number: int, round_: int) -> list[float]:
        """The stopping metrics on one set after one round, signed so that less is better."""
        own = self.history[f"validation_{number}"]
        return [
            own[metric.name][round_ - 1] * (-1 if metric.greater_is_better else 1)
            for metric in self.stopping_metrics
        ]

    def scored(self, number: int, model: Model) -> tuple[Dataset, np.ndarray]:
        """One of the sets, with the scores that the model of some earlier round gives it."""
        return self._sets[number].data, self._sets[number].scores_of(model)

    def steps(self, latest: Forest) -> tuple[list[Step], list[Step]]:
        """Bind the adding of each round's trees to the sets, and the sums that metrics need."""
        return [each.adding(latest) for each in self._sets], self._summing

    def add_round(self, trees: Forest) -> None:
        """Add and score a round that no `Batch` has steps for."""
        adding, summing = self.steps(trees)
        for step in (*adding, *summing):
            step()
        self.record()

    def record(self) -> None:
        """Note the scores of one more round, once its steps are done."""
        if not self._sets:
            return
        # A user's metric may not give every worker the same value.
        latest = self._communicator.broadcast([measure() for _, measure in self._measures])
        for (values, _), value in zip(self._measures, latest, strict=True):
            values.append(value)


def _running_total(change: Measure, values: list[float]) -> Measure:
    """Add each change to the last of the values so far, or to 0 if there is none."""
    return lambda: change() + (values[-1] if values and not np.isnan(values[-1]) else 0.0)
