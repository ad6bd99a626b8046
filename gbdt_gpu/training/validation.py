"""Following a fit on held-out rows."""

from collections.abc import Sequence

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.base import Step
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.losses.base import Loss, Measure, Metric, RowMean, Staged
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
        self.data, self._X_binned, self._loss = data, data._bins_for(backend, start), loss
        self.labels = loss.to_device(backend, labels, start.base_scores)
        if start.n_rounds:
            self.adding(start.forest)()

    def scores_of(self, model: Model) -> np.ndarray:
        """Compute the scores [output, row] of a model with the same features, on the host."""
        backend, own, _ = self.labels
        scores = self._loss.to_device(backend, own, model.base_scores).rows.scores
        backend.add_trees(model.forest, self._X_binned, scores)
        return backend.download(scores[:, : len(own)])

    def adding(self, forest: Forest) -> Step:
        """Bind the adding of whatever trees `forest` will then hold."""
        return self.labels.backend.forest_step(forest, self._X_binned, self.labels.rows.scores)


class Validation:
    """Records each metric on each validation set."""

    def __init__(
        self,
        context: TrainingContext,
        backend: Backend,
        eval_sets: Sequence[Dataset],
        loss: Loss,
        metrics: Sequence[Metric],
        start: Model,
    ) -> None:
        """`start` is the model so far."""
        self._measures: list[tuple[list[float], Measure]] = []
        self._sets = [
            _ValidationSet(backend, data, context.labels_of(data), loss, start)
            for data in eval_sets
        ]
        earlier = context.earlier.history if context.earlier else {}
        self.history: History = {}
        self._means, self._measuring = list[RowMean](), list[Step]()
        for number, each in enumerate(self._sets):
            name = f"validation_{number}"
            own = self.history[name] = {}
            for metric in metrics:
                # A warm start keeps the rounds that its model kept, and may never have scored them.
                past = earlier.get(name, {}).get(metric.name, [])[: start.n_rounds]
                own[metric.name] = past + [np.nan] * (start.n_rounds - len(past))
                measure = metric.prepare(loss, each.labels)
                if isinstance(measure, RowMean):
                    self._means.append(measure)
                if isinstance(measure, RowMean | Staged):
                    self._measuring.append(measure.step)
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
        """One of the sets, with the scores that the model of some earlier round gives its rows."""
        return self._sets[number].data, self._sets[number].scores_of(model)

    def steps(self, latest: Forest) -> tuple[list[Step], list[Step]]:
        """Bind the adding of each round's trees to the sets, and the sums that metrics need."""
        return [each.adding(latest) for each in self._sets], self._measuring

    def add_round(self, trees: Forest) -> None:
        """Add and score a round that no `Batch` has steps for."""
        adding, summing = self.steps(trees)
        for step in (*adding, *summing):
            step()
        record([self])


def record(validations: Sequence[Validation]) -> None:
    """Note the scores of one more round of some models, once its steps are done."""
    RowMean.collect([mean for each in validations for mean in each._means])
    for each in validations:
        for values, measure in each._measures:
            values.append(measure())


def _running_total(change: Measure, values: list[float]) -> Measure:
    """Add each change to the last of the values so far, or to 0 if there is none."""
    return lambda: change() + (values[-1] if values and not np.isnan(values[-1]) else 0.0)
