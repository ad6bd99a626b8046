"""What all the models that one fit trains have in common."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.losses.base import Loss
from gbdt_gpu.losses.labels import Labels
from gbdt_gpu.model.result import FitResult
from gbdt_gpu.model.tasks import Classification, Task
from gbdt_gpu.training.splits import Split
from gbdt_gpu.training.target_encoding import LearnedFeatures


@dataclass(frozen=True)
class TrainingContext:
    """A call of `fit`, apart from its rows and its device."""

    task: Task
    make_loss: Callable[[Labels], Loss]
    parameters: dict[str, Any]  # the estimator's, with an integer for `random_state`
    # The fit that a warm start continues. Within a stage, it has only that stage's rounds so far,
    # and `prior` has the stages before it. See `retraining`.
    earlier: FitResult | None
    prior: FitResult | None = None
    # Those of `cv`, once they are drawn. A fit that starts again must not draw others.
    folds: list[Split] = field(default_factory=list)
    # The families of derived features by the rows that gave them, which every candidate shares.
    learned: WeakKeyDictionary[Dataset, dict[str, LearnedFeatures]] = field(
        default_factory=WeakKeyDictionary
    )

    def judged_by(self, eval_metric: list[Any]) -> "TrainingContext":
        """The same fit, with other metrics."""
        return replace(self, parameters=self.parameters | {"eval_metric": eval_metric})

    def labels_of(self, data: Dataset) -> Labels:
        """Take the labels of a Dataset whose `y` the task has encoded."""
        task = self.task
        n_classes = len(task.classes) if isinstance(task, Classification) else 0
        return replace(Labels.of(data, n_classes), task=task)

    def starting_point(
        self, backend: Backend, loss: Loss, labels: Labels
    ) -> tuple[Labels, np.ndarray]:
        """The labels with an offset for each output, and the scores before any tree."""
        labels = replace(labels, offset=loss.link.offset_by_output(labels.offset, loss.n_outputs))
        if self.prior:
            return labels, self.prior.model.base_scores
        if (given := self.parameters["initial_score"]) != "auto":
            return labels, np.full(loss.n_outputs, float(given))
        return labels, loss.best_constants(backend, labels)
